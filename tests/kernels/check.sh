#!/usr/bin/env bash
# Runs the kernel tests on a special build of the CPU library.
#
#   tests/kernels/check.sh address   under the address and undefined-behaviour sanitizers
#   tests/kernels/check.sh thread    under the thread sanitizer
#   tests/kernels/check.sh neon      for 64-bit Arm; needs g++-aarch64-linux-gnu and qemu-user
#
# Further arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."

mode=${1:-}
build=build/kernels-$mode
compiler=${CXX:-c++} flags="" launcher="" configure=() options=()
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
    compiler=aarch64-linux-gnu-g++ flags=-O3 launcher="qemu-aarch64 -L /usr/aarch64-linux-gnu"
    configure=(-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64)
    options=("--instruction-sets=neon,portable")
    ;;
  *) echo "Usage: $0 address|thread|neon [pytest arguments]" >&2 && exit 2 ;;
esac

cmake -S . -B "$build" -DCMAKE_CXX_COMPILER="$compiler" -DCMAKE_CXX_FLAGS="$flags" "${configure[@]}" >/dev/null
cmake --build "$build" --parallel "${JOBS:-2}"
# shellcheck disable=SC2086 # the flags are several words
"$compiler" -std=c++20 $flags tests/kernels/outside/runner.cpp -o "$build/runner" -ldl

if [ "$mode" = address ]; then
  # These operations hold tables of pointers, which cannot travel to the runner.
  LD_PRELOAD="$("$compiler" -print-file-name=libasan.so) $("$compiler" -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 FIRESIDE_TEST_BUILD=$build \
    .venv/bin/python -m pytest -p tests.kernels.outside.preloaded -m "not cuda" tests/kernels/test_grouped_gemm.py "${@:2}"
fi

exec .venv/bin/python -m pytest -p tests.kernels.outside.plugin -m "not cuda" \
  --runner="$launcher $build/runner" --build="$build" "${options[@]}" \
  tests/kernels/test_{linear,block_layouts,rounding,attention,recurrent,rowwise,recording,cpu_promises}.py "${@:2}"
