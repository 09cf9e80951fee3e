// The matrix product of a decode step, whose time is that of reading the weights.
//
// Weights are the A operand and rows the B operand, so eight rows cost the same instructions as one. The rows of tiles
// are shared evenly among the blocks, and a block's warps take turns along K. So a warp loads each part of the input
// once, streams its own tiles through its own ring buffer, and meets the others only to add up at the end.
//
// Compiled with ROWS (1, 8 or 16), an even number of WARPS, RESIDENT (the blocks that share a multiprocessor) and
// PARTS: a Part for each of the matrices that read the input, whose outputs lie side by side.
#pragma once
#include "epilogue.cuh"
#include "tile_product.cuh"

constexpr int THREADS = WARPS * LANES;
constexpr int EARLY_LINES = 64 / WARPS;  // of the next matrix, for each tile that a warp no longer has to fetch
static_assert(WARPS % 2 == 0);

template <typename L, int BLOCK_COUNT, int STAGE_COUNT>
struct Part : L {
  static constexpr int BLOCKS = BLOCK_COUNT, STAGES = STAGE_COUNT;  // a stage is a tile in a ring buffer
  static constexpr int BLOCK_TILES = ceil_div(L::N_TILES, BLOCKS);
};

template <typename... Parts>
struct PartList {
  static constexpr int BLOCKS = (Parts::BLOCKS + ...);
  Matrix matrices[sizeof...(Parts)];

  // Calls function(part, its matrix, the block's number in it, its first output) for the part that has `block`.
  template <typename Function>
  void visit(int block, Function function) const {
    visit_from<0, Parts...>(block, 0, function);
  }

 private:
  template <int INDEX, typename First, typename... Rest, typename Function>
  void visit_from(int block, int first_output, Function function) const {
    if constexpr (sizeof...(Rest) > 0) {
      if (block >= First::BLOCKS) {
        return visit_from<INDEX + 1, Rest...>(block - First::BLOCKS, first_output + First::OUTPUTS, function);
      }
    }
    function(First{}, matrices[INDEX], block, first_output);
  }
};

using Matrices = PartList<PARTS>;
using Line = char[128];  // of the L2 cache

// A block's share of the matrix that the next launch will read.
struct NextMatrix {
  const Line* lines;
  int count;

  NextMatrix(const Line* all, int all_count, int block)
      : lines(all + size_t(all_count / Matrices::BLOCKS) * block), count(all_count / Matrices::BLOCKS) {}
};

template <typename P>
union WarpMemory {
  typename P::Tile ring[P::STAGES];
  float sums[ROWS][P::BLOCK_TILES * TILE_OUTPUTS + 4];  // padded to spread the rows over the banks
};

template <typename P>
class Gemv {
  using Codes = typename P::Codes;
  using Scales = typename P::Scales;
  using Tile = typename P::Tile;
  using Product = TileProduct<P>;
  static constexpr int BLOCK_TILES = P::BLOCK_TILES, STAGES = P::STAGES;

 public:
  // A single row leaves seven columns of B free. Giving each slice its own puts a group's sum in the lane that decodes
  // its scale, and no lane needs another's.
  static constexpr bool DIAGONAL = ROWS == 1 && Scales::SPLIT;

  int k_tile = warp();

  // Fills the ring buffer, which can be done before `await_inputs`.
  Gemv(WarpMemory<P> (&memory)[WARPS], const Matrix& matrix, int block, NextMatrix next)
      : memory(memory),
        row_factors(matrix.row_factors),
        first_tile(block * P::N_TILES / P::BLOCKS),
        tiles((block + 1) * P::N_TILES / P::BLOCKS - first_tile),
        source(P::lane_start(matrix, first_tile) + P::offset(k_tile)),
        next(next) {
    if constexpr (Codes::CODEBOOK_BYTES > 0) P::fetch_codebook(matrix), commit_copies();
    UNROLLED for (int i = 0; i < STAGES; i++) fetch(memory[warp()].ring[i], i);
  }

  void await_codebook() const {
    if constexpr (Codes::CODEBOOK_BYTES > 0) await_copies<STAGES>(), __syncthreads();
  }

  // Multiplies by the input at `k_tile`, and moves on to this warp's next.
  void multiply(const Operands& x) {
    const Product product(x);
    for_each_tile([&](Sums& total, const Fragment<P>& fragment) { product.add_tile(total, fragment); });
  }

  // The same when DIAGONAL, for the two words that lane 4g + t has of slice g.
  void multiply_diagonal(u32 first_word, u32 second_word) {
    Operands x;
    UNROLLED for (int i = 0; i < 2 * SLICES; i++) {
      x[0][i / 4][i % 4] = i / 2 != lane() / 4 ? 0 : i % 2 ? second_word : first_word;
    }
    Sums start = {};
    u32 a[4];
    Product::negated_bias(a);
    if (Codes::bias(0)) mma(start[0], a, first_word, second_word);
    for_each_tile([&](Sums& total, const Fragment<P>& fragment) {
      Sums sums;
      Product::sum_slices(sums, start, fragment, 0, SLICES, x);
      UNROLLED for (int i = 0; i < 4; i++) {
        const Factors factors = fragment.scales.own(i % Scales::OWN_GROUPS, i / 2);
        total[0][i / 2 * 2] += sums[0][i] * factors.scale;
        if (Scales::OFFSETS) total[0][i / 2 * 2] += Product::over_bias(start[0][i % 2]) * factors.offset;
      }
    });
  }

  // Adds up the warps' sums and writes the first `rows` rows. inverse_rms_of(row) follows a barrier.
  template <typename InverseRms>
  void finish(OUT_TYPE* out, int out_stride, int rows, InverseRms inverse_rms_of) {
    auto& own_sums = memory[warp()].sums;
    UNROLLED for (int tile = 0; tile < BLOCK_TILES; tile++) {
      const int t = lane() % 4, output = tile * TILE_OUTPUTS + lane() / 4;
      if constexpr (DIAGONAL) {
        const float(&quarter)[4] = totals[tile][0];
        float sum = (t % 2 ? quarter[2] : quarter[0]) + __shfl_xor_sync(ALL_LANES, t % 2 ? quarter[0] : quarter[2], 1);
        sum += __shfl_xor_sync(ALL_LANES, sum, 2);
        if (t < 2) own_sums[0][output + 8 * t] = sum;
      } else {
        UNROLLED for (int i = 0; i < 4 * ROW_TILES; i++) {
          const int row = i / 4 * 8 + 2 * t + i % 2;
          if (i % 2 < ROWS && row < ROWS) own_sums[row][output + i % 4 / 2 * 8] = totals[tile][i / 4][i % 4];
        }
      }
    }
    __syncthreads();
    constexpr int RESULTS = BLOCK_TILES * TILE_RESULTS;
    for (int i = threadIdx.x; i < rows * RESULTS; i += THREADS) {
      const int row = i / RESULTS;
      if (i % RESULTS >= tiles * TILE_RESULTS) continue;
      const auto sums_at = [&](int output) {
        Vector<float, 1> sum = {};
        UNROLLED for (int other = 0; other < WARPS; other++) sum.at[0] += memory[other].sums[row][output];
        return sum;
      };
      write_results<P, 1>(out + size_t(row) * out_stride, first_tile, i % RESULTS, inverse_rms_of(row), row_factors,
                          sums_at);
    }
  }

 private:
  template <typename Function>
  void for_each_tile(Function add_tile) {
    UNROLLED for (int tile = 0; tile < BLOCK_TILES; tile++) {
      await_copies<STAGES - 1>();
      __syncwarp();
      Fragment<P> fragment;
      auto& oldest = *reinterpret_cast<Tile*>(reinterpret_cast<char*>(memory[warp()].ring) + slot);
      fragment.read(oldest, warp(), lane());  // of the same parity as k_tile, and constant
      __syncwarp();
      fetch(oldest, tile + STAGES);
      slot = slot == (STAGES - 1) * sizeof(Tile) ? 0 : slot + sizeof(Tile);
      if (!has_k_tile(tile + STAGES)) prefetch_next_matrix();
      // The branch also stops the compiler from putting off products until it runs out of registers.
      if (tile < tiles) add_tile(totals[tile], fragment);
    }
    k_tile += WARPS;
  }

  // `ahead` counts this warp's tiles from the first at `k_tile`.
  bool has_k_tile(int ahead) const { return k_tile < P::K_TILES - ahead / BLOCK_TILES * WARPS; }
  bool has_n_tile(int ahead) const {
    return ahead % BLOCK_TILES < P::N_TILES / P::BLOCKS || ahead % BLOCK_TILES < tiles;
  }

  // Commits even when there is nothing left to fetch, so that the count of pending commits never changes.
  void fetch(Tile& target, int ahead) {
    P::template fetch<true>(target, source, has_k_tile(ahead) && has_n_tile(ahead));
    commit_copies();
    source += (ahead + 1) % BLOCK_TILES ? P::STRIDE : int(P::offset(WARPS)) - (BLOCK_TILES - 1) * P::STRIDE;
    hide_value(source);  // or every tile's address would be given registers of its own
  }

  // While the ring buffers drain and the next kernel starts, the memory bus would otherwise be idle.
  void prefetch_next_matrix() {
    if (lane() < EARLY_LINES && next_line < next.count) prefetch_line(next.lines + next_line);
    next_line += WARPS * EARLY_LINES;
  }

  WarpMemory<P> (&memory)[WARPS];
  const float* const row_factors;
  const int first_tile, tiles;
  const char* source;  // in the next tile to fetch
  const NextMatrix next;
  int next_line = warp() * EARLY_LINES + lane();
  u32 slot = 0;  // of the oldest tile, in bytes
  Sums totals[BLOCK_TILES] = {};
};
