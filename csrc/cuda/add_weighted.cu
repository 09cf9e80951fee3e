// Adds to each row of `out` the weighted sum of its PARTS rows of x.
//
// Compiled with PARTS, SIGMOID and ADD.
#include "numbers.cuh"

extern "C" __global__ void add_weighted(const float* x, int x_stride, const float* weights, int width, float* out,
                                        int out_stride) {
  const size_t row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
  await_inputs();
  if (column >= width) return;
  float& result = out[row * out_stride + column];
  const float before = ADD ? result : 0;
  float sum = 0;
  UNROLLED for (int i = 0; i < PARTS; i++) {
    const size_t part = row * PARTS + i;
    sum += (SIGMOID ? times_sigmoid(1, weights[part]) : weights[part]) * x[part * x_stride + column];
  }
  result = before + sum;
}
