// out += norm(x). A block takes a row.
#include "numbers.cuh"

extern "C" __global__ void add_normalized(const float* x, int x_stride, int width, const float* weights,
                                          float epsilon, float* out, int out_stride) {
  x += size_t(blockIdx.x) * x_stride;
  out += size_t(blockIdx.x) * out_stride;
  await_inputs();
  float squares = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x) squares += x[i] * x[i];
  const float gain = rsqrtf(across_block<Sum>(squares) / width + epsilon);
  for (int i = threadIdx.x; i < width; i += blockDim.x) out[i] += x[i] * gain * weights[i];
}
