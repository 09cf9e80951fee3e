// What the attention kernels share: their arguments, and a softmax that is carried along the keys.
//
// Compiled with QUERY_NORM, KEY_NORM, VALUE_NORM, VALUES_FROM_KEYS, SOFT_CAP, SINKS and OUTPUT_GATE, which say whether
// the model has each.
#pragma once
#include "kv_cache.cuh"

// `attention.py` passes these fields in this order.
struct Params {
  const bf16* qkv;
  bf16* out;
  Page* pages;
  const int *slots, *positions, *block_table;
  const float *rotations, *query_scales, *sinks, *query_weights, *key_weights, *value_weights;
  int qkv_stride, out_stride, table_stride, window, gate_column;
  float query_epsilon, key_epsilon, value_epsilon, scale, soft_cap;

  const bf16* qkv_head(int row, int head) const { return qkv + size_t(row) * qkv_stride + head * HEAD_SIZE; }
  bf16* out_head(int row, int head) const { return out + size_t(row) * out_stride + head * HEAD_SIZE; }
  const int* pages_of(int row) const { return block_table + size_t(slots[row]) * table_stride; }
  int window_start(int position) const { return max(0, position + 1 - window); }
  float score_scale() const { return scale * (HEADROOM * HEADROOM); }
  static int kv_index(int kv_head, int part) { return HEADS + (VALUES_FROM_KEYS ? 0 : part * KV_HEADS) + kv_head; }

  void write_query(Head& head, const Rotation& rotation, Operand* target) const {
    if (QUERY_NORM) head.normalize(query_weights, query_epsilon, false);
    head.rotate(rotation);
    head.write(target, rotation.query_scale / HEADROOM);
  }

  void write_cached(Head& head, const Rotation& rotation, Page& page, int kv_head, int position, int part) const {
    if (part == KEYS) {
      if (KEY_NORM) head.normalize(key_weights, key_epsilon, false);
      head.rotate(rotation);
    } else if (VALUE_NORM) {
      head.normalize(value_weights, value_epsilon, true);
    }
    page.at(kv_head, position, part).write(position % TILE_TOKENS, head);
  }

  // The softmax's denominator, given the keys' weights' `total` relative to 2^maximum.
  float with_sink(float total, float maximum, int head) const {
    return SINKS ? total + fast_exp2(sinks[head] * LOG2_E - maximum) : total;
  }

  float gated(float output, int row, int head, int column) const {
    return OUTPUT_GATE ? times_sigmoid(output, qkv_head(row, head)[gate_column + column]) : output;
  }
};

using QueryTile = SharedTile<WIDTH>;

// Where the warps of each team add up the scores of their slices.
template <int TILES, int ROUND>
using ScoreExchange = Vector<float, 4>[SLICES > 1 ? WARPS * TILES * 2 * ROUND * LANES : 1];

// A warp's attention of TILES * 16 queries to ROUND KV tiles at a time. A lane has two queries of each tile,
// lane / 4 and 8 further on, which the arrays below call its halves.
template <int TILES, int ROUND>
struct OnlineSoftmax {
  float sums[TILES][SLICE_WIDTH / 8][4] = {};  // of weight * value
  float totals[TILES][2] = {};           // of this lane's weights
  float maxima[TILES][2];                 // the highest score so far, in powers of 2; weights are relative to it
  float scores[TILES][2 * ROUND][4];

  OnlineSoftmax() {
    // Finite, so that a query which has seen no key yet takes no infinity from another.
    UNROLLED for (int i = 0; i < 2 * TILES; i++) maxima[i / 2][i % 2] = -1e30f;
  }

  // Over this warp's slice. The team must synchronise between this and `complete_scores`, and again after that.
  void score(const QueryTile* queries, const KvBuffer* keys, ScoreExchange<TILES, ROUND>& exchange) {
    UNROLLED for (int i = 0; i < TILES * ROUND * 8; i++) each_score(i) = 0;
    UNROLLED for (int column = 0; column < SLICE_WIDTH; column += 16) {
      u32 q[TILES][4], k[4];
      UNROLLED for (int i = 0; i < TILES; i++) {
        load_matrices(q[i], &queries[i].rows[lane() % 16][first_column() + column + lane() / 16 * 8]);
      }
      UNROLLED for (int kv_tile = 0; kv_tile < ROUND; kv_tile++) {
        load_matrices(k, &keys[kv_tile].tile.rows[lane() / 16 * 8 + lane() % 8][column + lane() / 8 % 2 * 8]);
        UNROLLED for (int i = 0; i < TILES; i++) {
          mma(scores[i][2 * kv_tile], q[i], k[0], k[1]);
          mma(scores[i][2 * kv_tile + 1], q[i], k[2], k[3]);
        }
      }
    }
    UNROLLED for (int i = 0; SLICES > 1 && i < TILES * 2 * ROUND; i++) {
      store(exchange[exchange_index(warp(), i)].at, scores[i / (2 * ROUND)][i % (2 * ROUND)]);
    }
  }

  // Every warp adds the slices in the same order, so the whole team has the same scores.
  void complete_scores(const ScoreExchange<TILES, ROUND>& exchange, const Params& params) {
    UNROLLED for (int other = 0; SLICES > 1 && other < SLICES; other++) {
      UNROLLED for (int i = 0; i < TILES * 2 * ROUND; i++) {
        const Vector<float, 4> part = exchange[exchange_index(team() * SLICES + other, i)];
        UNROLLED for (int j = 0; j < 4; j++) each_score(4 * i + j) = (other ? each_score(4 * i + j) : 0) + part.at[j];
      }
    }
    if (SOFT_CAP) {
      const float to_caps = params.score_scale() / params.soft_cap;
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
    const float to_powers = (SOFT_CAP ? params.soft_cap : params.score_scale()) * LOG2_E;
    UNROLLED for (int i = 0; i < 2 * TILES; i++) {
      const int tile = i / 2, half = i % 2;
      float maximum = NEGATIVE_INFINITY;
      UNROLLED for (int j = 0; j < 4 * ROUND; j++) maximum = max(maximum, scores[tile][j / 2][2 * half + j % 2]);
      maximum = max(maxima[tile][half], across_lanes<Max, 4>(maximum) * to_powers);
      const float rescale = fast_exp2(maxima[tile][half] - maximum);
      maxima[tile][half] = maximum;
      totals[tile][half] *= rescale;
      UNROLLED for (int j = 0; j < SLICE_WIDTH / 4; j++) sums[tile][j / 2][2 * half + j % 2] *= rescale;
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
        weights[i / 4][i % 4] = Operand::pair(pair[0] * HEADROOM, pair[1] * HEADROOM);
      }
      UNROLLED for (int column = 0; column < SLICE_WIDTH; column += 16) {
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
  static int exchange_index(int of_warp, int i) { return (of_warp * TILES * 2 * ROUND + i) * LANES + lane(); }
  float& each_score(int i) { return scores[i / (ROUND * 8)][i % (ROUND * 8) / 4][i % 4]; }
};
