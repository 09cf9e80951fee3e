// Matrices times up to ROWS rows of bfloat16 for each blockIdx.y.
//
// Compiled with NORM and INPUTS, a multiple of 8.
#include "gemv.cuh"

template <typename P>
struct Shared {
  WarpMemory<P> warps[WARPS];
  Window windows[WARPS];
};

template <typename P>
inline void multiply_rows(Gemv<P>& product, Window& window, const bf16* x, int x_stride, int rows) {
  // The next columns wait in registers: as an asynchronous copy they would queue behind the weights.
  uint4 next[ROWS / 2];
  const int lane_row = lane() / 16, lane_column = lane() % 16 * 8;
  const auto load_columns = [&](int k_tile) {
    const int column = k_tile * TILE_COLUMNS + lane_column;
    const bf16* source = x + size_t(lane_row) * x_stride + column;
    UNROLLED for (int i = 0; i < ROWS / 2; i++) {
      const bool exists = 2 * i + lane_row < rows && column < INPUTS;
      next[i] = exists ? *reinterpret_cast<const uint4*>(source + 2 * i * x_stride) : uint4{};
    }
  };
  load_columns(product.k_tile);
  product.await_codebook();

  ROLLED while (product.k_tile < P::K_TILES) {
    UNROLLED for (int i = 0; i < ROWS / 2; i++) {
      *reinterpret_cast<uint4*>(&window.rows[2 * i + lane_row][lane_column]) = next[i];
    }
    __syncwarp();
    load_columns(product.k_tile + WARPS);
    Operands operands;
    window.read(operands);
    product.multiply(operands);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
gemv_batch(Matrices parts, const bf16* x, int x_stride, const float* inverse_rms, int all_rows, OUT_TYPE* out,
           int out_stride, const Line* next_matrix, int next_lines) {
  const NextMatrix next(next_matrix, blockIdx.y == 0 ? next_lines : 0, blockIdx.x);
  const int first_row = blockIdx.y * ROWS, rows = min(ROWS, all_rows - first_row);
  x += size_t(first_row) * x_stride, out += size_t(first_row) * out_stride, inverse_rms += first_row;
  parts.visit(blockIdx.x, [&](auto part, const Matrix& matrix, int block, int first_output) {
    using P = decltype(part);
    static_assert(sizeof(Shared<P>) + P::Codes::CODEBOOK_BYTES <= SHARED_BYTES && ROWS % 8 == 0);
    auto& shared = shared_memory<Shared<P>>();
    Gemv<P> product(shared.warps, matrix, block, next);
    await_inputs();
    multiply_rows(product, shared.windows[warp()], x, x_stride, rows);
    product.finish(out + first_output, out_stride, rows, [&](int row) { return NORM ? inverse_rms[row] : 1; });
  });
}
