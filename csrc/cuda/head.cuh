// One head of a query, key or value, spread over a warp.
//
// Queries and keys keep each pair that RoPE turns side by side, in the cache too. Their products do not depend on
// the order, and a lane can then turn a pair and store it as one word.
//
// Compiled with HEADS, KV_HEADS and HEAD_SIZE.
#pragma once
#include "numbers.cuh"

constexpr int WIDTH = ceil_div(HEAD_SIZE, 32) * 32;  // zeros pad a head to whole matrix operands
constexpr int PAIRS = HEAD_SIZE / 2;
constexpr int LANE_PAIRS = ceil_div(WIDTH / 2, LANES);
constexpr int GROUP_HEADS = HEADS / KV_HEADS;

inline int pair_index(int i) { return i * LANES + lane(); }

// The cosines and sines of one position.
struct Rotation {
  Vector<float, 2> at[LANE_PAIRS];

  void read(const float* rotations, int position) {
    UNROLLED for (int i = 0; i < LANE_PAIRS; i++) {
      at[i] = load<2>(rotations + size_t(position) * HEAD_SIZE + 2 * min(pair_index(i), PAIRS - 1));
    }
  }
};

struct Head {
  float pairs[LANE_PAIRS][2];

  // `index` counts the query heads, then the key heads, then the value heads of a row of qkv.
  void read(const bf16* row, int index) {
    const bool is_value = index >= HEADS + KV_HEADS;
    UNROLLED for (int i = 0; i < LANE_PAIRS; i++) {
      const bf16* first = row + index * HEAD_SIZE + pair_index(i) * (is_value ? 2 : 1);
      pairs[i][0] = pair_index(i) < PAIRS ? float(first[0]) : 0;
      pairs[i][1] = pair_index(i) < PAIRS ? float(first[is_value ? 1 : PAIRS]) : 0;
    }
  }

  void normalize(const float* weights, float epsilon) {
    float squares = 0;
    UNROLLED for (int i = 0; i < LANE_PAIRS; i++) squares += pairs[i][0] * pairs[i][0] + pairs[i][1] * pairs[i][1];
    const float inverse_rms = rsqrtf(across_lanes<Sum>(squares) / HEAD_SIZE + epsilon);
    UNROLLED for (int i = 0; i < LANE_PAIRS; i++) {
      if (pair_index(i) >= PAIRS) break;
      pairs[i][0] *= inverse_rms * weights[pair_index(i)];
      pairs[i][1] *= inverse_rms * weights[pair_index(i) + PAIRS];
    }
  }

  void rotate(const Rotation& rotation) {
    UNROLLED for (int i = 0; i < LANE_PAIRS; i++) {
      const float low = pairs[i][0], high = pairs[i][1], cos = rotation.at[i].at[0], sin = rotation.at[i].at[1];
      pairs[i][0] = low * cos - high * sin;
      pairs[i][1] = high * cos + low * sin;
    }
  }

  void write(bf16* target) const {
    UNROLLED for (int i = 0; i < LANE_PAIRS; i++) {
      if (pair_index(i) < WIDTH / 2) store(target + 2 * pair_index(i), pairs[i]);
    }
  }
};
