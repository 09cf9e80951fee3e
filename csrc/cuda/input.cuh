// Turns a row of activations into what a packed matrix multiplies: bfloat16, weighted by the norm, in the order of
// the stored columns, and padded with zeros. The norm's 1 / rms multiplies the results instead, so that nothing has
// to wait for the sum of squares.
//
// Compiled with IN_TYPE, IN_VECTOR (how many can be loaded at once), INPUTS, COLUMNS, NORM and ORDERED.
#pragma once
#include "numbers.cuh"

constexpr unsigned short NO_COLUMN = 0xffff;

struct alignas(16) StagedRow {
  bf16 values[COLUMNS];
  float squares[LANES];  // summed by each warp
};

template <int THREADS>
class Stager {
 public:
  // Reads only constants, so it can come before `await_inputs`. columns[i] is the column that multiplies input i.
  Stager(StagedRow& row, const float* norm_weights, const unsigned short* columns) : row(row) {
    UNROLLED for (int i = 0; i < ROUNDS; i++) {
      if (!has(i)) break;
      if (NORM) weights[i] = load<IN_VECTOR>(norm_weights + first(i));
      if (ORDERED) places[i] = load<IN_VECTOR>(columns + first(i));
    }
    for (int i = (ORDERED ? 0 : INPUTS) + threadIdx.x; i < COLUMNS; i += THREADS) row.values[i].bits = 0;
    if (ORDERED) __syncthreads();
  }

  // Act-order is a scatter in shared memory: a gather from global memory would fetch a sector for every number.
  void stage(const IN_TYPE* x) {
    Vector<IN_TYPE, IN_VECTOR> loaded[ROUNDS];
    UNROLLED for (int i = 0; i < ROUNDS; i++) {
      if (has(i)) loaded[i] = load<IN_VECTOR>(x + first(i));
    }
    float squares = 0;
    UNROLLED for (int i = 0; i < ROUNDS; i++) {
      if (!has(i)) break;
      float values[IN_VECTOR];
      UNROLLED for (int j = 0; j < IN_VECTOR; j++) {
        values[j] = loaded[i].at[j];
        squares += values[j] * values[j];
        if (NORM) values[j] *= weights[i].at[j];
        if (ORDERED && places[i].at[j] != NO_COLUMN) row.values[places[i].at[j]] = bf16(values[j]);
      }
      if (!ORDERED) store(row.values + first(i), values);
    }
    if (NORM) {
      squares = across_lanes<Sum>(squares);
      if (lane() == 0) row.squares[warp()] = squares;
    }
    __syncthreads();
  }

  // For a product in a later kernel.
  void write(bf16* staged, float* gains, int place, float epsilon) const {
    auto* target = reinterpret_cast<uint4*>(staged + size_t(place) * COLUMNS);
    for (int i = threadIdx.x; i < COLUMNS / 8; i += THREADS) target[i] = reinterpret_cast<uint4*>(row.values)[i];
    if (threadIdx.x == 0) gains[place] = gain(epsilon);
  }

  // What the row's products must be multiplied by.
  float gain(float epsilon) const {
    if (!NORM) return 1;
    float squares = 0;
    UNROLLED for (int i = 0; i < THREADS / LANES; i++) squares += row.squares[i];
    return rsqrtf(squares * (1.f / INPUTS) + epsilon);
  }

 private:
  static constexpr int ROUNDS = ceil_div(INPUTS, THREADS * IN_VECTOR);
  static int first(int round) { return (round * THREADS + threadIdx.x) * IN_VECTOR; }
  static bool has(int round) { return round < ROUNDS - 1 || first(round) < INPUTS; }

  StagedRow& row;
  Vector<float, IN_VECTOR> weights[ROUNDS];
  Vector<unsigned short, IN_VECTOR> places[ROUNDS];
};
