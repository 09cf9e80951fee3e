// What follows a matrix product: the norm's 1 / rms, each row's scale and bias, the gate, and storing or adding.
//
// Compiled with OUT_TYPE and ADD.
#pragma once
#include "activation.cuh"
#include "tile.cuh"

constexpr int TILE_RESULTS = GATED ? TILE_OUTPUTS / 2 : TILE_OUTPUTS;

// Adapters add to activations too.
template <int N>
inline void add_in_memory(bf16* target, const float (&values)[N]) {
  UNROLLED for (int i = 0; i < N; i++) target[i] = bf16(target[i] + values[i]);
}

// Writes N results of one row, from number `result` on among those of the tiles that start at `first_tile`.
// sums_at(i) gives N products from packed row i on, also counted from that tile.
template <typename L, int N, typename Sums>
inline void write_results(OUT_TYPE* row, int first_tile, int result, float inverse_rms, const float* row_factors,
                          Sums sums_at) {
  const int column = first_tile * TILE_RESULTS + result;
  if (column >= L::OUTPUTS) return;
  const int packed = result / TILE_RESULTS * TILE_OUTPUTS + result % TILE_RESULTS;
  const auto finished = [&](int index) {
    Vector<float, N> sums = sums_at(index);
    UNROLLED for (int i = 0; i < N; i++) {
      const float* factors = row_factors + (first_tile * TILE_OUTPUTS + index + i) * (L::ROW_SCALES + L::BIAS);
      const float scale = L::ROW_SCALES ? inverse_rms * factors[0] : inverse_rms;
      sums.at[i] = sums.at[i] * scale + (L::BIAS ? factors[L::ROW_SCALES] : 0);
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
