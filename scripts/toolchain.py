"""Which of the build's tools the system lacks, and so must come from PyPI. Only the standard library is at hand.

As a program, it prints the path of zig if that is to compile the kernels.
"""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

CPP20 = "#include <bit>\nint zero = std::bit_cast<int>(0.0f);\n"  # since GCC 11 and clang 14


def has_node() -> bool:
    major = re.match(r"v(\d+)", output("node", "--version") or "")
    return bool(major and int(major[1]) >= 20 and shutil.which("npm"))


def has_compiler() -> bool:
    if sys.platform == "win32":  # Microsoft's lacks GCC's vector extensions, and MinGW's libraries need its DLLs
        return False
    chosen = os.environ.get("CXX")
    command = [*shlex.split(chosen or "c++"), "-std=c++20", "-x", "c++", "-fsyntax-only", "-"]
    works = output(*command, typed=CPP20) is not None
    if chosen and not works:
        sys.exit(f"Error: CXX={chosen} is not a C++20 compiler. Name GCC 11, clang 14 or a later one, or unset it.")
    return works


def output(*command: str, typed: str = "") -> str | None:
    """None if it is missing or fails."""
    try:
        return subprocess.check_output(command, input=typed, stderr=subprocess.DEVNULL, text=True, errors="replace")
    except (OSError, subprocess.CalledProcessError):
        return None


if __name__ == "__main__" and not has_compiler():
    package = importlib.util.find_spec("ziglang")
    if not (package and package.origin):
        sys.exit("Error: The kernels need a C++20 compiler. Install one, or run: pip install ziglang")
    print(Path(package.origin).with_name("zig.exe" if sys.platform == "win32" else "zig").as_posix())
