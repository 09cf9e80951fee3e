// out = activation(left half of x) * right half, for a gate and an up that are not one matrix.
#include "activation.cuh"

extern "C" __global__ void gate(const bf16* x, int x_stride, int width, bf16* out, int out_stride) {
  const size_t row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
  await_inputs();
  x += row * x_stride + column;
  if (column < width) out[row * out_stride + column] = bf16(gated(x[0], x[width]));
}
