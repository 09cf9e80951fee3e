// Looks up each row's token (blockIdx.x) in a table that is in pinned host memory. Every thread makes one read,
// since each is a trip over the bus.
//
// Compiled with TABLE_TYPE and VECTOR (how many numbers can be moved at once).
#include "numbers.cuh"

extern "C" __global__ void embed(const TABLE_TYPE* table, int width, float scale, const int* slots,
                                 const int* positions, const int* token_table, int token_stride, float* out,
                                 int out_stride) {
  const int row = blockIdx.x, column = (blockIdx.y * blockDim.x + threadIdx.x) * VECTOR;
  const int* token = token_table + size_t(slots[row]) * token_stride + positions[row];
  await_inputs();
  if (column >= width) return;
  const auto stored = load<VECTOR>(table + size_t(*token) * width + column);
  float values[VECTOR];
  UNROLLED for (int i = 0; i < VECTOR; i++) values[i] = stored.at[i] * scale;
  store(out + size_t(row) * out_stride + column, values);
}
