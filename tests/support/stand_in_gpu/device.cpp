// A PyTorch device with two cards, whose memory comes from the stand-in driver and whose operations
// run on the CPU. Autograd gives each card a thread of its own, as it does a GPU.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <cstring>

extern "C" void* stand_in_allocate(size_t bytes, int card);
extern "C" void stand_in_free(void* memory);

namespace {
using namespace at;
using std::optional;

thread_local DeviceIndex current = 0;
const DispatchKeySet keys(DispatchKey::PrivateUse1);

struct Cards : c10::impl::DeviceGuardImplInterface {
  DeviceType type() const override { return kPrivateUse1; }
  DeviceIndex deviceCount() const noexcept override { return 2; }
  Device getDevice() const override { return {kPrivateUse1, current}; }
  void setDevice(Device device) const override { current = device.index(); }
  void uncheckedSetDevice(Device device) const noexcept override { current = device.index(); }
  Device exchangeDevice(Device device) const override {
    return {kPrivateUse1, std::exchange(current, device.index())};
  }
  Stream getStream(Device device) const override { return Stream(Stream::DEFAULT, device); }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream exchangeStream(Stream stream) const override { return getStream(stream.device()); }
  void record(void**, const Stream&, const DeviceIndex, const c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Cards);

struct Memory : Allocator {
  DataPtr allocate(size_t bytes) override {
    void* memory = bytes ? stand_in_allocate(bytes, current) : nullptr;
    return {memory, memory, &stand_in_free, {kPrivateUse1, current}};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    memcpy(to, from, bytes);
  }
} memory;

struct Hooks : PrivateUse1HooksInterface {
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
};
const bool registered =
    (c10::SetAllocator(kPrivateUse1, &memory), RegisterPrivateUse1HooksInterface(new Hooks), true);

Tensor empty_on_card(IntArrayRef sizes, optional<ScalarType> dtype, optional<Layout>,
                     optional<Device> device, optional<bool>, optional<MemoryFormat> format) {
  c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, &memory, keys, c10::dtype_or_default(dtype), format);
}

Tensor empty_strided_on_card(IntArrayRef sizes, IntArrayRef strides, optional<ScalarType> dtype,
                             optional<Layout>, optional<Device> device, optional<bool>) {
  c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, &memory, keys, c10::dtype_or_default(dtype));
}

Tensor on_host(const Tensor& x) {
  return x.is_cpu() ? x : from_blob(x.data_ptr(), x.sizes(), x.strides(), x.options().device(kCPU));
}

Tensor copy_from(const Tensor& source, const Tensor& target, bool) {
  if (target.numel()) on_host(target).copy_(on_host(source));
  return target;
}

const Tensor& resize_on_card(const Tensor& x, IntArrayRef sizes, optional<MemoryFormat>) {
  if (x.sizes() == sizes) return x;
  c10::DeviceGuard guard(x.device());
  x.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  if (size_t bytes = (x.numel() + x.storage_offset()) * x.itemsize(); bytes > x.storage().nbytes()) {
    x.storage().set_data_ptr_noswap(memory.allocate(bytes));
    x.storage().set_nbytes(bytes);
  }
  return x;
}

Tensor copy_from_and_resize(const Tensor& source, const Tensor& target) {
  return copy_from(source, resize_on_card(target, source.sizes(), {}), false);
}

Scalar read_scalar(const Tensor& x) { return on_host(x).item(); }

// Like a GPU, it refuses operands on other devices, except for the CPU's scalars and indices.
void on_the_cpu(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  optional<Device> device;
  auto check = [&](const Tensor& x) {
    if (!x.defined() || (x.is_cpu() && !x.dim())) return;
    TORCH_CHECK(x.device() == device.value_or(x.device()),
                "Expected all tensors to be on the same device, in ", operation.schema().name());
    device = x.device();
  };
  for (const auto& argument : torch::jit::last(stack, operation.schema().arguments().size())) {
    if (argument.isTensor()) check(argument.toTensor());
    if (argument.isTensorList())
      for (const Tensor& x : argument.toTensorVector()) check(x);
  }
  native::cpu_fallback(operation, stack);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", empty_on_card);
  m.impl("empty_strided", empty_strided_on_card);
  m.impl("_copy_from", copy_from);
  m.impl("_copy_from_and_resize", copy_from_and_resize);
  m.impl("resize_", resize_on_card);
  m.impl("_local_scalar_dense", read_scalar);
  m.impl("as_strided", native::as_strided_tensorimpl);
  m.impl("view", native::view);
  m.impl("unfold", native::unfold);
  m.impl("_reshape_alias", native::_reshape_alias);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<&on_the_cpu>());
}
}  // namespace
