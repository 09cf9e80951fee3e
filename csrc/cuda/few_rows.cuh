// The matrix product of a decode step, whose time is that of reading the weights.
//
// Weights are the A operand and rows the B operand, so eight rows cost the same instructions as one. The tiles are
// shared evenly among the blocks, and a block's warps take turns at the steps. So a warp loads each part of the input
// once, streams its own records through its own ring, and meets the others only to add up at the end.
//
// Compiled with ROWS (1, 8 or 16), BLOCKS, WARPS and STAGES (the records in a ring).
#pragma once
#include "output.cuh"

constexpr int FEWEST_TILES = TILES / BLOCKS, BLOCK_TILES = ceil_div(TILES, BLOCKS);
constexpr int ROW_TILES = ceil_div(ROWS, 8);
constexpr int THREADS = WARPS * LANES;
constexpr int EARLY_LINES = 64 / WARPS;  // of the next matrix, for each record that a warp no longer has to fetch

// One step of the input as B operands: [8 rows][two slices][two words of each].
using Operands = u32[ROW_TILES][SLICES / 2][4];

using Line = char[128];  // of the L2 cache

union WarpMemory {
  Record ring[STAGES];
  float sums[ROWS][BLOCK_TILES * TILE_OUTPUTS + 4];  // padded to spread the rows over the banks
};

class FewRows {
 public:
  int step = warp();

  // Fills the ring, which can be done before `await_inputs`.
  FewRows(WarpMemory (&memory)[WARPS], const Record* matrix, int block, const Line* next_matrix, int next_matrix_lines)
      : memory(memory),
        first_tile(block * TILES / BLOCKS),
        tiles((block + 1) * TILES / BLOCKS - first_tile),
        source(lane_start(matrix + size_t(first_tile) * STEPS + step)),
        next_lines(next_matrix + size_t(next_matrix_lines / BLOCKS) * block),
        next_count(next_matrix_lines / BLOCKS) {
    UNROLLED for (int i = 0; i < STAGES; i++) fetch(memory[warp()].ring[i], i);
  }

  // Multiplies by the input of `step`, and moves on to this warp's next.
  void multiply(const Operands& x) {
    // Codes are multiplied as they are, and their excess is taken off by starting each group's sum below zero.
    float starts[GROUPS][ROW_TILES][4] = {};
    if constexpr (QUANTIZED) {
      const u32 pair = pair_of(-EXCESS, -EXCESS), excess[4] = {pair, pair, pair, pair};
      UNROLLED for (int slice = 0; slice < SLICES; slice++) add_slice(starts[slice / GROUP_SLICES], excess, x, slice);
    }
    UNROLLED for (int tile = 0; tile < BLOCK_TILES; tile++) {
      await_copies<STAGES - 1>();
      __syncwarp();
      Share share;
      Record& oldest = memory[warp()].ring[slot];
      share.read(oldest);
      __syncwarp();
      fetch(oldest, tile + STAGES);
      slot = (slot + 1) % STAGES;
      if (!has_step(tile + STAGES)) prefetch_next_matrix();
      // The branch also stops the compiler from putting off products until it runs out of registers.
      if (tile >= tiles) continue;
      UNROLLED for (int group = 0; group < GROUPS; group++) add_group(totals[tile], share, group, starts[group], x);
    }
    step += WARPS, source += WARPS * RECORD_VECTORS;
  }

  // Adds up the warps' sums and writes the first `rows` rows, each at out_of(row). gain_of(row) follows a barrier.
  template <typename Out, typename Gain>
  void finish(Out out_of, int rows, const float* bias, Gain gain_of) {
    UNROLLED for (int tile = 0; tile < BLOCK_TILES; tile++) {
      UNROLLED for (int i = 0; i < 4 * ROW_TILES; i++) {
        const int row = i / 4 * 8 + lane() % 4 * 2 + i % 2, output = tile * TILE_OUTPUTS + lane() / 4 + i % 4 / 2 * 8;
        if (i % 2 < ROWS && row < ROWS) memory[warp()].sums[row][output] = totals[tile][i / 4][i % 4];
      }
    }
    __syncthreads();
    constexpr int RESULTS = BLOCK_TILES * TILE_RESULTS;
    for (int i = threadIdx.x; i < rows * RESULTS; i += THREADS) {
      const int row = i / RESULTS;
      if (i % RESULTS >= tiles * TILE_RESULTS) continue;
      write_results<1>(out_of(row), first_tile, i % RESULTS, gain_of(row), bias, [&](int output) {
        Vector<float, 1> sum = {};
        UNROLLED for (int other = 0; other < WARPS; other++) sum.at[0] += memory[other].sums[row][output];
        return sum;
      });
    }
  }

 private:
  using Sums = float[ROW_TILES][4];

  // `ahead` counts this warp's records from the first of its step.
  bool has_step(int ahead) const { return step < STEPS - ahead / BLOCK_TILES * WARPS; }
  bool has_tile(int ahead) const { return ahead % BLOCK_TILES < FEWEST_TILES || ahead % BLOCK_TILES < tiles; }
  static int distance(int ahead) { return ahead % BLOCK_TILES * STEPS + ahead / BLOCK_TILES * WARPS; }

  // Commits even when there is nothing left to fetch, so that the count of pending commits never changes.
  void fetch(Record& target, int ahead) const {
    fetch_record<true>(target, source + distance(ahead) * RECORD_VECTORS, has_step(ahead) && has_tile(ahead));
    commit_copies();
  }

  // While the rings drain and the next kernel starts, the memory bus would otherwise be idle.
  void prefetch_next_matrix() {
    if (lane() < EARLY_LINES && next_line < next_count) prefetch_line(next_lines + next_line);
    next_line += WARPS * EARLY_LINES;
  }

  static void add_slice(Sums& sums, const u32 (&a)[4], const Operands& x, int slice) {
    UNROLLED for (int i = 0; i < ROW_TILES; i++) {
      mma(sums[i], a, x[i][slice / 2][slice % 2 * 2], x[i][slice / 2][slice % 2 * 2 + 1]);
    }
  }

  // Scales and offsets apply to a group's sum, in float32, so the weights are never rounded.
  static void add_group(Sums& totals, const Share& share, int group, const Sums& start, const Operands& x) {
    Sums sums;
    UNROLLED for (int i = 0; i < 4 * ROW_TILES; i++) sums[i / 4][i % 4] = start[i / 4][i % 4];
    UNROLLED for (int slice = group * GROUP_SLICES; slice < (group + 1) * GROUP_SLICES; slice++) {
      UNROLLED for (int plane = 0; plane < (BITS == 8 ? 2 : 1); plane++) {
        u32 a[4];
        share.operand(a, slice, plane);
        add_slice(sums, a, x, slice);
      }
    }
    UNROLLED for (int i = 0; i < 4 * ROW_TILES; i++) {
      float& total = totals[i / 4][i % 4];
      total += sums[i / 4][i % 4] * (QUANTIZED ? share.scale(group, i % 4 / 2) : 1);
      if (OFFSETS) total += start[i / 4][i % 2] * (-1 / EXCESS) * share.offset(group, i % 4 / 2);
    }
  }

  WarpMemory (&memory)[WARPS];
  const int first_tile, tiles;
  const uint4* source;     // in the first record of `step`
  const Line* next_lines;  // this block's share of the next matrix
  const int next_count;
  int next_line = warp() * EARLY_LINES + lane();
  u32 slot = 0;
  Sums totals[BLOCK_TILES] = {};
};
