// The sampler's second half: a block samples one row's token. The draw is the highest of score plus noise.
#include "truncation.cuh"

// Where no sampler follows top-p, its edge need not be found. The draw from all tokens is checked. If it is dropped, so
// is every lower score, and the draw is repeated above it.
inline int draw_by_rejection(Candidates& all, const Summary& chunk, Noise noise, float top_p, float total,
                             float min_p) {
  __shared__ float searched_peaks[MOST_CHUNKS];
  all.floor = logf(min_p);
  const Best own = {all.tempered(chunk.best.value) + chunk.drawn.value, chunk.drawn.token};
  for (int token = own.of_block().token;;) {
    const float drawn = all.scores[token];
    if (!(drawn < all.peak)) return token;
    if (all.has(drawn)) {
      if (top_p >= 1) return token;
      float above = 0;
      all.for_each([&](int, float score, float plain) { above += plain > drawn ? __expf(score) : 0; }, drawn);
      if (across_block<Sum>(above) < top_p * total) return token;
    }
    // No chunk can win whose own draw is below one that still stands.
    const bool stands = all.scores[own.token] > drawn && all.has(all.scores[own.token]);
    const float to_beat = (stands ? own : Best()).of_block().value;
    const float peak = own.value < to_beat ? NEGATIVE_INFINITY : chunk.best.value;
    if (threadIdx.x < all.chunks) searched_peaks[threadIdx.x] = peak;
    __syncthreads();
    Candidates searched = all;
    searched.chunk_peaks = searched_peaks;
    token = searched.draw(noise, drawn);
  }
}

// `chunk` is this thread's. `surprise` is set only under Mirostat, which takes the place of top-k, top-p, min-p and
// typical sampling.
inline int draw_token(Candidates left, const Summary& chunk, const Settings& settings, Noise noise,
                      float surprise_limit, const bool* ends_line, float& surprise) {
  const bool excludes = noise.coin() < settings.xtc_probability;
  float total = across_block<Sum>(chunk.mass * __expf(left.tempered(chunk.best.value)));
  if (settings.mirostat_tau) {
    left.limit_surprise(surprise_limit, total);
  } else {
    const bool is_typical = 0 < settings.typical && settings.typical < 1;
    if (settings.top_k) left.keep_top_k(settings.top_k), total = left.mass();
    if (!is_typical && !excludes) return draw_by_rejection(left, chunk, noise, settings.top_p, total, settings.min_p);
    if (settings.top_p < 1) left.keep_top_p(settings.top_p, total);
    left.floor = max(left.floor, logf(settings.min_p));
    if (is_typical) left.keep_typical(settings.typical);
  }
  if (excludes) left.exclude_top_choices(settings.xtc_threshold, ends_line);

  const int token = left.draw(noise);
  if (settings.mirostat_tau) surprise = (logf(left.mass()) - left.tempered(left.scores[token])) * LOG2_E;
  return token;
}

// The likeliest tokens lie in as many chunks at most: those whose own likeliest lead. A warp searches each of them.
inline void report_logprobs(const float* logits, int vocabulary, const Summary& chunk, int token, int alternatives,
                            Result& result) {
  constexpr int MOST_FOUND = MAX_ALTERNATIVES * MAX_ALTERNATIVES;
  __shared__ u64 of_chunk[MOST_CHUNKS], leaders[MAX_ALTERNATIVES], found[MOST_FOUND];
  const int chunks = ceil_div(vocabulary, CHUNK_TOKENS), self = threadIdx.x;
  const u64 own = chunk.likeliest;
  if (self < chunks) of_chunk[self] = own;
  const float peak = value_in(across_block<Max>(own));
  const float log_total = logf(across_block<Sum>(own ? chunk.logits_mass * __expf(value_in(own) - peak) : 0));
  if (self == 0) result.logprob = logits[token] - peak - log_total;
  if (!alternatives) return;

  if (self < MOST_FOUND) found[self] = 0;
  if (const int place = own ? count_above(own, of_chunk, chunks) : alternatives; place < alternatives) {
    leaders[place] = own;
  }
  __syncthreads();
  if (warp() < min(alternatives, chunks)) {
    const int first = index_in(leaders[warp()]) / CHUNK_TOKENS * CHUNK_TOKENS + lane();
    const u64 least = alternatives <= chunks ? leaders[alternatives - 1] : 1;
    u64 top = leaders[warp()];
    ROLLED for (int place = warp(); place < alternatives && top >= least; place++) {
      if (lane() == 0) found[warp() * alternatives + place] = top;
      u64 next = 0;
#pragma unroll 8
      for (int i = 0; i < CHUNK_TOKENS; i += LANES) {
        const int other = min(first + i, vocabulary - 1);
        if (const u64 rank = rank_of(logits[other], other); rank < top) next = max(next, rank);
      }
      top = across_lanes<Max>(next);
    }
  }
  __syncthreads();
  if (const u64 rank = self < MOST_FOUND ? found[self] : 0) {
    if (const int place = count_above(rank, found, alternatives * alternatives); place < alternatives) {
      result.likeliest[place] = index_in(rank), result.logprobs[place] = value_in(rank) - peak - log_total;
    }
  }
}

extern "C" __global__ void __launch_bounds__(1024, 1)
sample_token(const float* logits, int logits_stride, int vocabulary, const Draw* draws, const int* positions,
             int* token_table, int token_stride, const float* scores, const Summary* summaries, const bool* ends_line,
             Result* results) {
  __shared__ float chunk_peaks[MOST_CHUNKS];
  const int chunks = ceil_div(vocabulary, CHUNK_TOKENS), slot = draws[blockIdx.x].slot;
  const Settings& settings = *draws[blockIdx.x].settings;
  // Mirostat's limit follows from the token before, so one block takes all of such a sequence's rows in turn.
  const auto follows = [&](int i) { return settings.mirostat_tau && 0 < i && i < gridDim.x && draws[i].slot == slot; };
  float surprise_limit = draws[blockIdx.x].surprise_limit;
  await_inputs();
  if (follows(blockIdx.x) && draws[blockIdx.x - 1].slot == slot) return;

  for (int index = blockIdx.x; index == blockIdx.x || follows(index); index++) {
    const Draw& draw = draws[index];
    const int position = draw.position_among(positions);
    const Summary chunk = threadIdx.x < chunks ? summaries[index * chunks + threadIdx.x] : Summary();
    __syncthreads();
    if (threadIdx.x < chunks) chunk_peaks[threadIdx.x] = chunk.best.value;
    const Best best = chunk.best.of_block();
    // Damaged weights give logits that are not finite, among which a search would never end.
    const bool is_sound = isfinite(best.value);
    float surprise = 0;
    int token = best.token;
    if (is_sound && settings.temperature > 0) {
      const float* row = scores + size_t(index) * chunks * CHUNK_TOKENS;
      const float lowest = best.value - REACH * settings.temperature;
      const Candidates all = {row, chunk_peaks, chunks, best.value, settings.coldness(), lowest};
      token = draw_token(all, chunk, settings, Noise(settings.seed, position), surprise_limit, ends_line, surprise);
    }
    surprise_limit -= settings.mirostat_eta * (surprise - settings.mirostat_tau);
    Result& result = results[draw.result];
    if (threadIdx.x == 0) {
      // The next step may already be launched, so the table gets a real token even then.
      token_table[size_t(slot) * token_stride + position + 1] = token;
      result.token = is_sound ? token : -1, result.surprise = surprise;
    }
    if (settings.alternatives >= 0) {
      const float* row = logits + size_t(draw.row) * logits_stride;
      report_logprobs(row, vocabulary, chunk, token, settings.alternatives, result);
    }
  }
}
