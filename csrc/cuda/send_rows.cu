// Gives rows to the CPU, with those of their choices whose experts are not on the GPU. One block does it all.
//
// Compiled with IN_TYPE.
#include "handover.cuh"

extern "C" __global__ void send_rows(const IN_TYPE* x, int x_stride, int rows, int width, float* host_x, int* choices,
                                     const int* is_hot, int* uses, int count, int* host_choices, Flags* flags,
                                     int* relay) {
  await_inputs();
  if (threadIdx.x == 0) flags->answered = 0, *relay = unclaimed;
  for (int i = threadIdx.x; i < rows * width; i += blockDim.x) host_x[i] = x[i / width * x_stride + i % width];
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const int expert = choices[i], hot = is_hot[expert];
    host_choices[i] = hot ? -1 : expert;
    choices[i] = hot ? expert : -1;
    atomicAdd(uses + expert, 1);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence_system();
    flags->sent = 1;
  }
}
