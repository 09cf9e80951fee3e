"""A pytest plugin that runs the CPU kernels in another process: one under a sanitizer, or under an emulator.

Each program goes to runner.cpp as 64-bit numbers and counted pieces: the threads, the regions of memory that its
tensors lie in, its operations, and where in those to put pointers. The status and the regions come back.
"""

import ctypes
import shlex
import struct
import subprocess
from pathlib import Path

from fireside.kernels.cpu import library


def pytest_addoption(parser):
    parser.addoption("--runner", help="the command that starts runner.cpp")
    parser.addoption("--build", type=Path, help="the folder of the libraries that it is to load")
    parser.addoption("--instruction-sets", help="those to test, with commas (default: this processor's)")


def pytest_load_initial_conftests(early_config):
    """Before conftest.py asks which paths there are."""
    options = early_config.known_args_namespace
    names = options.instruction_sets.split(",") if options.instruction_sets else library.supported_instruction_sets()
    paths = {
        name: options.build / f"libfireside_{name}.{'dll' if '.exe' in options.runner else 'so'}" for name in names
    }
    runners = {name: Runner([*shlex.split(options.runner), path]) for name, path in paths.items()}
    for runner in runners.values():
        early_config.add_cleanup(runner.close)

    sizes_only = library._load("portable")
    library._load = lambda _name: sizes_only
    library.supported_instruction_sets = lambda: names
    library.Library._run = lambda self, program: runners[self.instruction_set].run(program.operations, self.threads)


class Runner:
    def __init__(self, command):
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def close(self):
        self._process.communicate()
        assert self._process.returncode == 0

    def run(self, operations, threads):
        fields = [
            (index, getattr(type(operation), name).offset, tensor)
            for index, operation in enumerate(operations)
            for name, tensor in operation.tensors.items()
            if tensor.numel()
        ]
        regions = _merged(_extent(tensor) for _, _, tensor in fields)
        contents = [ctypes.string_at(region.start, len(region)) for region in regions]
        message = [_numbers(threads), _pieces(contents), _pieces(list(map(bytes, operations))), _numbers(len(fields))]
        for index, offset, tensor in fields:
            place = next(place for place, region in enumerate(regions) if tensor.data_ptr() in region)
            message.append(_numbers(index, offset, place, tensor.data_ptr() - regions[place].start))
        self._process.stdin.write(b"".join(message))
        self._process.stdin.flush()

        status = self._process.stdout.read(8)
        assert status, "the runner died; what it said is above"
        for region, before in zip(regions, contents, strict=True):
            if (after := self._process.stdout.read(len(region))) != before:
                ctypes.memmove(region.start, after, len(after))
        return struct.unpack("q", status)[0]


def _extent(tensor):
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size())


def _merged(extents):
    regions = []
    for extent in sorted(extents, key=lambda extent: extent.start):
        if regions and extent.start < regions[-1].stop:
            regions[-1] = range(regions[-1].start, max(regions[-1].stop, extent.stop))
        else:
            regions.append(extent)
    return regions


def _numbers(*numbers):
    return struct.pack(f"{len(numbers)}q", *numbers)


def _pieces(pieces):
    return _numbers(len(pieces)) + b"".join(_numbers(len(piece)) + piece for piece in pieces)
