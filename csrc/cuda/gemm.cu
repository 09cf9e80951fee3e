// A matrix times many rows.
//
// Weights are dequantised in registers just before they are multiplied, so prefill needs no 16-bit copy of a matrix.
// A block takes ROWS rows, which its warps share, and WARP_TILES rows of tiles for each warp.
//
// With GROUPED, its rows are a group of those that chose one matrix of a stack; see group_choices.cu. With SPLIT_K,
// each blockIdx.z takes a part of the columns, and leaves its sums to reduce_split_k.cu.
//
// Also compiled with LAYOUT, LOOKAHEAD (how many tiles along K are on their way), RESIDENT (the blocks that share a
// multiprocessor), SUM_ROWS (how many are written at a time), WGMMA, INT8 and with it LEVELS (the lowest and highest),
// OUT_VECTOR, NORM and INPUTS, a multiple of 8.
#include "epilogue.cuh"
#include "int8.cuh"
#if WGMMA
#include "wgmma.cuh"
#endif

using L = LAYOUT;
constexpr int THREADS = WARPS * LANES;
constexpr int BLOCK_TILES = WARPS * WARP_TILES;
// Weights move to registers at once. The input is read in place, by a warpgroup even after it has started on the next.
constexpr int INPUT_STAGES = LOOKAHEAD + 1 + WGMMA;

#if INT8
using InputTile = Int8Inputs[ROWS];
#else
// 128 columns of the input. Vector v of row r lies at v ^ (r % 8), which spreads a column over all the banks.
struct InputTile {
  uint4 halves[2][ROWS][8];
  uint4& at(u32 row, u32 vector) { return halves[vector / 8][row][vector % 8 ^ row % 8]; }
};
#endif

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
static_assert(sizeof(Shared) + L::Codes::CODEBOOK_BYTES <= SHARED_BYTES);

// Which rows a block has: consecutive ones, or the members of a group.
struct BlockRows {
  const int* members;
  int first, count, repeats;

  int out_row(int row) const { return GROUPED ? members[first + row] : row < count ? first + row : -1; }
  int in_row(int out_row) const { return GROUPED ? out_row / repeats : out_row; }
};

// A stage is fetched a quarter at a time, since the tensor cores would run dry while the whole was being asked for.
constexpr bool SPREAD = LOOKAHEAD > 1;  // or the next stage is needed too soon

// One thread's part in copying a block's rows into the stages. Nothing in the loaders is a branch: given one in the
// main loop, the assembler makes each wgmma wait for the one before.
#if INT8
class InputLoader {
 public:
  InputLoader(u32 end, const void* x, int x_stride, const BlockRows& rows) : x(static_cast<const uint4*>(x)), end(end) {
    UNROLLED for (int i = 0; i < PASSES; i++) {
      const int vector = i * THREADS + threadIdx.x, row = vector / ROW_VECTORS;
      const int member = row < ROWS ? rows.out_row(row) : -1;
      starts[i] = member < 0 ? -1 : rows.in_row(member) * L::K_TILES * ROW_VECTORS + vector % ROW_VECTORS;
    }
  }

  void fetch(InputTile& stage, u32 k_tile, int quarter) const {
    UNROLLED for (int i = 0; i < PASSES; i++) {
      uint4* target = reinterpret_cast<uint4*>(stage) + i * THREADS + threadIdx.x;
      const bool exists = k_tile < end && starts[i] >= 0;
      if (quarter == SPREAD * 4 * i / PASSES) copy_if(target, x + k_tile * ROW_VECTORS + starts[i], exists);
    }
  }

 private:
  static constexpr int ROW_VECTORS = sizeof(Int8Inputs) / sizeof(uint4), PASSES = ceil_div(ROWS * ROW_VECTORS, THREADS);
  const uint4* x;
  const u32 end;
  int starts[PASSES];  // of each of this thread's vectors in the input, or -1
};
#else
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
#endif

// Its part in copying the rows, and its warp's tiles.
class Loader {
 public:
  Loader(const Matrix& matrix, int first_tile, u32 end, const Operand* x, int x_stride, const BlockRows& rows)
      : own_tiles(L::lane_start(matrix, first_tile + warp() * WARP_TILES)),
        tiles_left(L::N_TILES - first_tile - warp() * WARP_TILES),
        end(end),
        input(end, x, x_stride, rows) {}

  void fetch_input(Shared& shared, u32 k_tile, int quarter) const {
    input.fetch(shared.stages.inputs[k_tile % INPUT_STAGES], k_tile, quarter);
  }

  void fetch_weights(Shared& shared, u32 k_tile, int quarter) const {
    UNROLLED for (int i = 0; i < WARP_TILES; i++) {
      const bool exists = k_tile < end && (L::N_TILES % BLOCK_TILES == 0 || i < tiles_left);
      const char* source = own_tiles + L::offset(k_tile) + i * L::STRIDE;
      L::Tile& target = shared.stages.tiles[k_tile % LOOKAHEAD][warp()][i];
      if (quarter == SPREAD * (2 * i + 1)) L::fetch<false>(target, source, exists);
    }
  }

 private:
  const char* own_tiles;
  const int tiles_left;
  const u32 end;
  const InputLoader input;
};

using Sums = float[WARP_TILES][ROWS / 8][4];

#if INT8
inline void multiply(Sums& sums, Shared& shared, const Loader& loader, u32 begin, u32 end) {
  if (L::Codes::CODEBOOK_BYTES) await_copies<LOOKAHEAD - 1>(), __syncthreads();
  ROLLED for (u32 k_tile = begin; k_tile < end; k_tile++) {
    // A warp's tiles are its own, so it rounds them while others may still keep the tensor cores busy.
    await_copies<LOOKAHEAD - 1>();
    __syncwarp();
    Int8Weights<L, LEVELS> weights[WARP_TILES];
    UNROLLED for (int i = 0; i < WARP_TILES; i++) {
      Fragment<L> fragment;
      fragment.read(shared.stages.tiles[k_tile % LOOKAHEAD][warp()][i], k_tile, lane());
      weights[i].round(fragment);
    }
    __syncthreads();
    UNROLLED for (int quarter = 0; quarter < 4; quarter++) {
      loader.fetch_input(shared, k_tile + LOOKAHEAD, quarter);
      loader.fetch_weights(shared, k_tile + LOOKAHEAD, quarter);
      UNROLLED for (int eight = quarter * ROWS / 32; eight < (quarter + 1) * ROWS / 32; eight++) {
        multiply_eight(sums, weights, shared.stages.inputs[k_tile % INPUT_STAGES], eight);
      }
    }
    commit_copies();
  }
}
#else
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

inline void multiply(Sums& sums, Shared& shared, const Loader& loader, u32 begin, u32 end) {
  SlicePair weights[2];
  ROLLED for (u32 k_tile = begin; k_tile < end; k_tile++) {
    await_copies<LOOKAHEAD - 1>();
#if WGMMA
    fence_async_proxy();
#endif
    __syncthreads();
    Fragment<L> fragments[WARP_TILES];
    UNROLLED for (int i = 0; i < WARP_TILES; i++) {
      fragments[i].read(shared.stages.tiles[k_tile % LOOKAHEAD][warp()][i], k_tile, lane());
    }
    __syncwarp();
    UNROLLED for (int pair = 0; pair < SLICES / 2; pair++) {
      UNROLLED for (int i = 0; i < WARP_TILES; i++) fragments[i].dequantize(weights[pair % 2][i], pair);
      multiply_pair(sums, weights[pair % 2], shared.stages.inputs[k_tile % INPUT_STAGES], pair);
      loader.fetch_input(shared, k_tile + LOOKAHEAD, pair);
      loader.fetch_weights(shared, k_tile + LOOKAHEAD, pair);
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
#endif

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
  const Loader loader(matrix, first_tile, end, x, x_stride, rows);

  // A decode step's weights can come while the kernel before is still running. Prefill's would delay the first stage.
  constexpr bool EARLY_WEIGHTS = OVERLAP && !GROUPED && ROWS <= 64;
  L::fetch_codebook(matrix);
  UNROLLED for (int i = 0; i < 4 * LOOKAHEAD && EARLY_WEIGHTS; i++) loader.fetch_weights(shared, begin + i / 4, i % 4);
  await_inputs();
  UNROLLED for (int i = 0; i < 4 * LOOKAHEAD; i++) {
    loader.fetch_input(shared, begin + i / 4, i % 4);
    if (!EARLY_WEIGHTS) loader.fetch_weights(shared, begin + i / 4, i % 4);
    if (i % 4 == 3) commit_copies();
  }
  if (threadIdx.x < ROWS) {
    const int out_row = shared.out_rows[threadIdx.x] = rows.out_row(threadIdx.x);
    if (NORM && out_row >= 0) shared.inverse_rms[threadIdx.x] = inverse_rms[rows.in_row(out_row)];
  }

  Sums sums = {};
  multiply(sums, shared, loader, begin, end);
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
