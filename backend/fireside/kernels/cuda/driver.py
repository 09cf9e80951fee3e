"""Loads and launches kernels through the CUDA driver, in PyTorch's context and on its current stream."""

import ctypes
import os
import platform
import struct
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import torch
from cuda.bindings import driver
from torch import Tensor

from fireside.errors import DeviceError
from fireside.kernels.cuda.compiler import compiled
from fireside.kernels.cuda.target import LANES, OLDEST_CAPABILITY, Kernel, Target

Argument = Tensor | None | int | float  # a pointer, a null one, an int or a float
Grid = tuple[int, ...]

_STRUCT_CODES = {int: "i", float: "f"}
_BUFFER_FOLLOWS, _SIZE_FOLLOWS = 1, 2
_BATCHES_LAUNCHES = sys.platform == "win32" or "microsoft" in platform.release().lower()  # WSL has the same driver


class _Buffers(ctypes.Structure):
    """The `extra` list of cuLaunchKernel, which takes all of a kernel's arguments as one buffer."""

    _fields_ = (
        ("buffer_follows", ctypes.c_size_t),
        ("buffer", ctypes.c_char_p),
        ("size_follows", ctypes.c_size_t),
        ("size", ctypes.c_void_p),
        ("end", ctypes.c_size_t),
    )


def describe(device: torch.device) -> tuple[Target, str]:
    """The GPU's traits and its name."""
    if not torch.cuda.is_available():
        raise DeviceError("PyTorch sees no NVIDIA GPU. Check the driver, and that PyTorch was built for CUDA.")
    card: Any = torch.cuda.get_device_properties(device)
    capability = 10 * card.major + card.minor
    if capability < OLDEST_CAPABILITY:
        raise DeviceError(f"The CUDA kernels need a GTX 16, an RTX 20 or newer, not a {card.name}. Try --device cpu.")
    return Target(capability, card.multi_processor_count, card.shared_memory_per_block_optin), card.name


class Launch:
    """A kernel with its arguments. It keeps its tensors alive, since a recorded launch runs long after it is made."""

    def __init__(self, device: int, target: Target, kernel: Kernel, grid: Grid, arguments: Sequence[Argument]) -> None:
        self._device, self._arguments = device, arguments
        self._function = _load(device, target, kernel)
        self._shape = (*(*grid, 1, 1)[:3], kernel.warps * LANES, 1, 1, kernel.shared_bytes)
        # Native alignment lays the arguments out as the kernel's parameters are.
        layout = "".join([_STRUCT_CODES.get(type(value), "P") for value in arguments])
        values = [value.data_ptr() if isinstance(value, Tensor) else value or 0 for value in arguments]
        self._packed = struct.pack(layout, *values)
        self._size = ctypes.c_size_t(len(self._packed))
        self._buffers = _Buffers(_BUFFER_FOLLOWS, self._packed, _SIZE_FOLLOWS, ctypes.addressof(self._size))

    def __call__(self) -> None:
        stream = _enter(self._device)
        _check(driver.cuLaunchKernel(self._function, *self._shape, stream, 0, ctypes.addressof(self._buffers)))

    def capture(self, stream: Any, overlap: bool) -> None:
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = self._shape[:3]
        config.blockDimX, config.blockDimY, config.blockDimZ, config.sharedMemBytes = self._shape[3:]
        config.hStream = stream
        if overlap:
            attribute = driver.CUlaunchAttribute()
            attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            attribute.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [attribute], 1
        _check(driver.cuLaunchKernelEx(config, self._function, 0, ctypes.addressof(self._buffers)))


class Graph:
    """Launches that the GPU runs at a single call.

    Only here may they `overlap`: elsewhere, the kernel before could be one of PyTorch's that writes a batch's tables.
    """

    def __init__(self, device: int, launches: Sequence[Launch], overlap: bool) -> None:
        self._device, self._launches = device, launches
        _enter(device)
        stream = _check(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        try:
            _check(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
            try:
                for launch in launches:
                    launch.capture(stream, overlap)
            finally:
                ended = driver.cuStreamEndCapture(stream)
            graph = _check(ended)
            made = driver.cuGraphInstantiate(graph, 0)
            driver.cuGraphDestroy(graph)
        finally:
            driver.cuStreamDestroy(stream)
        self._executable = _check(made)
        weakref.finalize(self, driver.cuGraphExecDestroy, self._executable).atexit = False

    def __call__(self) -> None:
        _check(driver.cuGraphLaunch(self._executable, _enter(self._device)))


def preload(device: int, target: Target, kernels: Iterable[Kernel]) -> None:
    """Compile side by side what would otherwise be compiled in turn."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(partial(_load, device, target), set(kernels)))


def pinned_bytes(device: int, count: int) -> Tensor:
    """Host memory that kernels can read. PyTorch's own would be rounded up to a power of two."""
    _enter(device)
    status, address = driver.cuMemHostAlloc(count, driver.CU_MEMHOSTALLOC_PORTABLE | driver.CU_MEMHOSTALLOC_DEVICEMAP)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise DeviceError(f"There is no room in RAM for {count / 2**20:,.0f} MB of embeddings. Close other programs.")
    memory = (ctypes.c_char * count).from_address(int(_check((status, address))))
    weakref.finalize(memory, driver.cuMemFreeHost, address).atexit = False
    return torch.frombuffer(memory, dtype=torch.uint8)


def pin(device: int, memory: Tensor) -> Callable[[], None] | None:
    """Lets copies from it run at the speed of the bus. Returns what undoes that, or None if the system refuses."""

    def unpin() -> None:
        _enter(device)
        driver.cuCtxSynchronize()
        driver.cuMemHostUnregister(memory.data_ptr())

    _enter(device)
    (status,) = driver.cuMemHostRegister(memory.data_ptr(), memory.nbytes, driver.CU_MEMHOSTREGISTER_PORTABLE)
    return unpin if status == driver.CUresult.CUDA_SUCCESS else None


def copy_to_device(target: Tensor, runs: Iterable[tuple[int, int]]) -> None:
    """Lays runs of host memory, each an address and a size, end to end. PyTorch would take several times as long."""
    stream, start = _enter(target.device.index), target.data_ptr()
    for address, size in runs:
        _check(driver.cuMemcpyHtoDAsync(start, address, size, stream))
        start += size


def flush(device: int) -> None:
    """Starts what has been launched, which the driver of Windows may hold back until somebody asks after it."""
    if _BATCHES_LAUNCHES:
        driver.cuStreamQuery(_enter(device))


def _enter(device: int) -> Any:
    """Bind the device's context, which PyTorch does only lazily on a new thread, and return its current stream."""
    _check(driver.cuCtxSetCurrent(_context(device)))
    return driver.CUstream(torch._C._cuda_getCurrentRawStream(device))  # the public way takes as long as a launch


@cache
def _context(device: int) -> Any:
    _check(driver.cuInit(0))
    return _check(driver.cuDevicePrimaryCtxRetain(_check(driver.cuDeviceGet(device))))


@cache
def _load(device: int, target: Target, kernel: Kernel) -> Any:
    code = compiled(kernel, target)
    _enter(device)
    function = _check(driver.cuModuleGetFunction(_check(driver.cuModuleLoadData(code)), kernel.name.encode()))
    names = driver.CUfunction_attribute
    _check(
        driver.cuFuncSetAttribute(function, names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel.shared_bytes)
    )
    # Kernels can overlap on a multiprocessor only if they divide its memory with the L1 cache in the same way.
    _check(driver.cuFuncSetAttribute(function, names.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100))
    return function


def _check(result: tuple[Any, ...]) -> Any:
    """The value of a driver call that succeeded."""
    status = result[0]
    if status == driver.CUresult.CUDA_SUCCESS:
        return result[-1]
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise DeviceError("The GPU ran out of memory. Lower --cache-tokens or --context, or close other programs.")
    raise DeviceError(f"The CUDA driver reported {status.name}. Start again, and update the driver if it recurs.")
