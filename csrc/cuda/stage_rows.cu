// Stages the input of a matrix product that has too many rows to do so itself. A block takes a row.
#include "input.cuh"

static_assert(sizeof(StagedRow) == SHARED_BYTES);

extern "C" __global__ void __launch_bounds__(WARPS * LANES)
stage_rows(const IN_TYPE* x, int x_stride, const float* norm_weights, float epsilon, const unsigned short* columns,
           bf16* staged, float* gains) {
  auto& row = shared_memory<StagedRow>();
  Stager<WARPS * LANES> stager(row, norm_weights, columns);
  await_inputs();
  stager.stage(x + size_t(blockIdx.x) * x_stride);

  auto* target = reinterpret_cast<uint4*>(staged + size_t(blockIdx.x) * COLUMNS);
  for (int i = threadIdx.x; i < COLUMNS / 8; i += WARPS * LANES) target[i] = reinterpret_cast<uint4*>(row.values)[i];
  if (threadIdx.x == 0) gains[blockIdx.x] = stager.gain(epsilon);
}
