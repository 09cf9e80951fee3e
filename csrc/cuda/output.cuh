// What follows a matrix product: the norm's gain, the bias, the gate, and storing or adding to the residual.
//
// Compiled with OUT_TYPE, OUTPUTS (the width of `out`), BIAS and ADD.
#pragma once
#include "activation.cuh"
#include "record.cuh"

constexpr int TILE_RESULTS = GATED ? TILE_OUTPUTS / 2 : TILE_OUTPUTS;

// Writes N results of one row, from number `result` on among those of the tiles that start at `first_tile`.
// sums_at(i) gives N products from packed row i on, also counted from that tile.
template <int N, typename Sums>
inline void write_results(OUT_TYPE* row, int first_tile, int result, float gain, const float* bias, Sums sums_at) {
  const int column = first_tile * TILE_RESULTS + result;
  if (column >= OUTPUTS) return;
  const int packed = result / TILE_RESULTS * TILE_OUTPUTS + result % TILE_RESULTS;
  const auto finished = [&](int index) {
    Vector<float, N> sums = sums_at(index);
    UNROLLED for (int i = 0; i < N; i++) {
      sums.at[i] = sums.at[i] * gain + (BIAS ? bias[first_tile * TILE_OUTPUTS + index + i] : 0);
    }
    return sums;
  };

  Vector<float, N> results = finished(packed);
  if constexpr (GATED) {
    const Vector<float, N> ups = finished(packed + TILE_RESULTS);
    UNROLLED for (int i = 0; i < N; i++) results.at[i] = gated(results.at[i], ups.at[i]);
  }
#if ADD
  add_in_memory(row + column, results.at);  // each has one writer, so the sum is the same on every run
#else
  store(row + column, results.at);
#endif
}
