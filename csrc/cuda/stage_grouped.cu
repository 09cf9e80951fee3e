// Stages each group's rows side by side, in the column order of its matrix. blockIdx.y is a place in the group.
#include "grouped_gemm.cuh"
#include "input.cuh"

static_assert(sizeof(StagedRow) == SHARED_BYTES);

extern "C" __global__ void __launch_bounds__(WARPS * LANES)
stage_grouped(const Candidate* candidates, const int* choices, const int* members, const IN_TYPE* x, int x_stride,
             int repeats, const float* norm_weights, float epsilon, bf16* staged, float* gains) {
  await_inputs();
  const int member = member_at(members, blockIdx.y), place = blockIdx.x * ROWS + blockIdx.y;
  const Candidate matrix = choice_of(candidates, choices, member);
  if (!matrix.records) return;
  Stager<WARPS * LANES> stager(shared_memory<StagedRow>(), norm_weights, matrix.columns);
  stager.stage(x + size_t(member / repeats) * x_stride);
  stager.write(staged, gains, place, epsilon);
}
