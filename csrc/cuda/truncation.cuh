// The samplers that drop tokens, without sorting: each leaves a range of scores. A block of 1,024 threads has a row.
#pragma once
#include "sampling.cuh"

constexpr float REACH = 20;  // as in `fireside.engine.sampling.noise`
constexpr int MOST_CHUNKS = 512;  // see MAX_VOCABULARY in `fireside.kernels.sampling`

template <typename T>
inline int count_above(T value, const T* values, int count) {
  int above = 0;
#pragma unroll 4
  for (int i = 0; i < count; i++) above += values[i] > value;
  return above;
}

// The tokens that are left. Their tempered scores are 0 for the best and negative for the rest.
struct Candidates {
  const float *scores, *chunk_peaks;
  int chunks;
  float peak, coldness, lowest;  // `lowest` is a plain score, and what follows is tempered
  float floor = NEGATIVE_INFINITY, ceiling = 0, centre = 0, radius = -NEGATIVE_INFINITY;
  // A bit for each of this thread's vectors of scores, cleared once it has no candidate. Few stay set.
  u64 live = ~0ull;

  // Never fused with what follows, so that every pass puts a token on the same side of an edge.
  float tempered(float score) const { return __fmul_rn(score - peak, coldness); }

  bool has(float plain) const {
    const float score = tempered(plain);
    return plain >= lowest && floor <= score && score <= ceiling && fabsf(score - centre) <= radius;
  }

  // Calls visit(token, tempered score, plain score). It may pass over those whose plain score is below `needed`.
  template <typename Visit>
  void for_each(Visit visit, float needed = NEGATIVE_INFINITY) {
    constexpr int WIDTH = 8, STRIDE = WIDTH * 1024;
    static_assert(64 * STRIDE == MOST_CHUNKS * CHUNK_TOKENS);
    ROLLED for (u64 due = live; due; due &= due - 1) {
      const int bit = __ffsll(due) - 1, first = bit * STRIDE + WIDTH * threadIdx.x;
      if (first >= chunks * CHUNK_TOKENS) break;
      if (chunk_peaks[first / CHUNK_TOKENS] < max(lowest, needed)) continue;
      const auto plain = load<WIDTH>(scores + first);
      bool is_live = false;
      UNROLLED for (int i = 0; i < WIDTH; i++) {
        if (has(plain.at[i])) visit(first + i, tempered(plain.at[i]), plain.at[i]), is_live = true;
      }
      if (!is_live) live ^= 1ull << bit;
    }
  }

  // Among those whose plain score is above `dropped`.
  int draw(Noise noise, float dropped = NEGATIVE_INFINITY) {
    Best best;
    for_each([&](int token, float score, float plain) {
      if (plain > dropped) best.offer(score + noise.gumbel(token), token);
    }, dropped);
    return best.of_block().token;
  }

  float mass() {
    float total = 0;
    for_each([&](int, float score, float) { total += __expf(score); });
    return across_block<Sum>(total);
  }

  // Keeps the least distance from `middle` within which tokens weigh `wanted`, found ten bits at a time. Distances and
  // weights are fixed-point numbers, so that tokens spread over the bins and their sums do not depend on the order.
  void keep_nearest(float wanted, float middle) {
    constexpr float DISTANCE_UNIT = 0x1p25f, WEIGHT_UNIT = 0x1p38f;
    __shared__ u64 of_warp[LANES], found_below;
    __shared__ u32 low[1024], high[1024], found_bin;  // the bins in halves, as a 64-bit atomic addition is a loop
    u64 missing = max(u64(wanted * WEIGHT_UNIT), 1ull);
    u32 prefix = 0;
    centre = middle, radius = -NEGATIVE_INFINITY;
    ROLLED for (int shift = 20; shift >= 0; shift -= 10) {
      low[threadIdx.x] = high[threadIdx.x] = 0;
      __syncthreads();
      if (threadIdx.x == 0) found_bin = 1023, found_below = 0;  // if rounding leaves the whole short of `wanted`
      for_each([&](int, float score, float) {
        const u32 key = u32(fabsf(score - middle) * DISTANCE_UNIT) >> shift;
        if (key / 1024 != prefix) return;
        const u64 weight = __expf(score) * WEIGHT_UNIT;
        const u32 carry = (atomicAdd(&low[key % 1024], u32(weight)) + weight) >> 32;
        if (carry) atomicAdd(&high[key % 1024], carry);
      });
      __syncthreads();
      const u64 own = u64(high[threadIdx.x]) << 32 | low[threadIdx.x];
      u64 through = own;
      UNROLLED for (int gap = 1; gap < LANES; gap *= 2) {
        const u64 earlier = __shfl_up_sync(ALL_LANES, through, gap);
        if (lane() >= gap) through += earlier;
      }
      if (lane() == LANES - 1) of_warp[warp()] = through;
      __syncthreads();
      through += across_lanes<Sum>(lane() < warp() ? of_warp[lane()] : 0);
      if (through - own < missing && missing <= through) found_bin = threadIdx.x, found_below = through - own;
      __syncthreads();
      prefix = prefix * 1024 + found_bin, missing -= found_below;
      radius = __uint_as_float(__float_as_uint(__uint2float_ru((prefix + 1) << shift) / DISTANCE_UNIT) - 1);
    }
  }

  // Finds the k-th highest score a byte at a time, by counting those that share the bytes found so far.
  void keep_top_k(int k) {
    if (k <= chunks) {  // it is no lower than the k-th highest of the chunks' peaks
      const float own = chunk_peaks[threadIdx.x % chunks];
      const bool leads = threadIdx.x < chunks && count_above(own, chunk_peaks, chunks) < k;
      lowest = max(lowest, -from_sortable(across_block<Max>(leads ? sortable(-own) : 0)));
    }
    __shared__ int counts[256], found_byte, found_above;
    u32 prefix = 0, known = 0;
    ROLLED for (int shift = 24; shift >= 0; shift -= 8) {
      if (threadIdx.x < 256) counts[threadIdx.x] = 0;
      __syncthreads();
      if (threadIdx.x == 0) found_byte = -1;
      for_each([&](int, float, float plain) {
        if ((sortable(plain) & known) == prefix) atomicAdd(&counts[sortable(plain) >> shift & 255], 1);
      });
      __syncthreads();
      if (threadIdx.x < 256) {
        int above = 0;
        for (int byte = threadIdx.x + 1; byte < 256; byte++) above += counts[byte];
        if (above < k && k <= above + counts[threadIdx.x]) found_byte = threadIdx.x, found_above = above;
      }
      __syncthreads();
      if (found_byte < 0) return;  // fewer than k are left
      prefix |= u32(found_byte) << shift, known |= 255u << shift, k -= found_above;
    }
    lowest = from_sortable(prefix);
  }

  void keep_top_p(float top_p, float total) {
    // All the tokens below this together weigh less than what top-p drops, and they are most.
    floor = logf((1 - top_p) * total / (chunks * CHUNK_TOKENS) / 2);
    keep_nearest(top_p * total, 0);
    floor = max(floor, -radius);
  }

  void keep_typical(float share) {
    float total = 0, moment = 0;
    for_each([&](int, float score, float) { total += __expf(score), moment += __expf(score) * score; });
    total = across_block<Sum>(total);
    const float mean = across_block<Sum>(moment) / total;
    keep_nearest(share * total, mean);
  }

  void limit_surprise(float bits, float total) { floor = min(logf(total) - bits / LOG2_E, 0.f); }

  void exclude_top_choices(float threshold, const bool* ends_line) {
    const float likely = logf(threshold * mass());
    u32 least_negated = 0, best_ending = 0;  // both `sortable`, and 0 for none
    for_each([&](int token, float score, float) {
      if (score < likely) return;
      least_negated = max(least_negated, sortable(-score));
      if (ends_line[token]) best_ending = max(best_ending, sortable(score));
    });
    least_negated = across_block<Max>(least_negated), best_ending = across_block<Max>(best_ending);
    const float least = -from_sortable(least_negated);
    if (least_negated && best_ending <= sortable(least)) ceiling = least;
  }
};
