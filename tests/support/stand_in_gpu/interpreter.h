// Runs PTX that ptx.py has decoded. Each thread runs alone until its next barrier, so a missing
// barrier gives wrong numbers. Every access is checked, and the global ones are counted in sectors.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

using u64 = uint64_t;
using s64 = int64_t;

// ptx.py reads these two lists.
enum class Op : s64 {
  mov, add, sub, mul, mul_hi, mul_wide, mad, mad_wide, fma, div, rem, rcp, sqrt, abs, neg, min, max,
  min_nan, max_nan, copysign, and_, or_, xor_, not_, shl, shr, shf_l, shf_r, bfe, pack,
  setp, selp, cvt, rint, floor, add_carry, sub_carry, ld_global, st_global,
  ld_shared, st_shared, bra, call, ret, bar
};
enum class Kind : s64 { u, s, f };

struct Type { Kind kind; s64 bits; };

// Operands are registers, and constants have registers too. `detail` is a branch's target, an
// access's offset, the outcomes for which a comparison holds, or whether a carry comes in.
// `bytes` is the size of a whole access, or zero for the later parts of a vector's.
struct Instruction { Op op; Type type, source; s64 guard, unless, d, a, b, c, detail, bytes; };

struct Module {
  s64 entry, parameters, shared_bytes, max_threads;
  std::vector<Instruction> code;
  std::vector<u64> registers;  // the thread's number, the block's, the parameters, then the rest
};

struct Fault { int error; const char* what; };
struct Traffic { s64 sectors_read, sectors_written, late_loads; };

inline u64 cut(u64 x, s64 bits) { return bits < 64 ? x & ((u64{1} << bits) - 1) : x; }

inline __int128 whole(u64 x, Type type) {
  if (type.kind != Kind::s) return cut(x, type.bits);
  return s64(x << (64 - type.bits)) >> (64 - type.bits);
}

inline double real(u64 x, Type type) {
  return type.bits == 32 ? std::bit_cast<float>(uint32_t(x)) : std::bit_cast<double>(x);
}

template <class T> u64 rounded(T x, Type type) {
  return type.bits == 32 ? std::bit_cast<uint32_t>(float(x)) : std::bit_cast<u64>(double(x));
}

template <class T> u64 compare(T a, T b, s64 outcomes) {
  return (outcomes >> (a < b ? 0 : a == b ? 1 : a > b ? 2 : 3)) & 1;
}

template <class T> u64 real_result(const Instruction& i, T a, T b, T c) {
  switch (i.op) {
    case Op::add: return rounded(a + b, i.type);
    case Op::sub: return rounded(a - b, i.type);
    case Op::mul: return rounded(a * b, i.type);
    case Op::fma: return rounded(std::fma(a, b, c), i.type);
    case Op::div: return rounded(a / b, i.type);
    case Op::rcp: return rounded(1 / a, i.type);
    case Op::sqrt: return rounded(std::sqrt(a), i.type);
    case Op::abs: return rounded(std::fabs(a), i.type);
    case Op::neg: return rounded(-a, i.type);
    case Op::min: return rounded(std::fmin(a, b), i.type);
    case Op::max: return rounded(std::fmax(a, b), i.type);
    case Op::min_nan: return rounded(a < b || a != a ? a : b, i.type);
    case Op::max_nan: return rounded(a > b || a != a ? a : b, i.type);
    case Op::copysign: return rounded(std::copysign(b, a), i.type);
    case Op::rint: return rounded(std::nearbyint(a), i.type);
    case Op::floor: return rounded(std::floor(a), i.type);
    case Op::setp: return compare(a, b, i.detail);
    default: throw Fault{715, "no such instruction for real numbers"};
  }
}

inline u64 whole_result(const Instruction& i, u64 x, u64 y, u64 z, bool& carry) {
  const __int128 a = whole(x, i.type), b = whole(y, i.type);
  const s64 bits = i.type.bits;
  const unsigned __int128 product = (unsigned __int128)a * b;
  switch (i.op) {
    case Op::add: return cut(x + y, bits);
    case Op::sub: return cut(x - y, bits);
    case Op::mul: return cut(product, bits);
    case Op::mul_hi: return cut(product >> bits, bits);
    case Op::mul_wide: return cut(product, 2 * bits);
    case Op::mad: return cut(product + z, bits);
    case Op::mad_wide: return cut(product + z, 2 * bits);
    case Op::div: return cut(a / b, bits);
    case Op::rem: return cut(a % b, bits);
    case Op::abs: return cut(a < 0 ? -a : a, bits);
    case Op::neg: return cut(-x, bits);
    case Op::min: return cut(std::min(a, b), bits);
    case Op::max: return cut(std::max(a, b), bits);
    case Op::and_: return cut(x & y, bits);
    case Op::or_: return cut(x | y, bits);
    case Op::xor_: return cut(x ^ y, bits);
    case Op::not_: return cut(~x, bits);
    case Op::shl: return cut(y, 32) < u64(bits) ? cut(x << cut(y, 32), bits) : 0;
    case Op::shr: return cut(a >> std::min<u64>(cut(y, 32), bits), bits);
    case Op::shf_l: return (y << 32 | cut(x, 32)) << z % 32 >> 32;
    case Op::shf_r: return cut((y << 32 | cut(x, 32)) >> z % 32, 32);
    case Op::bfe: return cut(whole(a >> y, {i.type.kind, s64(z)}), bits);
    case Op::pack: return y << 32 | cut(x, 32);
    case Op::setp: return compare(a, b, i.detail);
    case Op::add_carry:
    case Op::sub_carry: {
      const __int128 term = __int128(cut(y, bits)) + (carry && i.detail);
      const __int128 total = cut(x, bits) + (i.op == Op::add_carry ? term : -term);
      carry = total >> bits;
      return cut(total, bits);
    }
    default: throw Fault{715, "no such instruction for integers"};
  }
}

inline u64 convert(u64 x, Type from, Type to) {
  if (from.kind == Kind::f && to.kind != Kind::f) {
    if (!(std::fabs(real(x, from)) < 0x1p31)) throw Fault{715, "an index that was not clamped"};
    return cut(s64(real(x, from)), to.bits);
  }
  if (from.kind == Kind::f) return rounded(real(x, from), to);
  return to.kind == Kind::f ? rounded(whole(x, from), to) : cut(whole(x, from), to.bits);
}

class Block {
 public:
  Block(const Module& module, unsigned size, void** parameters, Traffic& traffic,
        std::function<bool(u64, u64)> is_allocated)
      : module(module), threads(size, Thread{module.registers}), traffic(traffic),
        is_allocated(is_allocated) {
    for (unsigned t = 0; t < size; t++) {
      threads[t].r[0] = t;
      for (s64 k = 0; k < module.parameters; k++) memcpy(&threads[t].r[2 + k], parameters[k], 8);
    }
  }

  void run(unsigned number) {
    shared.assign(module.shared_bytes, 0xFF);
    for (auto& thread : threads) {
      thread.r[1] = number, thread.next = module.entry, thread.has_used_memory = false;
      thread.visits.assign(module.code.size(), 0);
    }
    for (bool is_waiting = true; is_waiting;) {
      is_waiting = false;
      for (auto& thread : threads) is_waiting |= run_to_barrier(thread);
    }
    // The threads of a warp make one request for each instruction, and share its sectors.
    std::sort(sectors.begin(), sectors.end());
    sectors.erase(std::unique(sectors.begin(), sectors.end()), sectors.end());
    for (auto [warp, place, visit, sector] : sectors)
      ++(module.code[place].op == Op::ld_global ? traffic.sectors_read : traffic.sectors_written);
    sectors.clear();
  }

 private:
  struct Thread {
    std::vector<u64> r;
    std::vector<uint16_t> visits;
    s64 next = -1, after_call = -1;
    bool carry = false, has_used_memory = false;
  };

  bool run_to_barrier(Thread& t) {
    for (u64* r = t.r.data(); t.next >= 0;) {
      const Instruction& i = module.code[t.next++];
      if (i.guard >= 0 && bool(r[i.guard] & 1) == bool(i.unless)) continue;
      const u64 a = r[i.a], b = r[i.b], c = r[i.c];
      switch (i.op) {
        case Op::bar: return true;
        case Op::bra: t.next = i.detail; break;
        case Op::call: t.after_call = std::exchange(t.next, i.detail); break;
        case Op::ret: t.next = std::exchange(t.after_call, -1); break;
        case Op::mov: r[i.d] = cut(a, i.type.bits); break;
        case Op::selp: r[i.d] = cut(c & 1 ? a : b, i.type.bits); break;
        case Op::cvt: r[i.d] = convert(a, i.source, i.type); break;
        case Op::ld_global:
        case Op::ld_shared: r[i.d] = 0, memcpy(&r[i.d], reach(t, i, a), i.type.bits / 8); break;
        case Op::st_global:
        case Op::st_shared: memcpy(reach(t, i, a), &b, i.type.bits / 8); break;
        default:
          if (i.type.kind != Kind::f) r[i.d] = whole_result(i, a, b, c, t.carry);
          else if (i.type.bits == 64) r[i.d] = real_result(i, real(a, i.type), real(b, i.type), real(c, i.type));
          else r[i.d] = real_result<float>(i, real(a, i.type), real(b, i.type), real(c, i.type));
      }
    }
    return false;
  }

  void* reach(Thread& t, const Instruction& i, u64 base) {
    const u64 address = base + i.detail, bytes = i.type.bits / 8;
    if (i.bytes && address % i.bytes) throw Fault{716, "a misaligned access"};
    if (i.op == Op::ld_shared || i.op == Op::st_shared) {
      t.has_used_memory = true;
      if (address >= shared.size()) throw Fault{700, "an access outside shared memory"};
      return &shared[address];
    }
    if (!is_allocated(address, bytes)) throw Fault{700, "an access outside this card's memory"};
    traffic.late_loads += i.op == Op::ld_global && t.has_used_memory;
    const s64 place = t.next - 1;
    if (i.bytes) sectors.emplace_back(t.r[0] / 32, place, t.visits[place]++, address / 32);
    return reinterpret_cast<void*>(address);
  }

  const Module& module;
  std::vector<Thread> threads;
  Traffic& traffic;
  std::function<bool(u64, u64)> is_allocated;
  std::vector<unsigned char> shared;
  std::vector<std::tuple<u64, s64, unsigned, u64>> sectors;
};
