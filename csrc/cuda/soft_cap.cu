// x = cap * tanh(x / cap), in place.
#include "numbers.cuh"

extern "C" __global__ void soft_cap(float* x, int x_stride, int width, float cap) {
  const size_t row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
  await_inputs();
  x += row * x_stride + column;
  if (column < width) *x = cap * tanhf(*x / cap);
}
