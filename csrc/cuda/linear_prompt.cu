// A matrix times many rows of bfloat16, which takes as long as the tensor cores do.
//
// Weights are expanded in registers just before they are multiplied, so a prompt needs no 16-bit copy of a matrix.
// A block takes ROWS rows (blockIdx.x), which its warps share, and WARP_TILES tiles for each warp (blockIdx.y).
//
// Compiled with ROWS, WARPS, WARP_TILES, STAGES, WARPGROUPS (Hopper's instruction), OUT_VECTOR, GAINS and INPUTS,
// a multiple of 8.
#include "output.cuh"
#if WARPGROUPS
#include "warpgroup.cuh"
#endif

constexpr int THREADS = WARPS * LANES;
constexpr int BLOCK_TILES = WARPS * WARP_TILES;
// A warpgroup is still reading one stage when it starts on the next, so that stage cannot be refilled yet.
constexpr int LOOKAHEAD = STAGES - 1 - WARPGROUPS;

// One step of the input. Vector v of row r lies at v ^ (r % 8), which spreads a column over all the banks.
struct InputStep {
  uint4 halves[2][ROWS][8];
  uint4& at(u32 row, u32 vector) { return halves[vector / 8][row][vector % 8 ^ row % 8]; }
};

union Shared {
  struct {
    InputStep inputs[STAGES];
    Record records[STAGES][WARPS][WARP_TILES];
  } stages;
  float sums[ROWS][BLOCK_TILES * TILE_OUTPUTS + 4];  // padded to spread the rows over the banks
};
static_assert(sizeof(Shared) == SHARED_BYTES && LOOKAHEAD > 0);

// One thread's part in copying a block's rows, and its warp's records, into the stages.
class Fetcher {
 public:
  Fetcher(const Record* records, int tiles, const bf16* x, int x_stride, int rows)
      : own_records(lane_start(records + warp() * WARP_TILES * STEPS)),
        own_tiles(tiles - warp() * WARP_TILES),
        own_input(x + own_row() * x_stride + 8 * own_vector()),
        x_stride(x_stride),
        own_rows(rows - own_row()) {}

  // A quarter at a time, since the tensor cores would run dry while a whole step was being asked for. Nothing here
  // is a branch: given one in the main loop, the assembler makes each of Hopper's products wait for the one before.
  void fetch(Shared& shared, u32 step, int quarter) const {
    uint4* target = &shared.stages.inputs[step % STAGES].at(own_row(), own_vector());
    const bf16* source = own_input + step * STEP_COLUMNS;
    const int rows = step * STEP_COLUMNS + 8 * own_vector() < INPUTS ? own_rows : 0;
    UNROLLED for (int row = 0; row < ROWS; row += ROWS_AT_ONCE, source += ROWS_AT_ONCE * x_stride) {
      if (4 * row / ROWS == quarter) copy_or_zero(target + 8 * row, source, row < rows);
    }
    UNROLLED for (int i = 0; i < WARP_TILES; i++) {
      const bool exists = step < STEPS && (TILES % BLOCK_TILES == 0 || i < own_tiles);
      const uint4* record = own_records + step * RECORD_VECTORS + i * STEPS * RECORD_VECTORS;
      if (quarter == 2 * i + 1) fetch_record<false>(shared.stages.records[step % STAGES][warp()][i], record, exists);
    }
    if (quarter == 3) commit_copies();
  }

 private:
  static constexpr int ROW_VECTORS = STEP_COLUMNS / 8, ROWS_AT_ONCE = THREADS / ROW_VECTORS;
  static int own_row() { return threadIdx.x / ROW_VECTORS; }
  static int own_vector() { return threadIdx.x % ROW_VECTORS; }

  const uint4* own_records;
  const int own_tiles;
  const bf16* own_input;
  const int x_stride, own_rows;
};

using Sums = float[WARP_TILES][ROWS / 8][4];
using SlicePair = u32[WARP_TILES][2][4];  // a quarter of a step's weights, expanded

inline void multiply_pair(Sums& sums, SlicePair& weights, InputStep& input, int pair) {
#if WARPGROUPS
  UNROLLED for (int i = 0; i < WARP_TILES * 8; i++) pin(weights[i / 8][i / 4 % 2][i % 4]);
  begin_products();
  const u64 rows = describe_rows(&input);
  UNROLLED for (int slice = 0; slice < 2; slice++) {
    const int vectors_in = pair / 2 * ROWS * 8 + pair % 2 * 4 + slice * 2;
    UNROLLED for (int i = 0; i < WARP_TILES; i++) start_product(sums[i], weights[i][slice], rows + vectors_in);
  }
  commit_products();
  await_products<1>();  // frees the registers of the pair before, into which the next is expanded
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

// The sums go through shared memory so that each row of the output is written in whole lines.
inline void transpose(Shared& shared, Sums& sums) {
#if WARPGROUPS
  await_products<0>();
  UNROLLED for (int i = 0; i < WARP_TILES * ROWS / 2; i++) pin(sums[i / (ROWS / 2)][i % (ROWS / 2) / 4][i % 4]);
#endif
  await_copies<0>();
  __syncthreads();
  UNROLLED for (int tile = 0; tile < WARP_TILES; tile++) {
    UNROLLED for (int i = 0; i < ROWS / 2; i++) {
      const int output = (warp() * WARP_TILES + tile) * TILE_OUTPUTS + lane() / 4 + i % 4 / 2 * 8;
      shared.sums[i / 4 * 8 + lane() % 4 * 2 + i % 2][output] = sums[tile][i / 4][i % 4];
    }
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
linear_prompt(const Record* matrix, const float* bias, const bf16* x, int x_stride, const float* gains, int all_rows,
              OUT_TYPE* out, int out_stride) {
  auto& shared = shared_memory<Shared>();
  __shared__ float row_gains[ROWS];
  const int first_row = blockIdx.x * ROWS, rows = min(ROWS, all_rows - first_row);
  const int first_tile = blockIdx.y * BLOCK_TILES;
  const Fetcher fetcher(matrix + size_t(first_tile) * STEPS, TILES - first_tile, x + size_t(first_row) * x_stride,
                        x_stride, rows);
  await_inputs();
  UNROLLED for (int i = 0; i < 4 * LOOKAHEAD; i++) fetcher.fetch(shared, i / 4, i % 4);
  if (GAINS && threadIdx.x < rows) row_gains[threadIdx.x] = gains[first_row + threadIdx.x];

  Sums sums = {};
  SlicePair weights[2];
  ROLLED for (u32 step = 0; step < STEPS; step++) {
    await_copies<LOOKAHEAD - 1>();
#if WARPGROUPS
    publish_copies();
#endif
    __syncthreads();
    Share shares[WARP_TILES];
    UNROLLED for (int i = 0; i < WARP_TILES; i++) shares[i].read(shared.stages.records[step % STAGES][warp()][i]);
    UNROLLED for (int pair = 0; pair < SLICES / 2; pair++) {
      UNROLLED for (int i = 0; i < 2 * WARP_TILES; i++) {
        shares[i / 2].expand(weights[pair % 2][i / 2][i % 2], 2 * pair + i % 2);
      }
      multiply_pair(sums, weights[pair % 2], shared.stages.inputs[step % STAGES], pair);
      fetcher.fetch(shared, step + LOOKAHEAD, pair);
    }
  }

  transpose(shared, sums);
  constexpr int VECTORS = BLOCK_TILES * TILE_RESULTS / OUT_VECTOR;
#pragma unroll 4
  for (int row = threadIdx.x / VECTORS; row < rows; row += THREADS / VECTORS) {
    write_results<OUT_VECTOR>(out + size_t(first_row + row) * out_stride, first_tile,
                              threadIdx.x % VECTORS * OUT_VECTOR, GAINS ? row_gains[row] : 1, bias,
                              [&](int output) { return load<OUT_VECTOR>(&shared.sums[row][output]); });
  }
}
