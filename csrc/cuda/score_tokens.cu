// The sampler's first half, which many blocks share: biases, penalties and noise for one chunk of a row's tokens.
#include "sampling.cuh"

inline u32 mix(u32 x) {
  x = (x ^ x >> 16) * 0x85EBCA6B;
  x = (x ^ x >> 13) * 0xC2B2AE35;
  return x ^ x >> 16;
}

inline float gumbel_noise(u32 stream, int token) {
  const float uniform = ((mix(mix(token) ^ stream) >> 9) + 0.5f) * 0x1p-23f;
  return -logf(-logf(uniform));
}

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

extern "C" __global__ void score_tokens(const float* logits, int logits_stride, int vocabulary, const int* slots,
                                        const int* positions, const int* token_table, int token_stride,
                                        const Settings* all_settings, float* scores, float* noise, Best* bests) {
  constexpr int NEVER = 0x7fffffff;
  __shared__ float biases[CHUNK_TOKENS];
  __shared__ int ages[CHUNK_TOKENS], uses[CHUNK_TOKENS];
  const int row = blockIdx.y, first = blockIdx.x * CHUNK_TOKENS, position = positions[row];
  const size_t chunk = row * gridDim.x + blockIdx.x;
  const Settings& settings = all_settings[slots[row]];
  const int* history = token_table + size_t(slots[row]) * token_stride;
  for (int i = threadIdx.x; i < CHUNK_TOKENS; i += blockDim.x) biases[i] = 0, ages[i] = NEVER, uses[i] = 0;
  __syncthreads();
  if (threadIdx.x < settings.bias_count) {
    const u32 token = settings.biased_tokens[threadIdx.x] - first;
    if (token < CHUNK_TOKENS) biases[token] = settings.biases[threadIdx.x];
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
  __syncthreads();

  const u32 stream = mix(mix(settings.seed) + position);
  Best best;
  for (int i = threadIdx.x; i < CHUNK_TOKENS; i += blockDim.x) {
    const int token = first + i;
    const float logit = token < vocabulary ? logits[size_t(row) * logits_stride + token] : NEGATIVE_INFINITY;
    const float score = penalized(logit + biases[i], settings, ages[i], uses[i]);
    scores[chunk * CHUNK_TOKENS + i] = score;
    noise[chunk * CHUNK_TOKENS + i] = gumbel_noise(stream, token);
    best.offer(isnan(score) ? -NEGATIVE_INFINITY : score, token);  // so that one NaN makes the row's best not finite
  }
  best = best.of_block();
  if (threadIdx.x == 0) bests[chunk] = best;
}
