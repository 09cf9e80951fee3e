// What the recurrent kernels share: their arguments, and the causal convolution.
//
// Only a layer's own call writes its state, and that last did so in an earlier step. So, like the batch's tables,
// the state may be read before `await_inputs`.
//
// Compiled with TAPS, CHANNELS (of the convolution) and STATE_FLOATS (of an entry).
#pragma once
#include "numbers.cuh"

// `recurrent.py` passes these fields in this order.
struct Recurrence {
  const bf16* x;
  bf16* out;
  float* state;
  const int *slots, *state_reads, *state_writes;
  const float* conv;
  int x_stride, out_stride, first_row, end_row;  // the launch takes whole sequences between these rows

  const bf16* x_row(int row) const { return x + size_t(row) * x_stride; }
  bf16* out_row(int row) const { return out + size_t(row) * out_stride; }
  float* entry(int index) const { return state + size_t(index) * STATE_FLOATS; }
  int nearest_row(int row) const { return min(max(row, first_row), end_row - 1); }

  // With no branch, so that its reads can be in flight with others.
  bool same_sequence(int row, int other) const {
    return (slots[nearest_row(other)] == slots[row]) & (other == nearest_row(other));
  }
};

// One channel's inputs before some row, the oldest first.
struct History {
  float inputs[TAPS - 1] = {};

  void read(const float* from, int stride) {
    UNROLLED for (int i = 0; i < TAPS - 1; i++) inputs[i] = from[i * stride];
  }

  void write(float* to, int stride) const {
    UNROLLED for (int i = 0; i < TAPS - 1; i++) to[i * stride] = inputs[i];
  }

  void push(float newest) {
    UNROLLED for (int i = 0; i < TAPS - 2; i++) inputs[i] = inputs[i + 1];
    inputs[TAPS - 2] = newest;
  }

  // What this history, which is that before `first_row`, has become before `row`.
  template <typename InputAt>
  History moved_on(int first_row, int row, InputAt input_at) const {
    History later = *this;
    UNROLLED for (int back = TAPS - 1; back > 0; back--) {
      if (row - back >= first_row) later.push(input_at(row - back));
    }
    return later;
  }
};

// One channel's weights.
struct Filter {
  float taps[TAPS];

  void read(const float* conv, int channel) {
    UNROLLED for (int i = 0; i < TAPS; i++) taps[i] = conv[i * CHANNELS + channel];
  }

  // Also moves the history on.
  float convolve(History& history, float newest) const {
    float sum = taps[TAPS - 1] * newest;
    UNROLLED for (int i = 0; i < TAPS - 1; i++) sum += taps[i] * history.inputs[i];
    history.push(newest);
    return sum;
  }
};

// Calls body(lane) for each lane of the warp on which `chosen` is true, in order.
template <typename Body>
inline void for_chosen_lanes(bool chosen, Body body) {
  for (u32 left = __ballot_sync(ALL_LANES, chosen); left; left &= left - 1) body(__ffs(left) - 1);
}
