// As linear_batch, for a staged group of rows and the matrix that they chose. No other matrix is read.
#include "grouped_gemm.cuh"

// Adapters add to activations too. Each number has one writer.
inline void add_in_memory(bf16* target, const float (&values)[1]) { *target = bf16(*target + values[0]); }

#include "batch.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
grouped_gemm(const Candidate* candidates, const int* choices, const int* members, const bf16* staged,
              const float* gains, OUT_TYPE* out, int out_stride) {
  await_inputs();
  const Candidate matrix = choice_of(candidates, choices, member_at(members, 0));
  if (!matrix.records) return;
  auto& shared = shared_memory<Shared>();
  FewRows product(shared.warps, static_cast<const Record*>(matrix.records), blockIdx.y, nullptr, 0);
  const int first_row = blockIdx.x * ROWS;
  const int rows = __popc(__ballot_sync(ALL_LANES, lane() < ROWS && member_at(members, lane()) >= 0));
  multiply_rows(product, shared, staged, INPUTS, first_row, rows);
  product.finish([&](int row) { return out + size_t(member_at(members, row)) * out_stride; }, rows, matrix.bias,
                 [&](int row) { return GAINS ? gains[first_row + row] : 1; });
}
