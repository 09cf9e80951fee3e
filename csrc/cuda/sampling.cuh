// What the sampler's two kernels share. `fireside.engine.sampling` defines what they compute.
//
// Compiled with MAX_BIASES and CHUNK_TOKENS, to a multiple of which a row's scores are padded.
#pragma once
#include "numbers.cuh"

// `sampler.py` writes these fields in this order.
struct Settings {
  u32 seed;
  int prompt_tokens, top_k, repetition_range, repetition_decay, bias_count;
  float temperature, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty;
  int biased_tokens[MAX_BIASES];
  float biases[MAX_BIASES];
};

// The highest value offered, and the first token that had it. Token 0 stands in if none is a number.
struct Best {
  float value = NEGATIVE_INFINITY;
  int token = 0;

  void offer(float other, int its_token) {
    if (other > value) value = other, token = its_token;
  }

  Best of_block() const {
    const u64 best = across_block<Max>(rank_of(value, token));
    return {from_sortable(best >> 32), index_in(best)};
  }
};
