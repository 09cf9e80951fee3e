// Gives each row (blockIdx.x) the one before it in its sequence. A state is one row.
//
// A sequence may overwrite the entry that it starts from, so only the blocks of its first row touch the state.
#include "numbers.cuh"

extern "C" __global__ void previous_rows(const float* x, int x_stride, int width, float* state, const int* slots,
                                         const int* state_reads, const int* state_writes, float* out, int out_stride) {
  const int row = blockIdx.x, column = blockIdx.y * blockDim.x + threadIdx.x;
  await_inputs();
  if (column >= width) return;
  const auto input = [&](int at) { return x[size_t(at) * x_stride + column]; };
  const auto entry = [&](int index) -> float& { return state[size_t(index) * width + column]; };
  float& previous = out[size_t(row) * out_stride + column];
  if (row && slots[row - 1] == slots[row]) {
    previous = input(row - 1);
    return;
  }
  previous = state_reads[row] < 0 ? 0 : entry(state_reads[row]);
  for (int at = row; at < gridDim.x && slots[at] == slots[row]; at++) {
    if (state_writes[at] >= 0) entry(state_writes[at]) = input(at);
  }
}
