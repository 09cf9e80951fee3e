// The sampler's second half: a block samples one row's token. The draw is the highest of score plus noise.
#include "truncation.cuh"

// Where no sampler follows top-p, its edge need not be found. The highest of all is taken, and then checked. If top-p
// drops it, it drops every lower score too, and the search is repeated above it.
inline int draw_by_rejection(const Candidates& all, float top_p, float min_p) {
  const float lowest_tempered = logf(min_p);
  for (float dropped = NEGATIVE_INFINITY;;) {
    Best best;
    float total = 0;
    all.row.for_each([&](int token, float score, float noise) {
      if (!(score >= all.lowest)) return;
      const float tempered = all.tempered(score);
      total += __expf(tempered);
      if (score > dropped && tempered >= lowest_tempered) best.offer(tempered + noise, token);
    });
    const int token = best.of_block().token;
    dropped = all.row.scores[token];
    if (top_p >= 1 || !(dropped < all.peak)) return token;

    float above = 0;
    all.row.for_each([&](int, float score, float) { above += score > dropped ? __expf(all.tempered(score)) : 0; });
    if (across_block<Sum>(above - top_p * total) < 0) return token;
  }
}

// `surprise` is set only under Mirostat, which takes the place of top-k, top-p, min-p and typical sampling.
inline int draw_token(const Row& row, const Settings& settings, float peak, int position, float surprise_limit,
                      const bool* ends_line, float& surprise) {
  Candidates left = {row, peak, min(1 / settings.temperature, 1e30f), peak - REACH * settings.temperature};
  const bool excludes = Noise(settings.seed, position).coin() < settings.xtc_probability;
  if (settings.mirostat_tau) {
    left.limit_surprise(surprise_limit);
  } else {
    const bool is_typical = 0 < settings.typical && settings.typical < 1;
    const int top_k = settings.top_k;
    if (0 < top_k && top_k < row.tokens) left.lowest = max(left.lowest, kth_highest(row, top_k));
    if (!is_typical && !excludes) return draw_by_rejection(left, settings.top_p, settings.min_p);
    if (settings.top_p < 1) left.keep_top_p(settings.top_p);
    left.floor = max(left.floor, logf(settings.min_p));
    if (is_typical) left.keep_typical(settings.typical);
  }
  if (excludes) left.exclude_top_choices(settings.xtc_threshold, ends_line);

  Best best;
  left.for_each([&](int token, float score, float noise) { best.offer(score + noise, token); });
  const int token = best.of_block().token;
  if (settings.mirostat_tau) surprise = (logf(left.mass()) - left.tempered(row.scores[token])) * LOG2_E;
  return token;
}

// Each thread keeps the best of its tokens that has not been reported, and the block looks for the winner's next.
inline void report_logprobs(const float* logits, int vocabulary, int token, int alternatives, Result& result) {
  u64 own = 0;
  for (int i = threadIdx.x; i < vocabulary; i += blockDim.x) own = max(own, rank_of(logits[i], i));
  const float peak = from_sortable(across_block<Max>(own) >> 32);
  float total = 0;
  for (int i = threadIdx.x; i < vocabulary; i += blockDim.x) total += __expf(logits[i] - peak);
  const float log_total = logf(across_block<Sum>(total));
  if (threadIdx.x == 0) result.logprob = logits[token] - peak - log_total;
  for (int place = 0; place < min(alternatives, vocabulary); place++) {
    const u64 top = across_block<Max>(own);
    const int found = index_in(top), owner = found % blockDim.x;
    if (threadIdx.x == 0) result.likeliest[place] = found, result.logprobs[place] = logits[found] - peak - log_total;
    u64 next = 0;
    for (int i = owner + threadIdx.x * blockDim.x; i < vocabulary; i += blockDim.x * blockDim.x) {
      if (rank_of(logits[i], i) < top) next = max(next, rank_of(logits[i], i));
    }
    next = across_block<Max>(next);
    if (threadIdx.x == owner) own = next;
  }
}

extern "C" __global__ void __launch_bounds__(1024, 1)
sample_token(const float* logits, int logits_stride, int vocabulary, const Draw* draws, int* token_table,
             int token_stride, const Settings* all_settings, const float* scores, const float* noise, const Best* bests,
             const bool* ends_line, Result* results) {
  const int chunks = ceil_div(vocabulary, CHUNK_TOKENS), tokens = chunks * CHUNK_TOKENS, slot = draws[blockIdx.x].slot;
  const Settings& settings = all_settings[slot];
  // Mirostat's limit follows from the token before, so one block takes all of such a sequence's rows in turn.
  const auto follows = [&](int i) { return settings.mirostat_tau && 0 < i && i < gridDim.x && draws[i].slot == slot; };
  float surprise_limit = draws[blockIdx.x].surprise_limit;
  await_inputs();
  if (follows(blockIdx.x) && draws[blockIdx.x - 1].slot == slot) return;

  for (int index = blockIdx.x; index == blockIdx.x || follows(index); index++) {
    const Draw& draw = draws[index];
    const Row row = {scores + size_t(index) * tokens, noise + size_t(index) * tokens, tokens};
    Best best;
    for (int i = index * chunks + threadIdx.x; i < (index + 1) * chunks; i += blockDim.x) {
      best.offer(bests[i].value, bests[i].token);
    }
    best = best.of_block();
    // Damaged weights give logits that are not finite, among which a search would never end.
    const bool is_sound = isfinite(best.value);
    float surprise = 0;
    int token = best.token;
    if (is_sound && settings.temperature > 0) {
      token = draw_token(row, settings, best.value, draw.position, surprise_limit, ends_line, surprise);
    }
    surprise_limit -= settings.mirostat_eta * (surprise - settings.mirostat_tau);
    Result& result = results[draw.result];
    if (threadIdx.x == 0) {
      // The next step may already be launched, so the table gets a real token even then.
      token_table[size_t(slot) * token_stride + draw.position + 1] = token;
      result.token = is_sound ? token : -1, result.surprise = surprise;
    }
    if (settings.alternatives >= 0) {
      report_logprobs(logits + size_t(draw.row) * logits_stride, vocabulary, token, settings.alternatives, result);
    }
  }
}
