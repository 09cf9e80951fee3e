// Chooses a row's experts and weighs them. A block of one warp takes a row.
//
// Compiled with EXPERTS, CHOSEN (at most LANES) and RENORMALIZE.
#include "numbers.cuh"

extern "C" __global__ void route(const float* scores, const float* scales, int* choices, float* weights) {
  scores += size_t(blockIdx.x) * EXPERTS;
  await_inputs();
  u64 last = 0;
  int choice = 0;  // lane i keeps the i-th
  for (int place = 0; place < CHOSEN; place++) {
    u64 best = 0;
    for (int expert = lane(); expert < EXPERTS; expert += LANES) {
      const u64 rank = rank_of(scores[expert], expert);
      if (place == 0 || rank < last) best = max(best, rank);
    }
    last = across_lanes<Max>(best);
    if (lane() == place) choice = index_in(last);
  }

  const float top = scores[__shfl_sync(ALL_LANES, choice, 0)];
  const float odds = lane() < CHOSEN ? expf(scores[choice] - top) : 0;
  float total = RENORMALIZE ? odds : 0;
  for (int expert = lane(); !RENORMALIZE && expert < EXPERTS; expert += LANES) total += expf(scores[expert] - top);
  total = across_lanes<Sum>(total);
  if (lane() < CHOSEN) {
    choices[blockIdx.x * CHOSEN + lane()] = choice;
    weights[blockIdx.x * CHOSEN + lane()] = odds / total * (scales ? scales[choice] : 1);
  }
}
