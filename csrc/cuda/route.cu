// Chooses a row's experts and weighs them. A block of one warp takes a row.
//
// Compiled with EXPERTS, CHOSEN (at most LANES) and RENORMALIZE.
#include "numbers.cuh"

constexpr int LANE_EXPERTS = ceil_div(EXPERTS, LANES);

extern "C" __global__ void route(const float* scores, const float* scales, int* choices, float* weights) {
  scores += size_t(blockIdx.x) * EXPERTS;
  const auto expert = [](int i) { return i * LANES + lane(); };
  await_inputs();
  u32 keys[LANE_EXPERTS];  // zero once chosen, which is below every score's
  UNROLLED for (int i = 0; i < LANE_EXPERTS; i++) keys[i] = expert(i) < EXPERTS ? sortable(scores[expert(i)]) : 0;
  int choice = 0;  // lane i keeps the i-th
  float score = 0;
  for (int place = 0; place < CHOSEN; place++) {
    u32 own_best = 0, own_expert = 0;
    UNROLLED for (int i = 0; i < LANE_EXPERTS; i++) {
      if (keys[i] > own_best) own_best = keys[i], own_expert = expert(i);
    }
    const u32 best = warp_maximum(own_best);
    const int chosen = ~warp_maximum(own_best == best ? ~own_expert : 0);  // the first among equals
    UNROLLED for (int i = 0; i < LANE_EXPERTS; i++) keys[i] = expert(i) == chosen ? 0 : keys[i];
    if (lane() == place) choice = chosen, score = from_sortable(best);
  }

  const float top = __shfl_sync(ALL_LANES, score, 0);
  const float odds = lane() < CHOSEN ? expf(score - top) : 0;
  float total = odds;
  UNROLLED for (int i = 0; i < LANE_EXPERTS && !RENORMALIZE; i++) {
    if (keys[i]) total += expf(from_sortable(keys[i]) - top);
  }
  total = across_lanes<Sum>(total);
  if (lane() < CHOSEN) {
    choices[blockIdx.x * CHOSEN + lane()] = choice;
    weights[blockIdx.x * CHOSEN + lane()] = odds / total * (scales ? scales[choice] : 1);
  }
}
