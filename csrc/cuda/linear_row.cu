// A matrix times one row. Every block stages the row for itself, which takes less time than another launch would.
#include "few_rows.cuh"
#include "input.cuh"

struct Shared {
  WarpMemory warps[WARPS];
  StagedRow row;
};
static_assert(sizeof(Shared) <= SHARED_BYTES && ROWS == 1);

extern "C" __global__ void __launch_bounds__(THREADS, 1)
linear_row(const Record* matrix, const float* bias, const IN_TYPE* x, const float* norm_weights, float epsilon,
           const unsigned short* columns, OUT_TYPE* out, const Line* next_matrix, int next_lines) {
  auto& shared = shared_memory<Shared>();
  FewRows product(shared.warps, matrix, blockIdx.x, next_matrix, next_lines);
  Stager<THREADS> stager(shared.row, norm_weights, columns);
  await_inputs();
  stager.stage(x);

  ROLLED while (product.step < STEPS) {
    Operands operands;  // the same row eight times over
    const bf16* values = shared.row.values + product.step * STEP_COLUMNS + lane() / 8 * 8;
    UNROLLED for (int i = 0; i < SLICES / 2; i++) load_matrices(operands[0][i], values + 32 * i);
    product.multiply(operands);
  }
  product.finish([&](int) { return out; }, 1, bias, [&](int) { return stager.gain(epsilon); });
}
