// The sampler's second half: a block samples one row's token, and sorts nothing.
//
// The draw is the highest of score plus noise among the tokens that top-p keeps. So the highest of all is found,
// and then checked. If top-p drops it, it drops every lower score too, and the search is repeated above it.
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

inline int draw(const Row& row, const Settings& settings, float peak) {
  const float coldness = min(1 / settings.temperature, 1e30f), top_p = settings.top_p;
  const auto tempered = [&](float score) { return (score - peak) * coldness; };
  float lowest = peak - REACH * settings.temperature;
  if (0 < settings.top_k && settings.top_k < row.tokens) lowest = max(lowest, kth_highest(row, settings.top_k));
  const float lowest_tempered = logf(settings.min_p);

  for (float dropped = NEGATIVE_INFINITY;;) {
    Best best;
    float total = 0;
    row.for_each([&](int token, float score, float noise) {
      if (!(score >= lowest)) return;
      total += __expf(tempered(score));
      if (score > dropped && tempered(score) >= lowest_tempered) best.offer(tempered(score) + noise, token);
    });
    const int token = best.of_block().token;
    dropped = row.scores[token];
    if (top_p >= 1 || !(dropped < peak)) return token;

    float above = 0;
    row.for_each([&](int, float score, float) { above += score > dropped ? __expf(tempered(score)) : 0; });
    if (across_block<Sum>(above - top_p * total) < 0) return token;
  }
}

extern "C" __global__ void __launch_bounds__(1024)
sample_token(const float* scores, const float* noise, const Best* bests, int chunks, const int* slots,
             const int* positions, int* token_table, int token_stride, const Settings* all_settings, int* sampled) {
  const int tokens = chunks * CHUNK_TOKENS, slot = slots[blockIdx.x];
  const Row row = {scores + size_t(blockIdx.x) * tokens, noise + size_t(blockIdx.x) * tokens, tokens};
  const Settings& settings = all_settings[slot];
  int* next = token_table + size_t(slot) * token_stride + positions[blockIdx.x] + 1;
  await_inputs();

  Best best;
  bests += blockIdx.x * chunks;
  for (int i = threadIdx.x; i < chunks; i += blockDim.x) best.offer(bests[i].value, bests[i].token);
  best = best.of_block();
  // Damaged weights give logits that are not finite, among which a search would never end.
  const bool is_sound = isfinite(best.value);
  const int token = is_sound && settings.temperature > 0 ? draw(row, settings, best.value) : best.token;
  // The next step may already be launched, so the table gets a real token even then.
  if (threadIdx.x == 0) *next = token, sampled[blockIdx.x] = is_sound ? token : -1;
}
