// The sampler's first half, which many blocks share: biases, masks, penalties and noise for one chunk of a row's tokens.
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

extern "C" __global__ void __launch_bounds__(WARPS * LANES, SM_75 ? 2 : 3)
score_tokens(const float* logits, int logits_stride, int vocabulary, const Draw* draws, const int* token_table,
             int token_stride, const Settings* all_settings, float* scores, float* noise, Best* bests,
             const unsigned char* masks, int mask_stride, const int* token_starts, const unsigned char* token_bytes) {
  constexpr int NEVER = 0x7fffffff;
  __shared__ float biases[CHUNK_TOKENS];
  __shared__ int ages[CHUNK_TOKENS], uses[CHUNK_TOKENS];
  __shared__ u32 repeats[CHUNK_TOKENS];
  const Draw draw = draws[blockIdx.y];
  const int first = blockIdx.x * CHUNK_TOKENS, position = draw.position;
  const size_t chunk = blockIdx.y * gridDim.x + blockIdx.x;
  const Settings& settings = all_settings[draw.slot];
  const int* history = token_table + size_t(draw.slot) * token_stride;
  for (int i = threadIdx.x; i < CHUNK_TOKENS; i += blockDim.x) biases[i] = uses[i] = repeats[i] = 0, ages[i] = NEVER;
  __syncthreads();
  for (int i = threadIdx.x; i < settings.bias_count; i += blockDim.x) {
    const u32 token = settings.biased_tokens[i] - first;
    if (token < CHUNK_TOKENS) biases[token] = settings.biases[i];
  }
  await_inputs();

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

  const Noise random(settings.seed, position);
  Best best;
  for (int i = threadIdx.x; i < CHUNK_TOKENS; i += blockDim.x) {
    const int token = first + i;
    const float logit = token < vocabulary ? logits[size_t(draw.row) * logits_stride + token] : NEGATIVE_INFINITY;
    const bool is_allowed = draw.mask < 0 || masks[size_t(draw.mask) * mask_stride + token / 8] >> token % 8 & 1;
    const float biased = logit + (is_allowed ? biases[i] : NEGATIVE_INFINITY);
    const float score = penalized(biased, settings, ages[i], uses[i]) - dry_penalty(recent, settings, repeats[i]);
    scores[chunk * CHUNK_TOKENS + i] = score;
    noise[chunk * CHUNK_TOKENS + i] = random.gumbel(token);
    best.offer(isnan(score) ? -NEGATIVE_INFINITY : score, token);  // so that one NaN makes the row's best not finite
  }
  best = best.of_block();
  if (threadIdx.x == 0) bests[chunk] = best;
}
