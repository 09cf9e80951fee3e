// Writes the `members` of grouped_gemm.cuh, in one block. Their order varies from run to run, but changes no row's result.
//
// Compiled with ROWS and MATRICES.
#include "numbers.cuh"

extern "C" __global__ void group_choices(const int* choices, int rows, int* members, int places) {
  __shared__ int next[MATRICES];  // how many chose each, and then its next free place
  await_inputs();
  for (int i = threadIdx.x; i < MATRICES; i += blockDim.x) next[i] = 0;
  for (int i = threadIdx.x; i < places; i += blockDim.x) members[i] = -1;
  __syncthreads();
  for (int i = threadIdx.x; i < rows; i += blockDim.x) {
    if (choices[i] >= 0) atomicAdd(&next[choices[i]], 1);
  }
  __syncthreads();
  for (int i = 0, start = 0; threadIdx.x == 0 && i < MATRICES; i++) {
    const int count = next[i];
    next[i] = start;
    start += ceil_div(count, ROWS) * ROWS;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < rows; i += blockDim.x) {
    if (choices[i] >= 0) members[atomicAdd(&next[choices[i]], 1)] = i;
  }
}
