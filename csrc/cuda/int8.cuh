// Products in signed bytes, which an RTX card does four times as fast as those of 16 bits with float32 sums.
//
// Inputs have a scale for each 32 columns, as on the CPU. Weights are rounded again, to a scale for each row of a tile,
// so that a sum meets five multiplications in 128 columns whatever the format's groups are.
#pragma once
#include "tile.cuh"

constexpr int INT8_BLOCKS = TILE_COLUMNS / 32;

// An integer under 2^22 that is added to the bits of this number is added to its value, and needs no conversion.
constexpr float RAISED = 0x1.8p23f;

// 128 columns of one row. A slice's column 8c + 2t + e is its byte 4t + 2c + e, where a lane has the weight for it.
// The size puts consecutive rows in other banks.
struct Int8Inputs {
  uint4 slices[SLICES];
  Vector<float, INT8_BLOCKS> scales;
};

// The whole block calls this, and a thread takes a slice at a time.
template <int K_TILES>
inline void round_row(const Operand* row, Int8Inputs* out) {
  for (int first = warp() * LANES; first < K_TILES * SLICES; first += WARPS * LANES) {
    const int slice = first + lane();
    const auto values = load<16>(row + 16 * min(slice, K_TILES * SLICES - 1));
    float largest = 0;
    UNROLLED for (int i = 0; i < 16; i++) largest = max(largest, fabsf(values.at[i]));
    largest = across_lanes<Max, 2>(largest);
    const float inverse = largest > 1e-30f ? 127 / largest : 0;
    const auto two_bytes = [&](int column) {
      const auto code = [&](int i) { return __float_as_uint(values.at[i] * inverse + RAISED); };
      return permute_bytes(code(column), code(column + 1), 0x40);
    };
    const auto word = [&](int t) { return permute_bytes(two_bytes(2 * t), two_bytes(8 + 2 * t), 0x5410); };
    if (slice >= K_TILES * SLICES) break;
    out[slice / SLICES].slices[slice % SLICES] = {word(0), word(1), word(2), word(3)};
    if (slice % 2 == 0) out[slice / SLICES].scales.at[slice % SLICES / 2] = largest * (1.f / 127);
  }
}

// One lane's part of a tile, for a format whose levels lie from LOWEST to HIGHEST and have a bias.
template <typename L, int LOWEST, int HIGHEST>
struct Int8Weights {
  using Codes = typename L::Codes;
  using Scales = typename L::Scales;
  u32 blocks[INT8_BLOCKS][4];
  float scales[2];  // of rows g and g + 8

  // The bits of a biased level rise evenly with it. So one integer product takes a word's two levels to two weights in
  // 256ths of the new scale, whose upper bytes are what is wanted. The lower one's borrow is too small to matter.
  void round(const Fragment<L>& fragment) {
    UNROLLED for (int r = 0; r < 2; r++) {
      const float largest = largest_weight(fragment.scales, r);
      const float inverse = largest > 1e-30f ? __fdividef(127 * 256, largest) : 0;
      const u32 zero = constant_pair(Codes::bias(r));
      const int step = int(constant_pair(Codes::bias(r) + 1) & 0xffff) - int(zero & 0xffff);
      scales[r] = largest * (1.f / 127);
      u32 times, plus;
      UNROLLED for (int slice = 0; slice < SLICES; slice++) {
        if (slice % Scales::GROUP_SLICES == 0) {
          const auto of_group = [&](auto f) { return fragment.scales.of_group(slice / Scales::GROUP_SLICES, r, f); };
          const auto its_times = [=](Factors its) { return __float2int_rn(its.scale * (inverse * (1.f / step))); };
          const auto its_plus = [=](Factors its) {
            return (128 + __float2int_rn(its.offset * inverse)) * BOTH_HALVES - its_times(its) * zero;
          };
          times = of_group(its_times);
          plus = Scales::OFFSETS ? of_group(its_plus) : 128 * BOTH_HALVES - times * zero;
        }
        u32 planes[Codes::PLANES][4];
        fragment.codes.operands(planes, slice, L::codebook());
        blocks[slice / 2][slice % 2 * 2 + r] =
            permute_bytes(planes[0][r] * times + plus, planes[0][2 + r] * times + plus, 0x7531);
      }
    }
  }

 private:
  static float largest_weight(const Scales& scales, int r) {
    float largest = 0;
    UNROLLED for (int group = 0; group < Scales::OWN_GROUPS; group++) {
      const Factors its = scales.own(group, r);
      largest = max(largest, max(fabsf(LOWEST * its.scale + its.offset), fabsf(HIGHEST * its.scale + its.offset)));
    }
    return Scales::SPLIT ? across_lanes<Max, 4>(largest) : largest;
  }
};

// Adds the products of TILES tiles and eight rows to sums[tile][eight].
template <typename Weights, int TILES, int EIGHTS>
inline void multiply_eight(float (&sums)[TILES][EIGHTS][4], const Weights (&weights)[TILES], const Int8Inputs* rows,
                           int eight) {
  rows += 8 * eight;
  u32 x[2][4];
  Vector<float, INT8_BLOCKS> scales[2];
  float lowered[2];
  UNROLLED for (int i = 0; i < 2; i++) {
    load_matrices(x[i], &rows[lane() % 8].slices[4 * i + lane() / 8]);
    scales[i] = rows[lane() % 4 * 2 + i].scales;
    lowered[i] = __fmul_rn(-RAISED, scales[i].at[0] + scales[i].at[1] + scales[i].at[2] + scales[i].at[3]);
  }
  UNROLLED for (int tile = 0; tile < TILES; tile++) {
    float scaled[4] = {lowered[0], lowered[1], lowered[0], lowered[1]};
    UNROLLED for (int block = 0; block < INT8_BLOCKS; block++) {
      const int start = __float_as_int(RAISED);
      int products[4] = {start, start, start, start};
      mma_bytes(products, weights[tile].blocks[block], x[block / 2][block % 2 * 2], x[block / 2][block % 2 * 2 + 1]);
      UNROLLED for (int i = 0; i < 4; i++) scaled[i] += __int_as_float(products[i]) * scales[i % 2].at[block];
    }
    UNROLLED for (int i = 0; i < 4; i++) sums[tile][eight][i] += scaled[i] * weights[tile].scales[i / 2];
  }
}
