// Waits for the CPU's answer to `send_rows`, and fetches its rows: all, or those whose choice was left to it.
//
// Compiled with OUT_TYPE and ADD.
#include "handover.cuh"

constexpr float CYCLES_A_SECOND = 2e9;  // roughly

extern "C" __global__ void receive_rows(const volatile float* results, const int* choices, OUT_TYPE* out, int out_stride,
                                        int rows, int width, Flags* flags, int* relay, float patience_seconds) {
  await_inputs();
  if (threadIdx.x == 0) {
    volatile int& state = *relay;
    if (atomicCAS(relay, unclaimed, polling) == unclaimed) {
      const long long deadline = clock64() + static_cast<long long>(patience_seconds * CYCLES_A_SECOND);
      while (!flags->is_settled()) {
        if (clock64() > deadline) flags->abandoned = 1;
      }
      state = settled;
    }
    while (state != settled) continue;
  }
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < rows * width; i += gridDim.x * blockDim.x) {
    if (choices && choices[i / width] >= 0) continue;
    OUT_TYPE& result = out[i / width * out_stride + i % width];
    result = OUT_TYPE(ADD ? float(result) + results[i] : results[i]);
  }
}
