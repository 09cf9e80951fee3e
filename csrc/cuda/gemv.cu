// Matrices times one row. Every block runs the prologue for itself, which takes less time than another launch would.
//
// Compiled with GROUPED: each blockIdx.y then multiplies a row by the matrix that it chose from a stack. With EARLY,
// the kernel before was this one with the same choices, so they can be read before `await_inputs`.
#include "gemv.cuh"
#include "prologue.cuh"

template <typename P>
struct Shared {
  WarpMemory<P> warps[WARPS];
  InputRow<P::COLUMNS> row;
};

template <typename P>
inline void multiply_row(P, const Matrix& matrix, int block, const IN_TYPE* x, const float* norm_weights, float epsilon,
                         OUT_TYPE* out, NextMatrix next) {
  static_assert(sizeof(Shared<P>) + P::Codes::CODEBOOK_BYTES <= SHARED_BYTES && ROWS == 1);
  auto& shared = shared_memory<Shared<P>>();
  Gemv<P> product(shared.warps, matrix, block, next);
  Prologue<P::COLUMNS, P::ORDERED> prologue(shared.row, norm_weights, matrix.columns);
  await_inputs();
  prologue.prepare(x);
  product.await_codebook();

  ROLLED while (product.k_tile < P::K_TILES) {
    const Operand* values = shared.row.values + product.k_tile * TILE_COLUMNS;
    if constexpr (Gemv<P>::DIAGONAL) {
      const u32* pairs = reinterpret_cast<const u32*>(values) + lane() / 4 * 8 + lane() % 4;
      product.multiply_diagonal(pairs[0], pairs[4]);
    } else {
      Operands operands;  // the same row eight times over
      UNROLLED for (int i = 0; i < SLICES / 2; i++) load_matrices(operands[0][i], values + 32 * i + lane() / 8 * 8);
      product.multiply(operands);
    }
  }
  product.finish(out, 0, 1, [&](int) { return prologue.inverse_rms(epsilon); });
}

#if GROUPED
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
gemv(const Matrix* stack, int stack_size, const int* choices, int repeats, const IN_TYPE* x, int x_stride,
     const float* norm_weights, float epsilon, OUT_TYPE* out, int out_stride) {
  if (!EARLY) {
    if (blockIdx.x + blockIdx.y == 0 && threadIdx.x < stack_size) prefetch_line(stack + threadIdx.x);
    await_inputs<true>();
  }
  const Matrix matrix = chosen_matrix(stack, __ldcg(choices + blockIdx.y));
  if (!matrix.tiles) return await_inputs();
  multiply_row(PARTS{}, matrix, blockIdx.x, x + size_t(blockIdx.y / repeats) * x_stride, norm_weights, epsilon,
               out + size_t(blockIdx.y) * out_stride, NextMatrix(nullptr, 0, 0));
}
#else
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
gemv(Matrices parts, const IN_TYPE* x, const float* norm_weights, float epsilon, OUT_TYPE* out, const Line* next_matrix,
     int next_lines) {
  const NextMatrix next(next_matrix, next_lines, blockIdx.x);
  parts.visit(blockIdx.x, [&](auto part, const Matrix& matrix, int block, int first_output) {
    multiply_row(part, matrix, block, x, norm_weights, epsilon, out + first_output, next);
  });
}
#endif
