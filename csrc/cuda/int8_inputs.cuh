// The input of gemm_int8.cuh: signed bytes, with a scale for each block of 64 columns.
#pragma once
#include "tile.cuh"

// An integer under 2^22 that is added to the bits of this number is added to its value, and needs no conversion.
constexpr float RAISED = 0x1.8p23f;

struct alignas(16) Int8Scales {
  float of_block[2];
  float lowered;  // takes RAISED off the two scaled sums
  float padding;
};

// 128 columns of one row. A slice's column 8c + 2t + e is its byte 4t + 2c + e, where a lane has the weight for it.
// The size puts consecutive rows in other banks.
struct Int8Inputs {
  uint4 slices[SLICES];
  Int8Scales scales;
};

// The whole block calls this, and a thread takes a slice at a time. The row's tiles lie `stride` apart.
template <int K_TILES>
inline void round_row(const Operand* row, Int8Inputs* out, int stride) {
  for (int first = warp() * LANES; first < K_TILES * SLICES; first += WARPS * LANES) {
    const int slice = first + lane();
    const auto values = load<16>(row + 16 * min(slice, K_TILES * SLICES - 1));
    float largest = 1e-30f;
    UNROLLED for (int i = 0; i < 16; i++) largest = max(largest, fabsf(values.at[i]));
    const float scale = across_lanes<Max, 4>(largest) * (1.f / 127), inverse = fast_inverse(scale);
    const float other_scale = __shfl_xor_sync(ALL_LANES, scale, 4);
    const auto two_bytes = [&](int column) {
      const auto code = [&](int i) { return __float_as_uint(values.at[i] * inverse + RAISED); };
      return permute_bytes(code(column), code(column + 1), 0x40);
    };
    const auto word = [&](int t) { return permute_bytes(two_bytes(2 * t), two_bytes(8 + 2 * t), 0x5410); };
    if (slice >= K_TILES * SLICES) break;
    Int8Inputs& tile = out[slice / SLICES * stride];
    tile.slices[slice % SLICES] = {word(0), word(1), word(2), word(3)};
    if (slice % SLICES == 0) tile.scales = {{scale, other_scale}, -RAISED * (scale + other_scale), 0};
  }
}
