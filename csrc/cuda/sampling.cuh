// What the sampler's two kernels share. `fireside.engine.sampling` defines what they compute.
//
// Compiled with MAX_ALTERNATIVES and CHUNK_TOKENS, to a multiple of which a row's scores are padded. `sampler.py` lays
// out the next three structs field by field.
#pragma once
#include "numbers.cuh"

// Three lists follow it in memory, so that they can be of any length.
struct Settings {
  u32 seed;
  int prompt_tokens, top_k, repetition_range, repetition_decay, dry_allowed_length, dry_range;
  int alternatives;  // -1 if not even the token's own log-probability is wanted
  int bias_count;
  float temperature, top_p, min_p, typical, repetition_penalty, presence_penalty, frequency_penalty;
  float dry_multiplier, dry_base, mirostat_tau, mirostat_eta, xtc_probability, xtc_threshold;

  float coldness() const { return min(1 / temperature, 1e30f); }
  const int* biased_tokens() const { return reinterpret_cast<const int*>(this + 1); }
  const float* biases() const { return reinterpret_cast<const float*>(biased_tokens() + bias_count); }
  // Each is its length and then its bytes, and a zero follows the last.
  const int* breakers() const { return biased_tokens() + 2 * bias_count; }
};

struct Draw {
  const Settings* settings;
  int row, slot, position, result;
  int mask;  // -1 for none
  float surprise_limit;

  int position_among(const int* positions) const { return positions ? positions[row] : position; }
};

struct Result {
  int token;
  float surprise, logprob;
  int likeliest[MAX_ALTERNATIVES];
  float logprobs[MAX_ALTERNATIVES];
};

inline u32 mix(u32 x) {
  x = (x ^ x >> 16) * 0x85EBCA6B;
  x = (x ^ x >> 13) * 0xC2B2AE35;
  return x ^ x >> 16;
}

// The random numbers of one position.
struct Noise {
  u32 stream;

  Noise(u32 seed, int position) : stream(mix(mix(seed) + position)) {}
  float uniform(u32 token) const { return ((mix(mix(token) ^ stream) >> 9) + 0.5f) * 0x1p-23f; }
  float gumbel(u32 token) const { return -logf(-logf(uniform(token))); }
  float coin() const { return uniform(1u << 31); }
};

inline float value_in(u64 rank) { return from_sortable(rank >> 32); }

// The highest value offered, and the first token that had it. Token 0 stands in if none is a number.
struct Best {
  float value = NEGATIVE_INFINITY;
  int token = 0;

  void offer(float other, int its_token) {
    if (other > value) value = other, token = its_token;
  }

  Best of_block() const {
    const u64 best = across_block<Max>(rank_of(value, token));
    return {value_in(best), index_in(best)};
  }
};

// Of a chunk of a row, so that the block which samples the row seldom has to read it all.
struct Summary {
  Best best;
  Best drawn;  // with noise, were this chunk all there is
  float mass;  // tempered, with the best weighing 1

  // The same of its logits, only for log-probabilities.
  float logits_mass;
  u64 likeliest;  // see `rank_of`
};
