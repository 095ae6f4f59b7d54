// A stand-in for libcuda.so.1, which the real cuda-bindings call. It keeps the driver's rules on
// contexts, launch bounds and stream capture, and runs kernels in the interpreter.
#include <pthread.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>

#include "interpreter.h"

// What the tests set and read. __init__.py has the same fields.
struct Controls {
  s64 capability = 90, is_capturing, is_idle, first_block, failures_left, failure;
  char failing_call[32];
  s64 modules, launches, grid, block, stream, context, thread;
  Traffic traffic;
  const s64* (*decode)(const char* ptx);
};
extern "C" { Controls stand_in_controls; }

namespace {
enum { INVALID_VALUE = 1, INVALID_CONTEXT = 201, INVALID_PTX = 218, INVALID_HANDLE = 400,
       NOT_FOUND = 500, CAPTURE_UNSUPPORTED = 900 };
constexpr s64 FIRST_CONTEXT = 0x7F0000001000;

struct Function { Module module; s64 context; };
struct Allocation { u64 bytes; int card; };

Controls& controls = stand_in_controls;
// Tensors are still freed after static objects have been destroyed.
auto& allocations = *new std::map<u64, Allocation, std::greater<>>;
auto& allocating = *new std::mutex;
thread_local s64 contexts[16];
thread_local int depth;

int injected(const char* call) {
  if (!controls.failures_left || strcmp(call, controls.failing_call)) return 0;
  return controls.failures_left--, controls.failure;
}

int cuInit(unsigned) { return injected(__func__); }
int cuDeviceGet(int* card, int index) { return *card = index, 0; }
int cuDevicePrimaryCtxRetain(s64* context, int card) {
  return *context = FIRST_CONTEXT + card, injected(__func__);
}
int cuCtxGetCurrent(s64* context) { return *context = contexts[depth], 0; }
int cuCtxPushCurrent(s64 context) { return contexts[++depth] = context, 0; }
int cuCtxPopCurrent(s64* context) { return depth ? *context = contexts[depth--], 0 : INVALID_CONTEXT; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  if (attribute != 75 && attribute != 76) return INVALID_VALUE;
  return *value = attribute == 75 ? controls.capability / 10 : controls.capability % 10, 0;
}

int cuStreamIsCapturing(s64, int* status) {
  return contexts[depth] ? *status = controls.is_capturing, 0 : INVALID_CONTEXT;
}

int cuModuleLoadData(Function** loaded, const char* ptx) {
  if (!contexts[depth]) return INVALID_CONTEXT;
  if (controls.is_capturing) return CAPTURE_UNSUPPORTED;
  if (int error = injected(__func__)) return error;
  const s64* words = controls.decode(ptx);
  if (!words || words[2] > 48 * 1024) return INVALID_PTX;
  auto code = reinterpret_cast<const Instruction*>(words + 6);
  auto registers = reinterpret_cast<const u64*>(code + words[4]);
  Module module{words[0], words[1], words[2], words[3], {code, code + words[4]},
                {registers, registers + words[5]}};
  return controls.modules++, *loaded = new Function{module, contexts[depth]}, 0;
}

int cuModuleGetFunction(Function** function, Function* loaded, const char* name) {
  return strcmp(name, "kernel") ? NOT_FOUND : (*function = loaded, 0);
}

int cuLaunchKernel(Function* function, unsigned grid, unsigned grid_y, unsigned grid_z,
                   unsigned size, unsigned size_y, unsigned size_z, unsigned shared, s64 stream,
                   void** parameters, void** extra) {
  if (!contexts[depth]) return INVALID_CONTEXT;
  if (contexts[depth] != function->context) return INVALID_HANDLE;
  if (!grid || size > function->module.max_threads || grid_y * grid_z * size_y * size_z != 1 ||
      shared || extra)
    return INVALID_VALUE;
  if (int error = injected(__func__)) return error;
  controls.launches++, controls.grid = grid, controls.block = size, controls.stream = stream;
  controls.context = function->context, controls.thread = pthread_self();
  if (controls.is_idle) return 0;

  std::lock_guard lock(allocating);
  auto is_allocated = [card = function->context - FIRST_CONTEXT](u64 address, u64 bytes) {
    auto found = allocations.lower_bound(address);
    return found != allocations.end() && address + bytes <= found->first + found->second.bytes &&
           (found->second.card == card || found->second.card < 0);
  };
  try {
    Block block(function->module, size, parameters, controls.traffic = {}, is_allocated);
    for (unsigned number = controls.first_block; number < grid; number++) block.run(number);
  } catch (Fault fault) {
    return fprintf(stderr, "The kernel made %s.\n", fault.what), fault.error;
  }
  return 0;
}
}  // namespace

extern "C" {
// Fresh memory holds NaN. Memory of card -1 is on every card.
void* stand_in_allocate(size_t bytes, int card) {
  void* memory = aligned_alloc(512, (bytes + 511) / 512 * 512);
  if (controls.is_idle) return memory;
  std::lock_guard lock(allocating);
  allocations[u64(memory)] = {bytes, card};
  return memset(memory, 0xFF, bytes);
}

void stand_in_free(void* memory) {
  std::lock_guard lock(allocating);
  allocations.erase(u64(memory));
  free(memory);
}

int cuDriverGetVersion(int* version) { return *version = 13000, 0; }

int cuGetProcAddress_v2(const char* name, void** address, int, u64, int*) {
#define ENTRY(function) {#function, reinterpret_cast<void*>(function)}
  static const std::map<std::string, void*> entries = {
      ENTRY(cuInit), ENTRY(cuDriverGetVersion), ENTRY(cuDeviceGet), ENTRY(cuDeviceGetAttribute),
      ENTRY(cuDevicePrimaryCtxRetain), ENTRY(cuCtxGetCurrent), ENTRY(cuCtxPushCurrent),
      ENTRY(cuCtxPopCurrent), ENTRY(cuStreamIsCapturing), ENTRY(cuModuleLoadData),
      ENTRY(cuModuleGetFunction), ENTRY(cuLaunchKernel),
      {"cuGetProcAddress", reinterpret_cast<void*>(cuGetProcAddress_v2)}};
  auto found = entries.find(name);
  return *address = found == entries.end() ? nullptr : found->second, 0;
}
}
