// Turns a row of activations into what a packed matrix multiplies: operands, weighted by the norm, in the order of
// the stored columns, and padded with zeros. The norm's 1 / rms multiplies the results instead, so that nothing has
// to wait for the sum of squares.
//
// Compiled with IN_TYPE, IN_VECTOR (how many can be loaded at once), INPUTS and NORM.
#pragma once
#include "numbers.cuh"

constexpr unsigned short NO_COLUMN = 0xffff;

template <int WIDTH>
struct alignas(16) InputRow {
  Operand values[WIDTH];
  float squares[LANES];  // summed by each warp
};

template <int WIDTH, bool REORDER>
class Prologue {
 public:
  // Reads only constants, so it can come before `await_inputs`. columns[i] is the column that multiplies input i.
  Prologue(InputRow<WIDTH>& row, const float* norm_weights, const unsigned short* columns) : row(row) {
    UNROLLED for (int i = 0; i < ROUNDS; i++) {
      if (!has(i)) break;
      if (NORM) weights[i] = load<IN_VECTOR>(norm_weights + first(i));
      if (REORDER) places[i] = load<IN_VECTOR>(columns + first(i));
    }
    for (int i = (REORDER ? 0 : INPUTS) + threadIdx.x; i < WIDTH; i += THREADS) row.values[i].bits = 0;
    if (REORDER) __syncthreads();
  }

  // Reordering is a scatter in shared memory: a gather from global memory would fetch a sector for every number.
  void prepare(const IN_TYPE* x) {
    Vector<IN_TYPE, IN_VECTOR> loaded[ROUNDS];
    UNROLLED for (int i = 0; i < ROUNDS; i++) {
      if (has(i)) loaded[i] = load<IN_VECTOR>(x + first(i));
    }
    if (SM_75) fit_float16(loaded);
    float squares = 0;
    UNROLLED for (int i = 0; i < ROUNDS; i++) {
      if (!has(i)) break;
      float values[IN_VECTOR];
      UNROLLED for (int j = 0; j < IN_VECTOR; j++) {
        values[j] = loaded[i].at[j];
        squares += values[j] * values[j];
        if (NORM) values[j] *= weights[i].at[j];
        values[j] *= scale;
        if (REORDER && places[i].at[j] != NO_COLUMN) row.values[places[i].at[j]] = Operand(values[j]);
      }
      if (!REORDER) store(row.values + first(i), values);
    }
    if (NORM) {
      squares = across_lanes<Sum>(squares);
      if (lane() == 0) row.squares[warp()] = squares;
    }
    __syncthreads();
  }

  // What the row's products must be multiplied by.
  float inverse_rms(float epsilon) const {
    if (!NORM) return 1 / scale;
    float squares = 0;
    UNROLLED for (int i = 0; i < WARPS; i++) squares += row.squares[i];
    return rsqrtf(squares * (1.f / INPUTS) + epsilon) / scale;
  }

 private:
  static constexpr int THREADS = WARPS * LANES, ROUNDS = ceil_div(INPUTS, THREADS * IN_VECTOR);
  static int first(int round) { return (round * THREADS + threadIdx.x) * IN_VECTOR; }
  static bool has(int round) { return round < ROUNDS - 1 || first(round) < INPUTS; }

  // Chooses the power of two that brings the row's largest number to between 2^14 and 2^15. Those down to a
  // billionth of it then keep the 8 bits that bfloat16 would give them.
  void fit_float16(const Vector<IN_TYPE, IN_VECTOR> (&loaded)[ROUNDS]) {
    float largest = 0x1p-64f;
    UNROLLED for (int i = 0; i < ROUNDS; i++) {
      UNROLLED for (int j = 0; j < IN_VECTOR; j++) {
        if (has(i)) largest = max(largest, fabsf(loaded[i].at[j] * (NORM ? weights[i].at[j] : 1)));
      }
    }
    largest = across_lanes<Max>(largest);
    if (lane() == 0) row.squares[warp()] = largest;
    __syncthreads();
    largest = across_lanes<Max>(row.squares[lane() % WARPS]);
    __syncthreads();
    scale = __uint_as_float(2 * 127 + 14 - (__float_as_uint(largest) >> 23) << 23);
  }

  InputRow<WIDTH>& row;
  float scale = 1;
  Vector<float, IN_VECTOR> weights[ROUNDS];
  Vector<unsigned short, IN_VECTOR> places[ROUNDS];
};
