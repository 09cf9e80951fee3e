// A matrix times a few rows of bfloat16. blockIdx.x picks ROWS of the rows and blockIdx.y the tiles, so blocks that
// read the same weights run together and share them in L2.
//
// Compiled with GAINS.
#include "batch.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
linear_batch(const Record* matrix, const float* bias, const bf16* x, int x_stride, const float* gains, int all_rows,
             OUT_TYPE* out, int out_stride, const Line* next_matrix, int next_lines) {
  auto& shared = shared_memory<Shared>();
  FewRows product(shared.warps, matrix, blockIdx.y, next_matrix, next_lines);
  const int first_row = blockIdx.x * ROWS, rows = min(ROWS, all_rows - first_row);
  await_inputs();
  multiply_rows(product, shared, x, x_stride, first_row, rows);
  OUT_TYPE* const first = out + size_t(first_row) * out_stride;
  product.finish([=](int row) { return first + size_t(row) * out_stride; }, rows, bias,
                 [&](int row) { return GAINS ? gains[first_row + row] : 1; });
}
