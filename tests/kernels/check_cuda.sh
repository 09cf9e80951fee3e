#!/usr/bin/env bash
# Runs the CUDA kernel tests under each of compute-sanitizer's tools, or under those that are named.
set -euo pipefail
cd "$(dirname "$0")/../.."

[ $# -gt 0 ] || set -- memcheck racecheck initcheck synccheck
export PYTORCH_NO_CUDA_MEMORY_CACHING=1 # so that each tensor has bounds of its own
for tool in "$@"; do
  # cuda-bindings looks for functions of newer drivers, and each miss would count as an error.
  compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no --show-backtrace no \
    "${PYTHON:-.venv/bin/python}" -m pytest -q -m cuda tests/kernels --ignore tests/kernels/test_cuda_sizes.py -k 'not beside_a_graph'
done
