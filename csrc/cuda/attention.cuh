// What the attention kernels share: their arguments, and a softmax that is carried along the keys.
//
// Compiled with QUERY_NORM, KEY_NORM and SOFT_CAP, which say whether the model has each.
#pragma once
#include "kv_cache.cuh"

// `attention.py` passes these fields in this order.
struct Params {
  const bf16* qkv;
  bf16* out;
  Page* pages;
  const int *slots, *positions, *block_table;
  const float *rotations, *query_weights, *key_weights;
  int qkv_stride, out_stride, table_stride, window;
  float query_epsilon, key_epsilon, scale, soft_cap;

  const bf16* qkv_row(int row) const { return qkv + size_t(row) * qkv_stride; }
  bf16* out_head(int row, int head) const { return out + size_t(row) * out_stride + head * HEAD_SIZE; }
  const int* pages_of(int row) const { return block_table + size_t(slots[row]) * table_stride; }
  int window_start(int position) const { return max(0, position + 1 - window); }

  void write_query(Head& head, const Rotation& rotation, bf16* target) const {
    if (QUERY_NORM) head.normalize(query_weights, query_epsilon);
    head.rotate(rotation);
    head.write(target);
  }

  void write_cached(Head& head, const Rotation& rotation, Page& page, int kv_head, int position, int part) const {
    if (part == KEYS) {
      if (KEY_NORM) head.normalize(key_weights, key_epsilon);
      head.rotate(rotation);
    }
    page.at(kv_head, position, part).write(position % TILE_TOKENS, head);
  }
};

// A warp's attention of TILES * 16 queries to ROUND KV tiles at a time. A lane has two queries of each tile,
// lane / 4 and 8 further on, which the arrays below call its halves.
template <int TILES, int ROUND>
struct OnlineSoftmax {
  float sums[TILES][WIDTH / 8][4] = {};  // of weight * value
  float totals[TILES][2] = {};           // of this lane's weights
  float maxima[TILES][2];                 // the highest score so far, in powers of 2; weights are relative to it
  float scores[TILES][2 * ROUND][4];

  OnlineSoftmax() {
    // Finite, so that a query which has seen no key yet takes no infinity from another.
    UNROLLED for (int i = 0; i < 2 * TILES; i++) maxima[i / 2][i % 2] = -1e30f;
  }

  void score(const SharedTile* queries, const KvBuffer* keys, const Params& params) {
    UNROLLED for (int i = 0; i < TILES * ROUND * 8; i++) each_score(i) = 0;
    UNROLLED for (int column = 0; column < WIDTH; column += 16) {
      u32 q[TILES][4], k[4];
      UNROLLED for (int i = 0; i < TILES; i++) {
        load_matrices(q[i], &queries[i].rows[lane() % 16][column + lane() / 16 * 8]);
      }
      UNROLLED for (int kv_tile = 0; kv_tile < ROUND; kv_tile++) {
        load_matrices(k, &keys[kv_tile].tile.rows[lane() / 16 * 8 + lane() % 8][column + lane() / 8 % 2 * 8]);
        UNROLLED for (int i = 0; i < TILES; i++) {
          mma(scores[i][2 * kv_tile], q[i], k[0], k[1]);
          mma(scores[i][2 * kv_tile + 1], q[i], k[2], k[3]);
        }
      }
    }
    if (SOFT_CAP) {
      const float to_caps = params.scale / params.soft_cap;
      UNROLLED for (int i = 0; i < TILES * ROUND * 8; i++) each_score(i) = tanhf(each_score(i) * to_caps);
    }
  }

  // sees(query, key) counts both from the first that this warp has now.
  template <typename Sees>
  void mask(Sees sees) {
    UNROLLED for (int i = 0; i < TILES * ROUND * 8; i++) {
      const int query = i / (ROUND * 8) * 16 + i % 4 / 2 * 8 + lane() / 4;
      const int key = i % (ROUND * 8) / 4 * 8 + lane() % 4 * 2 + i % 2;
      if (!sees(query, key)) each_score(i) = NEGATIVE_INFINITY;
    }
  }

  // Turns scores into weights, and rescales what has been summed if the maximum has risen.
  void exponentiate(const Params& params) {
    const float to_powers = (SOFT_CAP ? params.soft_cap : params.scale) * LOG2_E;
    UNROLLED for (int i = 0; i < 2 * TILES; i++) {
      const int tile = i / 2, half = i % 2;
      float maximum = NEGATIVE_INFINITY;
      UNROLLED for (int j = 0; j < 4 * ROUND; j++) maximum = max(maximum, scores[tile][j / 2][2 * half + j % 2]);
      maximum = max(maxima[tile][half], across_lanes<Max, 4>(maximum) * to_powers);
      const float rescale = fast_exp2(maxima[tile][half] - maximum);
      maxima[tile][half] = maximum;
      totals[tile][half] *= rescale;
      UNROLLED for (int j = 0; j < WIDTH / 4; j++) sums[tile][j / 2][2 * half + j % 2] *= rescale;
      UNROLLED for (int j = 0; j < 4 * ROUND; j++) {
        float& score = scores[tile][j / 2][2 * half + j % 2];
        score = fast_exp2(score * to_powers - maximum);
        totals[tile][half] += score;
      }
    }
  }

  // Two C operands side by side are laid out as one A operand, so the weights never leave their registers.
  void add(const KvBuffer* values) {
    UNROLLED for (int kv_tile = 0; kv_tile < ROUND; kv_tile++) {
      u32 weights[TILES][4], v[4];
      UNROLLED for (int i = 0; i < 4 * TILES; i++) {
        const float* pair = &scores[i / 4][2 * kv_tile + i % 4 / 2][i % 2 * 2];
        weights[i / 4][i % 4] = pair_of(pair[0], pair[1]);
      }
      UNROLLED for (int column = 0; column < WIDTH; column += 16) {
        load_transposed_matrices(v, &values[kv_tile].tile.rows[lane() % 16][column + lane() / 16 * 8]);
        UNROLLED for (int i = 0; i < TILES; i++) {
          mma(sums[i][column / 8], weights[i], v[0], v[1]);
          mma(sums[i][column / 8 + 1], weights[i], v[2], v[3]);
        }
      }
    }
  }

  float total(int tile, int half) const { return across_lanes<Sum, 4>(totals[tile][half]); }

 private:
  float& each_score(int i) { return scores[i / (ROUND * 8)][i % (ROUND * 8) / 4][i % 4]; }
};
