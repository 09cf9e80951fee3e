// One head of a query, key or value, spread over a warp.
//
// Queries and keys keep each pair that RoPE turns side by side, in the cache too. Their products do not depend on
// the order, and a lane can then turn a pair and store it as one word.
//
// Compiled with HEADS, KV_HEADS, HEAD_SIZE, PADDED_SIZE, ROTATED_PAIRS, ROTATIONS_BY_ROW and QUERY_SCALES.
#pragma once
#include "numbers.cuh"

constexpr int WIDTH = PADDED_SIZE;  // zeros pad a head to whole matrix operands
constexpr int PAIRS = HEAD_SIZE / 2;
constexpr int LANE_PAIRS = ceil_div(WIDTH / 2, LANES);
constexpr int GROUP_HEADS = HEADS / KV_HEADS;

inline int pair_index(int i) { return i * LANES + lane(); }

// The cosines and sines of one position, and the factor of its queries.
struct Rotation {
  Vector<float, 2> at[LANE_PAIRS];
  float query_scale;

  void read(const float* rotations, const float* query_scales, int row, int position) {
    rotations += size_t(ROTATIONS_BY_ROW ? row : position) * 2 * ROTATED_PAIRS;
    UNROLLED for (int i = 0; i < ceil_div(ROTATED_PAIRS, LANES); i++) {
      const bool turns = (i + 1) * LANES <= ROTATED_PAIRS || pair_index(i) < ROTATED_PAIRS;
      at[i] = turns ? load<2>(rotations + 2 * pair_index(i)) : Vector<float, 2>{{1, 0}};
    }
    query_scale = QUERY_SCALES ? query_scales[position] : 1;
  }
};

struct Head {
  float pairs[LANE_PAIRS][2];

  // Where the model has the number that is `side` of a pair.
  static int column(int i, int side, bool is_value) {
    return is_value ? 2 * pair_index(i) + side : pair_index(i) + side * PAIRS;
  }

  void read(const bf16* source, bool is_value) {
    UNROLLED for (int i = 0; i < LANE_PAIRS; i++) {
      UNROLLED for (int side = 0; side < 2; side++) {
        pairs[i][side] = pair_index(i) < PAIRS ? float(source[column(i, side, is_value)]) : 0;
      }
    }
  }

  void normalize(const float* weights, float epsilon, bool is_value) {
    float squares = 0;
    UNROLLED for (int i = 0; i < LANE_PAIRS; i++) squares += pairs[i][0] * pairs[i][0] + pairs[i][1] * pairs[i][1];
    const float inverse_rms = rsqrtf(across_lanes<Sum>(squares) / HEAD_SIZE + epsilon);
    UNROLLED for (int i = 0; i < LANE_PAIRS; i++) {
      if (pair_index(i) >= PAIRS) break;
      UNROLLED for (int side = 0; side < 2; side++) pairs[i][side] *= inverse_rms * weights[column(i, side, is_value)];
    }
  }

  void rotate(const Rotation& rotation) {
    UNROLLED for (int i = 0; i < ceil_div(ROTATED_PAIRS, LANES); i++) {
      const float low = pairs[i][0], high = pairs[i][1], cos = rotation.at[i].at[0], sin = rotation.at[i].at[1];
      pairs[i][0] = low * cos - high * sin;
      pairs[i][1] = high * cos + low * sin;
    }
  }

  template <typename T>
  void write(T* target, float scale = 1) const {
    UNROLLED for (int i = 0; i < LANE_PAIRS; i++) {
      if (pair_index(i) < WIDTH / 2) store<2>(target + 2 * pair_index(i), {pairs[i][0] * scale, pairs[i][1] * scale});
    }
  }
};
