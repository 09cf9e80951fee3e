// The sampler's first half, which many blocks share: biases, masks, penalties and a draw for one chunk of a row.
#include "dry.cuh"

// `age` is how many tokens have come since this one last did, and `uses` how often it is in the reply.
inline float penalized(float score, const Settings& settings, int age, int uses) {
  const int reach = settings.repetition_range + settings.repetition_decay;
  if (age < reach) {
    const float strength = min(float(reach - age) / (settings.repetition_decay + 1), 1.f);
    const float penalty = 1 + (settings.repetition_penalty - 1) * strength;
    score = score > 0 ? score / penalty : score * penalty;
  }
  return uses ? score - (settings.presence_penalty + settings.frequency_penalty * uses) : score;
}

constexpr int THREADS = WARPS * LANES, OWN_TOKENS = CHUNK_TOKENS / THREADS;

inline int own_token(int i) { return blockIdx.x * CHUNK_TOKENS + i * THREADS + threadIdx.x; }

inline float mass_of(const float (&values)[OWN_TOKENS], float peak, float coldness) {
  float mass = 0;
  UNROLLED for (const float value : values) mass += value > NEGATIVE_INFINITY ? __expf((value - peak) * coldness) : 0;
  return across_block<Sum>(mass);
}

inline void summarize_scores(const float (&scores)[OWN_TOKENS], const Settings& settings, int position,
                             Summary& summary) {
  Best best, drawn;
  UNROLLED for (int i = 0; i < OWN_TOKENS; i++) {
    best.offer(isnan(scores[i]) ? -NEGATIVE_INFINITY : scores[i], own_token(i));  // one NaN spoils the row's best
  }
  best = best.of_block();
  const Noise noise(settings.seed, position);
  const float coldness = settings.coldness(), mass = mass_of(scores, best.value, coldness);
  UNROLLED for (int i = 0; i < OWN_TOKENS; i++) {
    drawn.offer((scores[i] - best.value) * coldness + noise.gumbel(own_token(i)), own_token(i));
  }
  drawn = drawn.of_block();
  if (threadIdx.x == 0) summary.best = best, summary.drawn = drawn, summary.mass = mass;
}

inline void summarize_logits(const float (&logits)[OWN_TOKENS], Summary& summary) {
  u64 likeliest = 0;
  UNROLLED for (int i = 0; i < OWN_TOKENS; i++) likeliest = max(likeliest, rank_of(logits[i], own_token(i)));
  likeliest = across_block<Max>(likeliest);
  const float mass = mass_of(logits, value_in(likeliest), 1);
  if (threadIdx.x == 0) summary.likeliest = likeliest, summary.logits_mass = mass;
}

extern "C" __global__ void __launch_bounds__(THREADS, 4)
score_tokens(const float* logits, int logits_stride, int vocabulary, const Draw* draws, const int* positions,
             const int* token_table, int token_stride, float* scores, Summary* summaries, const unsigned char* masks,
             int mask_stride, const int* token_starts, const unsigned char* token_bytes) {
  constexpr int NEVER = 0x7fffffff;
  __shared__ float biases[CHUNK_TOKENS];
  __shared__ int ages[CHUNK_TOKENS], uses[CHUNK_TOKENS];
  __shared__ u32 repeats[CHUNK_TOKENS];
  const Draw draw = draws[blockIdx.y];
  const int first = blockIdx.x * CHUNK_TOKENS, position = draw.position_among(positions);
  const size_t chunk = blockIdx.y * gridDim.x + blockIdx.x;
  const Settings& settings = *draw.settings;
  const int* history = token_table + size_t(draw.slot) * token_stride;
  for (int i = threadIdx.x; i < CHUNK_TOKENS; i += blockDim.x) biases[i] = uses[i] = repeats[i] = 0, ages[i] = NEVER;
  __syncthreads();
  for (int i = threadIdx.x; i < settings.bias_count; i += blockDim.x) {
    const u32 token = settings.biased_tokens()[i] - first;
    if (token < CHUNK_TOKENS) biases[token] = settings.biases()[i];
  }
  await_inputs();
  float own[OWN_TOKENS];  // logits, and then scores
  UNROLLED for (int i = 0; i < OWN_TOKENS; i++) {
    own[i] = own_token(i) < vocabulary ? logits[size_t(draw.row) * logits_stride + own_token(i)] : NEGATIVE_INFINITY;
  }

  int oldest = position + 1;
  if (settings.repetition_penalty != 1) oldest = max(0, oldest - settings.repetition_range - settings.repetition_decay);
  if (settings.presence_penalty || settings.frequency_penalty) oldest = min(oldest, settings.prompt_tokens);
  for (int i = oldest + threadIdx.x; i <= position; i += blockDim.x) {
    const u32 token = history[i] - first;
    if (token >= CHUNK_TOKENS) continue;
    atomicMin(&ages[token], position - i);
    if (i >= settings.prompt_tokens) atomicAdd(&uses[token], 1);
  }
  const int searched = min(settings.dry_range, position + 1);
  const Recent recent = {history + position + 1 - searched, searched, token_starts, token_bytes};
  if (settings.dry_multiplier) find_repeats(recent, settings, first, repeats);
  __syncthreads();

  if (settings.alternatives >= 0) summarize_logits(own, summaries[chunk]);
  else if (threadIdx.x == 0) summaries[chunk].likeliest = 0, summaries[chunk].logits_mass = 0;  // it is read whole
  UNROLLED for (int i = 0; i < OWN_TOKENS; i++) {
    const int token = own_token(i), place = token - first;
    const bool is_allowed = draw.mask < 0 || masks[size_t(draw.mask) * mask_stride + token / 8] >> token % 8 & 1;
    const float biased = own[i] + (is_allowed ? biases[place] : NEGATIVE_INFINITY);
    own[i] = penalized(biased, settings, ages[place], uses[place]) - dry_penalty(recent, settings, repeats[place]);
    scores[chunk * CHUNK_TOKENS + place] = own[i];
  }
  summarize_scores(own, settings, position, summaries[chunk]);
}
