// Sorts rows by the matrix that they chose, into groups of up to ROWS, for a grouped GEMM. One block does it all.
//
// `members` has ROWS places for each group, filled from the first with row numbers and then with -1. `group_choices`
// is each group's matrix, or -1. The order of the members varies from run to run, but changes no row's result.
//
// Compiled with ROWS and MATRICES.
#include "numbers.cuh"

extern "C" __global__ void group_choices(const int* choices, int rows, int* group_choices, int* members, int groups) {
  __shared__ int next[MATRICES];  // how many chose each, and then its next free place
  for (int i = threadIdx.x; i < MATRICES; i += blockDim.x) next[i] = 0;
  await_inputs();
  for (int i = threadIdx.x; i < groups; i += blockDim.x) group_choices[i] = -1;
  for (int i = threadIdx.x; i < groups * ROWS; i += blockDim.x) members[i] = -1;
  __syncthreads();
  for (int i = threadIdx.x; i < rows; i += blockDim.x) {
    if (choices[i] >= 0) atomicAdd(&next[choices[i]], 1);
  }
  __syncthreads();
  for (int first = 0, start = 0; warp() == 0 && first < MATRICES; first += LANES) {
    const int matrix = first + lane(), places = matrix < MATRICES ? ceil_div(next[matrix], ROWS) * ROWS : 0;
    int end = places;
    UNROLLED for (int gap = 1; gap < LANES; gap *= 2) {
      const int before = __shfl_up_sync(ALL_LANES, end, gap);
      if (lane() >= gap) end += before;
    }
    if (matrix < MATRICES) next[matrix] = start + end - places;
    start += __shfl_sync(ALL_LANES, end, LANES - 1);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < rows; i += blockDim.x) {
    if (choices[i] < 0) continue;
    const int place = atomicAdd(&next[choices[i]], 1);
    members[place] = i;
    if (place % ROWS == 0) group_choices[place / ROWS] = choices[i];
  }
}
