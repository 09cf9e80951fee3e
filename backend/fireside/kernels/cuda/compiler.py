"""Compiles kernels with NVRTC, which needs neither a CUDA toolkit nor a GPU, and keeps the results on disk."""

import contextlib
import hashlib
import threading
import uuid
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from cuda.bindings import nvrtc

from fireside.cache_folder import cache_folder
from fireside.cores import usable_cores
from fireside.errors import DeviceError
from fireside.host_memory import return_freed_memory
from fireside.kernels.cuda.target import Kernel, Target

_HERE = Path(__file__).parent
# A wheel has the sources beside this file; a checkout and an editable install have them where they are edited.
SOURCES = _HERE / "csrc" if (_HERE / "csrc").is_dir() else _HERE.parents[3] / "csrc" / "cuda"
_DIGEST_BYTES = 32


def compiled(kernel: Kernel, target: Target) -> bytes:
    """The kernel's machine code. If another thread is compiling it, this waits for that."""
    with _lock_of(kernel, target):
        return _read_or_compile(kernel, target)


def compile_in_background(kernels: Iterable[Kernel], target: Target) -> None:
    """Fill the cache on disk, in this order. Half of the cores are left to the model."""
    due = iter(dict.fromkeys(kernels))

    def work() -> None:
        for kernel in due:
            with contextlib.suppress(DeviceError):  # which is raised again if the kernel is ever needed
                compiled(kernel, target)

    for _ in range(max(usable_cores() // 2, 1)):
        threading.Thread(target=work, name="fireside-compiler", daemon=True).start()


@cache
def _lock_of(_: Kernel, __: Target) -> threading.Lock:
    return threading.Lock()


def _read_or_compile(kernel: Kernel, target: Target) -> bytes:
    """A cached file that is cut or damaged counts as absent."""
    key = repr((nvrtc_version(), _options(kernel, target), _sources())).encode()
    path = cache_folder() / "kernels" / f"{kernel.name}-{hashlib.sha256(key).hexdigest()[:24]}"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        digest, code = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if hashlib.sha256(code).digest() == digest:
            return code
    code, _ = compile_kernel(kernel, target)
    return_freed_memory()
    draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
    with contextlib.suppress(OSError):  # without a cache, the next start compiles again
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(hashlib.sha256(code).digest() + code)
        draft.replace(path)
    return code


def compile_kernel(kernel: Kernel, target: Target) -> tuple[bytes, str]:
    """The machine code, and the compiler's report of registers and spills."""
    sources, file_name = _sources(), f"{kernel.name}.cu".encode()
    options = [option.encode() for option in _options(kernel, target)]
    _, program = nvrtc.nvrtcCreateProgram(sources[file_name], file_name, len(sources), [*sources.values()], [*sources])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        report = log.rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            cause = next((line for line in report.splitlines() if "error" in line), status.name)
            error = DeviceError(
                f"The {kernel.name} kernel did not compile for {target.architecture} ({cause.strip()}). "
                "Install a PyTorch built for a CUDA that knows this GPU."
            )
            error.add_note(report)
            raise error
        if target.through_ptx:
            nvrtc.nvrtcGetPTX(program, code := bytes(nvrtc.nvrtcGetPTXSize(program)[1]))
        else:
            nvrtc.nvrtcGetCUBIN(program, code := bytes(nvrtc.nvrtcGetCUBINSize(program)[1]))
        return code, report
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def nvrtc_version() -> tuple[int, int]:
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as error:
        raise DeviceError("NVIDIA's NVRTC library was not found. Install a PyTorch built for CUDA.") from error
    return major, minor


def _options(kernel: Kernel, target: Target) -> list[str]:
    macros = {
        "OVERLAP": target.overlap,
        "WARPS": kernel.warps,
        "SHARED_BYTES": kernel.shared_bytes,
        **dict(kernel.macros),
    }
    return [
        f"--gpu-architecture={target.architecture}",
        "--std=c++17",
        "--device-as-default-execution-space",
        "--ptxas-options=--verbose",
        *(f"-D{name}={value if isinstance(value, str) else int(value)}" for name, value in macros.items()),
    ]


@cache
def _sources() -> dict[bytes, bytes]:
    sources = {path.name.encode(): path.read_bytes() for path in sorted(SOURCES.glob("*.cu*"))}
    if not sources:
        raise DeviceError(f"The CUDA kernels' sources are missing from {SOURCES}. Install Fireside again.")
    return sources
