// Stages the input of a matrix product that has too many rows to do so itself. A block takes a row.
#include "input.cuh"

static_assert(sizeof(StagedRow) == SHARED_BYTES);

extern "C" __global__ void __launch_bounds__(WARPS * LANES)
stage_rows(const IN_TYPE* x, int x_stride, const float* norm_weights, float epsilon, const unsigned short* columns,
           bf16* staged, float* gains) {
  Stager<WARPS * LANES> stager(shared_memory<StagedRow>(), norm_weights, columns);
  await_inputs();
  stager.stage(x + size_t(blockIdx.x) * x_stride);
  stager.write(staged, gains, blockIdx.x, epsilon);
}
