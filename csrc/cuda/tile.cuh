// How a matrix lies in memory: [N_TILES][K_TILES] tiles of 16 outputs by 128 columns, each of scales and then codes.
//
// A tile is already in the order in which tensor cores take their A operand, so a lane reads its fragment 16 bytes at
// a time and no weight ever moves between lanes. A gated tile has 8 gate rows, then their up rows.
//
// Super-scales lie between the two tiles that share them, so either tile is copied with them in one piece. A row's last
// tile may be cut short: what is then read in place of its last codes is multiplied by zeros.
#pragma once
#include "codes.cuh"
#include "scales.cuh"

constexpr int TILE_OUTPUTS = 16;
constexpr int TILE_COLUMNS = 128;
constexpr int SLICES = TILE_COLUMNS / 16;  // the columns of one mma

// In a stack, a matrix of another layout has no tiles, and is left to another launch.
struct Matrix {
  const char* tiles;
  const float* row_factors;       // for each packed row: any scale, and then any bias
  const unsigned short* columns;  // for each input, the column that multiplies it, if the layout is ORDERED
  const char* codebook;
};

inline Matrix chosen_matrix(const Matrix* stack, int choice) { return choice < 0 ? Matrix{} : stack[choice]; }

template <typename CodeFormat, typename ScaleFormat, int N, int K, int ROW_BYTES, int OUTPUT_COUNT, bool HAS_ROW_SCALES,
          bool HAS_BIAS, bool IS_ORDERED>
struct Layout {
  using Codes = CodeFormat;
  using Scales = ScaleFormat;
  static constexpr int N_TILES = N, K_TILES = K, COLUMNS = K * TILE_COLUMNS;
  static constexpr int STRIDE = ROW_BYTES;      // from a row of tiles to the next
  static constexpr int OUTPUTS = OUTPUT_COUNT;  // half of the rows, if gated
  static constexpr bool ROW_SCALES = HAS_ROW_SCALES, BIAS = HAS_BIAS, ORDERED = IS_ORDERED;
  static constexpr int TILE_BYTES = Scales::BYTES + Codes::BYTES;
  static constexpr int TILE_VECTORS = (TILE_BYTES + Scales::SUPER_BYTES) / sizeof(uint4);
  using Tile = uint4[TILE_VECTORS];

  static constexpr u32 offset(u32 k_tile) { return k_tile * TILE_BYTES + k_tile / 2 * Scales::SUPER_BYTES; }

  // Where this lane's copies of a row of tiles begin. Those of other tiles are a constant away, which costs nothing.
  static const char* lane_start(const Matrix& matrix, int n_tile) {
    return matrix.tiles + size_t(n_tile) * STRIDE + lane() * sizeof(uint4);
  }

  // A warp starts to copy a tile into shared memory, if it exists.
  template <bool READ_ONCE>
  static void fetch(Tile& target, const char* source, bool exists) {
    uint4* to = target + lane();
    const uint4* from = reinterpret_cast<const uint4*>(source);
    const u32 whole = max(shared_address(to), u32(lane()));  // always the address, but no longer a sum; see `stream_if`
    UNROLLED for (int i = 0; i < TILE_VECTORS; i += LANES) {
      const bool active = exists && (i + LANES <= TILE_VECTORS || lane() < TILE_VECTORS - i);
      READ_ONCE ? stream_if(whole + i * sizeof(uint4), from + i, active) : copy_if(to + i, from + i, active);
    }
  }

  // A block keeps any codebook at the end of its shared memory.
  static char* codebook() { return &shared_memory<char>() + SHARED_BYTES - Codes::CODEBOOK_BYTES; }

  static void fetch_codebook(const Matrix& matrix) {
    for (int i = threadIdx.x * sizeof(uint4); i < Codes::CODEBOOK_BYTES; i += WARPS * LANES * sizeof(uint4)) {
      copy_if(codebook() + i, matrix.codebook + i, true);
    }
  }
};

// Two operands of a value that bfloat16 holds exactly, and that is not zero.
inline u32 constant_operands(float value) {
  const u32 bits = constant_pair(value);
  return SM_75 ? bits & 0x80008000 | ((bits & 0x7fff7fff) - 0x38003800) * 8 : bits;
}

// One lane's part of a tile, in registers.
template <typename L>
struct Fragment {
  using Codes = typename L::Codes;
  using Scales = typename L::Scales;
  static constexpr int PLANES = SM_75 ? 1 : Codes::PLANES;
  Codes codes;
  Scales scales;

  void read(const void* tile, u32 k_tile, int lane) {
    const char* const start = static_cast<const char*>(tile);
    const char* const own = start + k_tile % 2 * Scales::SUPER_BYTES;
    scales.read(own, k_tile % 2 ? start : start + L::TILE_BYTES, lane);
    codes.read(own + Scales::BYTES, lane);
  }

  // The planes of `Codes::operands`, as operands of `mma`.
  void operands(u32 (&a)[PLANES][4], int slice) const {
#if SM_75
    u32 planes[Codes::PLANES][4];
    codes.operands(planes, slice, L::codebook());
    UNROLLED for (int i = 0; i < 4; i++) {
      const u32 bits = planes[0][i];
      if (Codes::PLANES == 2) {  // a whole byte fits the mantissa of -1024.0
        a[0][i] = halves_fma(bits + 0x21002100, constant_operands(1), constant_operands(1024 - 128));
      } else {  // a positive number needs only a new exponent
        a[0][i] = Codes::bias(0) ? (bits - 0x38003800) * 8 : halves_of(low_of(bits), high_of(bits));
      }
    }
#else
    codes.operands(a, slice, L::codebook());
#endif
  }

  // The true values of slices 2 * pair and the next, rounded to operands.
  void dequantize(u32 (&a)[2][4], int pair) const {
    constexpr int MIDDLE = Scales::OFFSETS ? Codes::MIDDLE : 0;  // centred levels magnify a scale's rounding least
    u32 factors[2];
    UNROLLED for (int i = 0; i < 2; i++) {
      u32 planes[PLANES][4];
      operands(planes, 2 * pair + i);
      UNROLLED for (int r = 0; r < 2 && i % Scales::GROUP_SLICES == 0; r++) {
        factors[r] = scales.of_group((2 * pair + i) / Scales::GROUP_SLICES, r, [](Factors its) {
          return Operand::pair(its.scale, MIDDLE ? its.offset + MIDDLE * its.scale : its.offset);
        });
      }
      UNROLLED for (int j = 0; j < 4; j++) {
        u32 levels = planes[0][j];  // each sum is a small integer, so nothing is rounded yet
        const u32 one = constant_operands(1);
        if (Codes::bias(0)) levels = Operand::fma(levels, one, constant_operands(-Codes::bias(j % 2) - MIDDLE));
        if constexpr (PLANES == 2) levels = Operand::fma(levels, one, planes[1][j]);
        const u32 offset = Scales::OFFSETS ? repeat_half(factors[j % 2], 1) : 0;
        a[i][j] = Scales::PRESENT ? Operand::fma(levels, repeat_half(factors[j % 2], 0), offset) : levels;
      }
    }
  }
};
