// A matrix times many rows.
//
// Weights are dequantised in registers just before they are multiplied, so prefill needs no 16-bit copy of a matrix.
// A block takes ROWS rows, which its warps share, and WARP_TILES rows of tiles for each warp.
//
// With GROUPED, its rows are a group of those that chose one matrix of a stack; see group_choices.cu. With SPLIT_K,
// each blockIdx.z takes a part of the columns, and leaves its sums to reduce_split_k.cu.
//
// Also compiled with LAYOUT, LOOKAHEAD (how many tiles along K are on their way), RESIDENT (the blocks that share a
// multiprocessor), SUM_ROWS (how many are written at a time), WGMMA, INT8, OUT_VECTOR, NORM and INPUTS, a multiple
// of 8.
#include "epilogue.cuh"
#if INT8
#include "gemm_int8.cuh"
#else
#include "gemm_16_bit.cuh"
#endif

constexpr int BLOCK_TILES = WARPS * WARP_TILES;
// Weights move to registers at once. The input is read in place, by a warpgroup even after it has started on the next.
constexpr int INPUT_STAGES = LOOKAHEAD + 1 + WGMMA;

struct Stages {
  InputTile inputs[INPUT_STAGES];
  L::Tile tiles[LOOKAHEAD][WARPS][WARP_TILES];
};

struct Shared {
  union {
    Stages stages;
    float sums[SUM_ROWS][BLOCK_TILES * TILE_OUTPUTS + 4];  // padded to spread the rows over the banks
  };
  float inverse_rms[ROWS];
  int out_rows[ROWS];
};
static_assert(sizeof(Shared) + L::Codes::CODEBOOK_BYTES <= SHARED_BYTES && ROWS <= THREADS);

// One thread's part in copying a block's rows, and its warp's tiles, into the stages. Nothing here is a branch: given
// one in the main loop, the assembler makes each wgmma wait for the one before.
class Pipeline {
 public:
  Pipeline(Stages& stages, const Matrix& matrix, int first_tile, u32 end, const Operand* x, int x_stride,
           const BlockRows& rows)
      : stages(stages),
        rows(rows),
        own_tiles(L::lane_start(matrix, first_tile + warp() * WARP_TILES)),
        tiles_left(L::N_TILES - first_tile - warp() * WARP_TILES),
        end(end),
        loader(end, x, x_stride, rows) {}

  InputTile& input(u32 k_tile) const { return stages.inputs[k_tile % INPUT_STAGES]; }
  L::Tile& weights(u32 k_tile, int i) const { return stages.tiles[k_tile % LOOKAHEAD][warp()][i]; }
  int count_rows() const { return __syncthreads_count(threadIdx.x < ROWS && rows.out_row(threadIdx.x) >= 0); }

  void fetch_input(u32 k_tile, int quarter) const { loader.fetch(input(k_tile), k_tile, quarter); }

  void fetch_weights(u32 k_tile, int quarter) const {
    UNROLLED for (int i = 0; i < WARP_TILES; i++) {
      const bool exists = k_tile < end && (L::N_TILES % BLOCK_TILES == 0 || i < tiles_left);
      const char* source = own_tiles + L::offset(k_tile) + i * L::STRIDE;
      if (quarter == SPREAD * (2 * i + 1)) L::fetch<false>(weights(k_tile, i), source, exists);
    }
  }

 private:
  Stages& stages;
  const BlockRows& rows;
  const char* own_tiles;
  const int tiles_left;
  const u32 end;
  const InputLoader loader;
};

// The sums go through shared memory so that each row of the output is written in whole lines.
inline void transpose(Shared& shared, const Sums& sums, int first_row) {
  __syncthreads();
  UNROLLED for (int tile = 0; tile < WARP_TILES; tile++) {
    UNROLLED for (int i = 0; i < SUM_ROWS / 2; i++) {
      const int output = (warp() * WARP_TILES + tile) * TILE_OUTPUTS + lane() / 4 + i % 4 / 2 * 8;
      shared.sums[i / 4 * 8 + lane() % 4 * 2 + i % 2][output] = sums[tile][first_row / 8 + i / 4][i % 4];
    }
  }
  __syncthreads();
}

// `partial` is [blockIdx.z][row][packed row of the matrix].
inline void write_partial_sums(Shared& shared, float* partial, int first_tile, int first_row, int all_rows) {
  constexpr int VECTORS = BLOCK_TILES * TILE_OUTPUTS / 4, WIDTH = L::N_TILES * TILE_OUTPUTS;
  const int output = threadIdx.x % VECTORS * 4, column = first_tile * TILE_OUTPUTS + output;
  for (int row = threadIdx.x / VECTORS; row < SUM_ROWS && column < WIDTH; row += THREADS / VECTORS) {
    const int out_row = shared.out_rows[first_row + row];
    if (out_row < 0) break;
    const size_t place = (size_t(blockIdx.z) * all_rows + out_row) * WIDTH + column;
    store(partial + place, load<4>(&shared.sums[row][output]).at);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
gemm(Matrix matrix, const Operand* x, int x_stride, const float* inverse_rms, int all_rows, OUT_TYPE* out,
     int out_stride, float* partial, const Matrix* stack, const int* group_choices, const int* members, int repeats) {
  // Blocks that run together read the same weights, or in a stack the same rows, and share them in L2.
  const int row_block = GROUPED ? blockIdx.y : blockIdx.x;
  const int first_tile = (GROUPED ? blockIdx.x : blockIdx.y) * BLOCK_TILES;
  if (GROUPED) {
    await_inputs();
    matrix = chosen_matrix(stack, group_choices[row_block]);
    if (!matrix.tiles) return;
  }
  auto& shared = shared_memory<Shared>();
  const BlockRows rows{members, row_block * ROWS, all_rows - row_block * ROWS, repeats};
  const u32 begin = SPLIT_K ? blockIdx.z * L::K_TILES / gridDim.z : 0;
  const u32 end = SPLIT_K ? (blockIdx.z + 1) * L::K_TILES / gridDim.z : L::K_TILES;
  const Pipeline pipeline(shared.stages, matrix, first_tile, end, x, x_stride, rows);

  // A decode step's weights can come while the kernel before is still running. Prefill's would delay the first stage.
  constexpr bool EARLY_WEIGHTS = OVERLAP && !GROUPED && ROWS <= 64;
  L::fetch_codebook(matrix);
  UNROLLED for (int i = 0; i < 4 * LOOKAHEAD && EARLY_WEIGHTS; i++) pipeline.fetch_weights(begin + i / 4, i % 4);
  await_inputs();
  UNROLLED for (int i = 0; i < 4 * LOOKAHEAD; i++) {
    pipeline.fetch_input(begin + i / 4, i % 4);
    if (!EARLY_WEIGHTS) pipeline.fetch_weights(begin + i / 4, i % 4);
    if (i % 4 == 3) commit_copies();
  }
  if (threadIdx.x < ROWS) {
    const int out_row = shared.out_rows[threadIdx.x] = rows.out_row(threadIdx.x);
    if (NORM && out_row >= 0) shared.inverse_rms[threadIdx.x] = inverse_rms[rows.in_row(out_row)];
  }

  Sums sums = {};
  multiply(sums, pipeline, begin, end);
  await_copies<0>();

  UNROLLED for (int first_row = 0; first_row < ROWS; first_row += SUM_ROWS) {
    transpose(shared, sums, first_row);
    if (SPLIT_K) {
      write_partial_sums(shared, partial, first_tile, first_row, all_rows);
      continue;
    }
    constexpr int VECTORS = BLOCK_TILES * TILE_RESULTS / OUT_VECTOR;
#pragma unroll 4
    for (int row = threadIdx.x / VECTORS; row < SUM_ROWS; row += THREADS / VECTORS) {
      const int out_row = GROUPED ? shared.out_rows[first_row + row] : rows.out_row(first_row + row);
      if (out_row < 0) continue;
      write_results<L, OUT_VECTOR>(out + size_t(out_row) * out_stride, first_tile, threadIdx.x % VECTORS * OUT_VECTOR,
                                   NORM ? shared.inverse_rms[first_row + row] : 1, matrix.row_factors,
                                   [&](int output) { return load<OUT_VECTOR>(&shared.sums[row][output]); });
    }
  }
}
