// out = scale * (out + norm(x)). A block takes a row into its registers, so that it waits for memory only once.
//
// Compiled with COLUMNS and ADD.
#include "numbers.cuh"

constexpr int THREADS = WARPS * LANES;
constexpr int THREAD_COLUMNS = ceil_div(COLUMNS, THREADS);

extern "C" __global__ void __launch_bounds__(THREADS)
add_normalized(const float* x, int x_stride, const float* weights, float epsilon, float scale, float* out,
               int out_stride) {
  x += size_t(blockIdx.x) * x_stride;
  out += size_t(blockIdx.x) * out_stride;
  const auto column = [](int i) { return i * THREADS + threadIdx.x; };
  const auto read = [&](const float* from, int i) { return column(i) < COLUMNS ? from[column(i)] : 0; };
  float factors[THREAD_COLUMNS], values[THREAD_COLUMNS], residual[THREAD_COLUMNS], squares = 0;
  UNROLLED for (int i = 0; i < THREAD_COLUMNS; i++) factors[i] = read(weights, i);
  await_inputs();
  UNROLLED for (int i = 0; i < THREAD_COLUMNS; i++) {
    values[i] = read(x, i), residual[i] = ADD ? read(out, i) : 0;
    squares += values[i] * values[i];
  }
  const float inverse_rms = rsqrtf(across_block<Sum>(squares) / COLUMNS + epsilon);
  UNROLLED for (int i = 0; i < THREAD_COLUMNS; i++) {
    if (column(i) < COLUMNS) out[column(i)] = scale * (residual[i] + values[i] * inverse_rms * factors[i]);
  }
}
