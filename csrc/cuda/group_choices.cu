// Sorts rows by the matrix that they chose, into groups of up to ROWS, for a grouped GEMM. One block does it all.
//
// `members` has ROWS places for each group, filled from the first with row numbers and then with -1. `group_choices`
// is each group's matrix, or -1. A matrix's groups are neighbours. Their order and that of the members vary from run to
// run, which changes no row's result.
//
// Compiled with ROWS and MATRICES.
#include "numbers.cuh"

extern "C" __global__ void group_choices(const int* choices, int rows, int* group_choices, int* members, int groups) {
  __shared__ int next[MATRICES];  // how many chose each, and then its next free place
  __shared__ int places;
  if (threadIdx.x == 0) places = 0;
  for (int i = threadIdx.x; i < MATRICES; i += blockDim.x) next[i] = 0;
  await_inputs();
  for (int i = threadIdx.x; i < groups; i += blockDim.x) group_choices[i] = -1;
  for (int i = threadIdx.x; i < groups * ROWS; i += blockDim.x) members[i] = -1;
  __syncthreads();
  for (int i = threadIdx.x; i < rows; i += blockDim.x) {
    if (choices[i] >= 0) atomicAdd(&next[choices[i]], 1);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < MATRICES; i += blockDim.x) {
    if (next[i]) next[i] = atomicAdd(&places, ceil_div(next[i], ROWS) * ROWS);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < rows; i += blockDim.x) {
    if (choices[i] < 0) continue;
    const int place = atomicAdd(&next[choices[i]], 1);
    members[place] = i;
    if (place % ROWS == 0) group_choices[place / ROWS] = choices[i];
  }
}
