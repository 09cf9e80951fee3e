// Finds the repeats that DRY penalises.
#pragma once
#include "sampling.cuh"

constexpr int LONGEST_REPEAT = 50;  // as in `fireside.engine.sampling.processors.dry`
constexpr int INDEX_BITS = 26;

// The tokens that DRY searches, with the bytes that each token of the vocabulary spells.
struct Recent {
  const int* tokens;
  int count;
  const int* starts;
  const unsigned char* bytes;

  int length(int index) const { return starts[tokens[index] + 1] - starts[tokens[index]]; }

  // Counted from the first byte of tokens[index]. -1 if it is not within `reach` tokens of that.
  int byte_at(int index, int offset, int reach) const {
    const int first = max(index - reach, 0), last = min(index + reach, count - 1);
    for (; offset < 0; offset += length(index)) {
      if (--index < first) return -1;
    }
    while (offset >= length(index)) {
      offset -= length(index);
      if (++index > last) return -1;
    }
    return bytes[starts[tokens[index]] + offset];
  }

  bool is_in_breaker(int index, const int* breakers) const {
    const int own = length(index);
    int reach = 0;
    for (const int* each = breakers; *each; each += 1 + *each) reach = max(reach, *each - 1);
    for (const int* each = breakers; *each; each += 1 + *each) {
      for (int start = 1 - *each; start < own; start++) {
        int matched = 0;
        while (matched < *each && byte_at(index, start + matched, reach) == each[1 + matched]) matched++;
        if (matched == *each) return true;
      }
    }
    return !own;
  }
};

// For each token of a chunk: the longest repeat that it would lengthen, above the index at which it last did so.
// The whole block calls this, and `repeats` starts as zeros.
inline void find_repeats(const Recent& recent, const Settings& settings, int first_token, u32* repeats) {
  const int back = threadIdx.x + 1, last = recent.count - 1;
  const bool breaks =
      back > min(LONGEST_REPEAT, last) || recent.is_in_breaker(recent.count - back, settings.breakers());
  const int longest = blockDim.x - across_block<Max>(breaks ? int(blockDim.x - threadIdx.x) : 0);
  for (int index = 1 + threadIdx.x; index <= last; index += blockDim.x) {
    const u32 token = recent.tokens[index] - first_token;
    if (token >= CHUNK_TOKENS) continue;
    int length = 0;
    while (length < min(longest, index) && recent.tokens[index - 1 - length] == recent.tokens[last - length]) length++;
    if (length >= settings.dry_allowed_length) atomicMax(&repeats[token], u32(length) << INDEX_BITS | index);
  }
}

inline float dry_penalty(const Recent& recent, const Settings& settings, u32 repeat) {
  if (!repeat || recent.is_in_breaker(repeat % (1 << INDEX_BITS), settings.breakers())) return 0;
  return settings.dry_multiplier * powf(settings.dry_base, int(repeat >> INDEX_BITS) - settings.dry_allowed_length);
}
