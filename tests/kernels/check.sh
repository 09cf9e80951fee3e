#!/usr/bin/env bash
# Runs the kernel tests on a special build of the CPU library.
#
#   tests/kernels/check.sh address   under the address and undefined-behaviour sanitizers
#   tests/kernels/check.sh thread    under the thread sanitizer
#   tests/kernels/check.sh neon      for 64-bit Arm; needs g++-aarch64-linux-gnu and qemu-user
#   tests/kernels/check.sh zig       with the compiler that a system without one gets
#   tests/kernels/check.sh windows   for Windows; needs wine
#   tests/kernels/check.sh macos     for Apple silicon, which is only compiled and linked
#
# Further arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."

mode=${1:-}
build=build/kernels-$mode
compiler=("${CXX:-c++}") flags="" launcher="" runner=runner libraries=(-ldl) configure=() options=()
PATH=$PWD/.venv/bin:$PATH

# use_zig TARGET
use_zig() {
  local zig=$PWD/build/zig/ziglang/zig
  [ -x "$zig" ] || python -m pip install --quiet --constraint constraints.txt --target build/zig ziglang
  compiler=("$zig" c++ -target "$1" -mcpu=baseline -O3 -g0 -fPIC)
  configure+=(-DZIG="$zig" -DZIG_TARGET="$1" -DCMAKE_BUILD_TYPE=Release)
}

case $mode in
  address)
    flags="-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
    # GCC 13 moves locals to frames that are not aligned for AVX-512, and then faults on them.
    export ASAN_OPTIONS=detect_stack_use_after_return=0
    ;;
  thread)
    flags="-O1 -g1 -fsanitize=thread"
    launcher="env TSAN_OPTIONS=halt_on_error=1 setarch -R" # older runtimes cannot start at a random address
    ;;
  neon)
    compiler=(aarch64-linux-gnu-g++) flags=-O3 launcher="qemu-aarch64 -L /usr/aarch64-linux-gnu"
    configure=(-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64)
    options=("--instruction-sets=neon,portable")
    ;;
  zig) use_zig native ;;
  windows)
    configure=(-DCMAKE_SYSTEM_NAME=Windows -DCMAKE_SYSTEM_PROCESSOR=AMD64)
    use_zig x86_64-windows-gnu
    launcher="env WINEDEBUG=-all wine" runner=$runner.exe libraries=()
    ;;
  macos)
    configure=(-DCMAKE_SYSTEM_NAME=Darwin -DCMAKE_SYSTEM_PROCESSOR=arm64)
    use_zig aarch64-macos
    ;;
  *) echo "Usage: $0 address|thread|neon|zig|windows|macos [pytest arguments]" >&2 && exit 2 ;;
esac

CXX=${compiler[0]} cmake -S . -B "$build" -G Ninja -DCMAKE_CXX_FLAGS="$flags" "${configure[@]}" >/dev/null
cmake --build "$build" --parallel "${JOBS:-2}"
[ "$mode" != macos ] || exit 0
# In the same folder, or zig would compile its own libraries again.
# shellcheck disable=SC2086 # the flags are several words
(cd "$build" && "${compiler[@]}" -std=c++20 $flags ../../tests/kernels/outside/runner.cpp -o "$runner" "${libraries[@]}")

if [ "$mode" = address ]; then
  # These operations hold tables of pointers, which cannot travel to the runner.
  LD_PRELOAD="$("${compiler[@]}" -print-file-name=libasan.so) $("${compiler[@]}" -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 FIRESIDE_TEST_BUILD=$build \
    python -m pytest -p tests.kernels.outside.preloaded -m "not cuda" tests/kernels/test_grouped_gemm.py "${@:2}"
fi

exec python -m pytest -p tests.kernels.outside.plugin -m "not cuda" \
  --runner="$launcher $build/$runner" --build="$build" "${options[@]}" \
  tests/kernels/test_{linear,block_layouts,rounding,attention,recurrent,rowwise,recording,cpu_promises}.py "${@:2}"
