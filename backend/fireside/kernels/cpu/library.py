"""Finds the build of the C++ library that suits this processor, and calls it."""

import ctypes
import os
import sys
import weakref
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int64, c_void_p
from pathlib import Path

from fireside.errors import DeviceError, OptionError
from fireside.kernels.cpu.operations import Operation, Shape

# The fastest first.
INSTRUCTION_SETS = {
    "avx512": "AVX-512 VNNI",
    "avxvnni": "AVX-VNNI",
    "avx2": "AVX2",
    "neon": "NEON dot product",
    "portable": "portable C++",
}

_OUT_OF_MEMORY, _BAD_INDEX = 1, 2
_SIGNATURES = {
    "fireside_supports": (c_bool, [c_char_p]),
    "fireside_packed_bytes": (c_int64, [POINTER(Shape)]),
    "fireside_page_bytes": (c_int64, [c_int64, c_int64, c_int64]),
    "fireside_open": (c_void_p, [c_int64]),
    "fireside_close": (None, [c_void_p]),
    "fireside_run": (c_int64, [c_void_p, POINTER(c_void_p), c_int64]),
}


def supported_instruction_sets() -> list[str]:
    """Those that this processor runs, the fastest first."""
    portable = _load("portable")
    return [name for name in INSTRUCTION_SETS if portable.fireside_supports(name.encode())]


class Program:
    """Operations to run in one native call."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        self.operations = operations
        self.pointers = (c_void_p * len(operations))(*map(ctypes.addressof, operations))


class Library:
    """One build of the library with its threads, which end when this is collected."""

    def __init__(self, instruction_set: str | None, threads: int) -> None:
        supported = supported_instruction_sets()
        self.threads = threads
        self.instruction_set = instruction_set or os.environ.get("FIRESIDE_INSTRUCTION_SET") or supported[0]
        if self.instruction_set not in supported:
            raise OptionError(
                f"This processor has no instruction set {self.instruction_set!r}. "
                f"Unset FIRESIDE_INSTRUCTION_SET, or choose from {', '.join(supported)}."
            )
        self._native = _load(self.instruction_set)
        self._workspace = self._native.fireside_open(threads)
        if not self._workspace:
            raise DeviceError(f"The system would not start {threads} threads. Ask for fewer with --threads.")
        # Not at exit, when a daemon thread may still be inside a call.
        weakref.finalize(self, self._native.fireside_close, self._workspace).atexit = False

    def packed_bytes(self, shape: Shape) -> int:
        return int(self._native.fireside_packed_bytes(shape))

    def page_bytes(self, kv_heads: int, head_size: int, bits: int) -> int:
        return int(self._native.fireside_page_bytes(kv_heads, head_size, bits))

    def run(self, program: Program) -> None:
        """Other Python threads go on meanwhile."""
        status = self._run(program)
        if status == _OUT_OF_MEMORY:
            raise DeviceError("Ran out of memory in the middle of a step. Try a smaller --context.")
        if status == _BAD_INDEX:
            raise IndexError("A batch names a slot, position, page, state or token that does not exist.")

    def _run(self, program: Program) -> int:
        return int(self._native.fireside_run(self._workspace, program.pointers, len(program.operations)))


def _load(instruction_set: str) -> ctypes.CDLL:
    # An editable install spreads the package over the source tree and site-packages.
    folders = sys.modules["fireside.kernels.cpu"].__path__
    suffix = ".dll" if sys.platform == "win32" else ".so"
    paths = (Path(folder, f"libfireside_{instruction_set}{suffix}") for folder in folders)
    path = next((path for path in paths if path.exists()), None)
    if path is None:
        raise DeviceError("The CPU kernels have not been built. Install Fireside again.")
    try:
        native = ctypes.CDLL(str(path.absolute()))
    except OSError as error:
        raise DeviceError(f"The CPU kernels do not load ({error}). Install Fireside again to rebuild them.") from error
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(native, name)
        function.restype, function.argtypes = result, arguments
    return native
