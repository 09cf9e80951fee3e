// The main loop of gemm.cu, with weights dequantised to 16 bits.
#pragma once
#include "gemm.cuh"
#if WGMMA
#include "wgmma.cuh"
#endif

// Vector v of row r lies at v ^ (r % 8), which spreads a column over all the banks.
struct InputTile {
  uint4 halves[2][ROWS][8];
  uint4& at(u32 row, u32 vector) { return halves[vector / 8][row][vector % 8 ^ row % 8]; }
};

class InputLoader {
 public:
  InputLoader(u32 end, const Operand* x, int x_stride, const BlockRows& rows)
      : end(end),
        own_input(x + (GROUPED ? 0 : size_t(rows.first + own_row()) * x_stride) + 8 * own_vector()),
        x_stride(x_stride),
        rows_left(rows.count - own_row()) {
    UNROLLED for (int i = 0; i < PASSES && GROUPED; i++) {
      const int member = rows.out_row(i * ROWS_AT_ONCE + own_row());
      gathered[i] = member < 0 ? -1 : rows.in_row(member) * x_stride;
    }
  }

  void fetch(InputTile& stage, u32 k_tile, int quarter) const {
    uint4* target = &stage.at(own_row(), own_vector());
    const Operand* source = own_input + k_tile * TILE_COLUMNS;
    const u32 end_column = SPLIT_K ? min(end * TILE_COLUMNS, INPUTS) : INPUTS;
    const bool has_columns = k_tile * TILE_COLUMNS + 8 * own_vector() < end_column;
    const int rows = has_columns ? rows_left : 0;
    UNROLLED for (int i = 0; i < PASSES; i++) {
      const int row = i * ROWS_AT_ONCE;
      const bool exists = GROUPED ? has_columns && gathered[i] >= 0 : row < rows;
      const Operand* from = GROUPED ? source + gathered[i] : source;
      if (quarter == SPREAD * 4 * i / PASSES) copy_or_zero(target + 8 * row, from, exists);
      if (!GROUPED) source += ROWS_AT_ONCE * x_stride;
    }
  }

 private:
  static constexpr int ROW_VECTORS = TILE_COLUMNS / 8, ROWS_AT_ONCE = THREADS / ROW_VECTORS;
  static constexpr int PASSES = ROWS / ROWS_AT_ONCE;
  static int own_row() { return threadIdx.x / ROW_VECTORS; }
  static int own_vector() { return threadIdx.x % ROW_VECTORS; }

  const u32 end;
  const Operand* own_input;
  const int x_stride, rows_left;
  int gathered[PASSES];  // where each of this thread's rows starts in the input, or -1
};

using SlicePair = u32[WARP_TILES][2][4];  // a quarter of a warp's tiles, dequantised

inline void multiply_pair(Sums& sums, SlicePair& weights, InputTile& input, int pair) {
#if WGMMA
  UNROLLED for (int i = 0; i < WARP_TILES * 8; i++) fence_operand(weights[i / 8][i / 4 % 2][i % 4]);
  wgmma_fence();
  const u64 rows = matrix_descriptor(&input);
  UNROLLED for (int slice = 0; slice < 2; slice++) {
    const int vectors_in = pair / 2 * ROWS * 8 + pair % 2 * 4 + slice * 2;
    UNROLLED for (int i = 0; i < WARP_TILES; i++) wgmma(sums[i], weights[i][slice], rows + vectors_in);
  }
  wgmma_commit();
  wgmma_wait<1>();  // frees the registers of the pair before, into which the next is dequantised
#else
  UNROLLED for (int eight = 0; eight < ROWS / 8; eight++) {
    u32 x[4];
    load_matrices(x, &input.at(8 * eight + lane() % 8, 4 * pair + lane() / 8));
    UNROLLED for (int i = 0; i < WARP_TILES; i++) {
      mma(sums[i][eight], weights[i][0], x[0], x[1]);
      mma(sums[i][eight], weights[i][1], x[2], x[3]);
    }
  }
#endif
}

template <typename Pipeline>
inline void multiply(Sums& sums, const Pipeline& pipeline, u32 begin, u32 end) {
  SlicePair weights[2];
  ROLLED for (u32 k_tile = begin; k_tile < end; k_tile++) {
    await_copies<LOOKAHEAD - 1>();
#if WGMMA
    fence_async_proxy();
#endif
    __syncthreads();
    Fragment<L> fragments[WARP_TILES];
    UNROLLED for (int i = 0; i < WARP_TILES; i++) fragments[i].read(pipeline.weights(k_tile, i), k_tile, lane());
    __syncwarp();
    UNROLLED for (int pair = 0; pair < SLICES / 2; pair++) {
      UNROLLED for (int i = 0; i < WARP_TILES; i++) fragments[i].dequantize(weights[pair % 2][i], pair);
      multiply_pair(sums, weights[pair % 2], pipeline.input(k_tile), pair);
      pipeline.fetch_input(k_tile + LOOKAHEAD, pair);
      pipeline.fetch_weights(k_tile + LOOKAHEAD, pair);
    }
    commit_copies();
  }
#if WGMMA
  wgmma_wait<0>();
  UNROLLED for (int i = 0; i < WARP_TILES * ROWS / 2; i++) {
    fence_operand(sums[i / (ROWS / 2)][i % (ROWS / 2) / 4][i % 4]);
  }
#endif
}
