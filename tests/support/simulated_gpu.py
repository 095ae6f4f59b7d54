"""A stand-in for the CUDA driver, which runs each GPU kernel's own IR on the host."""

import ctypes
import re
import threading

from cuda.bindings import driver

from torchrbd.compiler.codegen import llvm

SUCCESS = driver.CUresult.CUDA_SUCCESS


class HostKernel:
    """The GPU kernel, with its thread and block numbers as arguments."""

    def __init__(self, module):
        text = re.sub(
            r'target triple = .*|ptx_kernel | addrspace\(1\)| "nvvm\.\w+"="\d+"', "", module
        )
        text = re.sub(
            r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)", r"add i32 %\1, 0", text
        )
        text = text.replace("@kernel(", "@kernel(i32 %tid, i32 %ctaid, i32 %ntid, ")
        self.parameters = 1 + 2 * len(set(re.findall(r"%base\d+", text)))
        self._library = llvm.Library(llvm.object_code(text, llvm.host()), "kernel")
        kinds = [ctypes.c_uint32] * 3 + [ctypes.c_int64] * self.parameters
        self.thread = ctypes.CFUNCTYPE(None, *kinds)(self._library.address)

    def run_grid(self, grid, block, values):
        for group in range(grid):
            for thread in range(block):
                self.thread(thread, group, block, *values)


class SimulatedDriver:
    """Takes the arguments that the real bindings take, and keeps the driver's rules on contexts."""

    CUdevice_attribute = driver.CUdevice_attribute

    def __init__(self):
        self.sources = {}
        """The IR behind each PTX text."""
        self.capability, self.launches, self.failures = (9, 0), [], {}
        self.edit = lambda module: module
        self._loaded, self._thread = [], threading.local()

    def __getattr__(self, name):
        method = object.__getattribute__(self, f"_{name}")
        assert callable(getattr(driver, name))
        return lambda *args: (
            (self.failures[name],) if name in self.failures else (SUCCESS, *method(*args))
        )

    def contexts(self):
        return vars(self._thread).setdefault("stack", [0])

    def _cuInit(self, flags):
        return ()

    def _cuDeviceGet(self, index):
        return (driver.CUdevice(index),)

    def _cuDevicePrimaryCtxRetain(self, device):
        return (driver.CUcontext(100 + int(device)),)

    def _cuDeviceGetAttribute(self, attribute, device):
        known = dict(zip(("MAJOR", "MINOR", "COUNT"), (*self.capability, 132), strict=True))
        return (known[attribute.name.rpartition("_")[2]],)

    def _cuCtxGetCurrent(self):
        return (driver.CUcontext(self.contexts()[-1]),)

    def _cuCtxPushCurrent(self, context):
        self.contexts().append(int(context))
        return ()

    def _cuCtxPopCurrent(self):
        return (driver.CUcontext(self.contexts().pop()),)

    def _cuModuleLoadData(self, image):
        assert image.endswith(b"\0") and self.contexts()[-1]
        ptx = image[:-1].decode()
        self._loaded.append((HostKernel(self.edit(self.sources[ptx])), self.contexts()[-1], ptx))
        return (driver.CUmodule(len(self._loaded)),)

    def _cuModuleGetFunction(self, module, name):
        assert f".entry {name.decode()}(" in self._loaded[int(module) - 1][2]
        return (driver.CUfunction(int(module)),)

    def _cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra):
        kernel, context, ptx = self._loaded[int(function) - 1]
        assert context == self.contexts()[-1] and (gy, gz, by, bz, shared, extra) == (
            1,
            1,
            1,
            1,
            0,
            0,
        )
        assert gx > 0 and bx <= int(re.search(r"\.maxntid (\d+)", ptx)[1])
        assert len(set(re.findall(r"\.param \.u64 .*(kernel_param_\d+)", ptx))) == kernel.parameters
        pointers = (ctypes.c_void_p * kernel.parameters).from_address(parameters)
        values = [ctypes.c_int64.from_address(pointer).value for pointer in pointers]
        self.launches.append(
            {
                "grid": gx,
                "block": bx,
                "stream": stream,
                "context": context,
                "ptx": ptx,
                "values": values,
            }
        )
        kernel.run_grid(gx, bx, values)
        return ()
