// Adds to each row of `out` the weighted sum of its `parts` rows of x.
//
// Compiled with SIGMOID and ADD.
#include "numbers.cuh"

extern "C" __global__ void add_weighted(const float* x, int x_stride, const float* weights, int parts, int width,
                                        float* out, int out_stride) {
  const size_t row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
  await_inputs();
  if (column >= width) return;
  float sum = 0;
  for (size_t part = row * parts; part < (row + 1) * parts; part++) {
    sum += (SIGMOID ? times_sigmoid(1, weights[part]) : weights[part]) * x[part * x_stride + column];
  }
  float& result = out[row * out_stride + column];
  result = ADD ? result + sum : sum;
}
