// The samplers that drop tokens, without sorting: each leaves a range of scores. A block of 1,024 threads has a row.
#pragma once
#include "sampling.cuh"

constexpr float REACH = 20;  // as in `fireside.engine.sampling.noise`

struct Row {
  const float *scores, *noise;
  int tokens;

  // Calls visit(token, score, noise); the compiler drops the reads of noise that is not used.
  template <typename Visit>
  void for_each(Visit visit) const {
#pragma unroll 4
    for (int first = 4 * threadIdx.x; first < tokens; first += 4 * blockDim.x) {
      const auto some_scores = load<4>(scores + first), some_noise = load<4>(noise + first);
      UNROLLED for (int i = 0; i < 4; i++) visit(first + i, some_scores.at[i], some_noise.at[i]);
    }
  }
};

// Finds the k-th highest score a byte at a time, by counting those that share the bytes found so far.
inline float kth_highest(const Row& row, int k) {
  __shared__ int counts[256], found_byte, found_above;
  u32 prefix = 0, known = 0;
  for (int shift = 24; shift >= 0; shift -= 8) {
    if (threadIdx.x < 256) counts[threadIdx.x] = 0;
    __syncthreads();
    row.for_each([&](int, float score, float) {
      if ((sortable(score) & known) == prefix) atomicAdd(&counts[sortable(score) >> shift & 255], 1);
    });
    __syncthreads();
    if (threadIdx.x < 256) {
      int above = 0;
      for (int byte = 0; byte < 256; byte++) above += byte > threadIdx.x ? counts[byte] : 0;
      if (above < k && k <= above + counts[threadIdx.x]) found_byte = threadIdx.x, found_above = above;
    }
    __syncthreads();
    prefix |= u32(found_byte) << shift, known |= 255u << shift, k -= found_above;
  }
  return from_sortable(prefix);
}

// The tokens that are left. Their tempered scores are 0 for the best and negative for the rest.
struct Candidates {
  Row row;
  float peak, coldness, lowest;  // `lowest` is a plain score, and what follows is tempered
  float floor = NEGATIVE_INFINITY, ceiling = 0, centre = 0, radius = -NEGATIVE_INFINITY;

  // Never fused with what follows, so that every pass puts a token on the same side of an edge.
  float tempered(float score) const { return __fmul_rn(score - peak, coldness); }

  // Calls visit(token, tempered score, noise).
  template <typename Visit>
  void for_each(Visit visit) const {
    row.for_each([&](int token, float plain, float noise) {
      const float score = tempered(plain);
      if (plain >= lowest && floor <= score && score <= ceiling && fabsf(score - centre) <= radius) {
        visit(token, score, noise);
      }
    });
  }

  float mass() const {
    float total = 0;
    for_each([&](int, float score, float) { total += __expf(score); });
    return across_block<Sum>(total);
  }

  // The least distance from `middle` within which tokens weigh `wanted`, found ten bits at a time. Distances and
  // weights are fixed-point numbers, so that tokens spread over the bins and their sums do not depend on the order.
  float distance_holding(float wanted, float middle) const {
    constexpr float DISTANCE_UNIT = 0x1p25f, WEIGHT_UNIT = 0x1p38f;
    __shared__ u64 bins[1024], of_warp[LANES], found_below;
    __shared__ u32 found_bin;
    u64 missing = max(u64(wanted * WEIGHT_UNIT), 1ull);
    u32 prefix = 0;
    for (int shift = 20; shift >= 0; shift -= 10) {
      bins[threadIdx.x] = 0;
      __syncthreads();
      if (threadIdx.x == 0) found_bin = 1023, found_below = 0;  // if rounding leaves the whole short of `wanted`
      for_each([&](int, float score, float) {
        const u32 key = u32(fabsf(score - middle) * DISTANCE_UNIT) >> shift;
        if (key / 1024 == prefix) atomicAdd(&bins[key % 1024], u64(__expf(score) * WEIGHT_UNIT));
      });
      __syncthreads();
      const u64 own = bins[threadIdx.x];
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
    }
    return __uint_as_float(__float_as_uint(__uint2float_ru(prefix + 1) / DISTANCE_UNIT) - 1);
  }

  void keep_top_p(float top_p) {
    const float total = mass();
    // All the tokens below this together weigh less than what top-p drops, and they are most.
    floor = logf((1 - top_p) * total / row.tokens / 2);
    floor = max(floor, -distance_holding(top_p * total, 0));
  }

  void keep_typical(float share) {
    float total = 0, moment = 0;
    for_each([&](int, float score, float) { total += __expf(score), moment += __expf(score) * score; });
    total = across_block<Sum>(total);
    const float mean = across_block<Sum>(moment) / total;
    radius = distance_holding(share * total, mean), centre = mean;
  }

  void limit_surprise(float bits) { floor = min(logf(mass()) - bits / LOG2_E, 0.f); }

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
