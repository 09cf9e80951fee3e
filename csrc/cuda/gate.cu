// out = activation(gate) * up, for a gate and an up that are not one matrix.
//
// Compiled with UP_TYPE.
#include "activation.cuh"

extern "C" __global__ void gate(const bf16* gates, int gate_stride, const UP_TYPE* ups, int up_stride, int width,
                                bf16* out, int out_stride) {
  const size_t row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
  await_inputs();
  if (column >= width) return;
  out[row * out_stride + column] = bf16(gated(gates[row * gate_stride + column], ups[row * up_stride + column]));
}
