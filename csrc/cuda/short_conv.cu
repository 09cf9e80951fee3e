// The gated short convolution. A block takes some channels (blockIdx.y) of one row. A state is [tap][channel].
//
// A sequence may overwrite the entry that it starts from, so only the block of its first row touches the state: that
// block also takes the other rows that reach back into it, and makes all the sequence's stores.
#include "recurrent.cuh"

extern "C" __global__ void __launch_bounds__(WARPS * LANES) short_conv(const Recurrence params, const float* biases) {
  const int row = blockIdx.x, wanted = blockIdx.y * blockDim.x + threadIdx.x, channel = min(wanted, CHANNELS - 1);
  const bool is_first = !params.same_sequence(row, row - 1), exists = wanted < CHANNELS;
  if (!is_first && !params.same_sequence(row, row - (TAPS - 1))) return;

  Filter filter;
  filter.read(params.conv, channel);
  const float bias = biases ? biases[channel] : 0;
  History first;
  if (is_first && params.state_reads[row] >= 0 && exists) {
    first.read(params.entry(params.state_reads[row]) + channel, CHANNELS);
  }
  await_inputs();

  const auto input_at = [&](int at) { return params.x_row(at)[channel] * params.x_row(at)[2 * CHANNELS + channel]; };
  History history = is_first ? first : first.moved_on(0, row, input_at);
  for (int at = row; at < row + (is_first ? TAPS - 1 : 1) && params.same_sequence(row, at); at++) {
    const float output = (filter.convolve(history, input_at(at)) + bias) * params.x_row(at)[CHANNELS + channel];
    if (exists) params.out_row(at)[channel] = bf16(output);
  }
  if (!is_first) return;

  // A prompt has few stores, so the whole block looks for them before each warp goes through its findings.
  const auto is_stored = [&](int at) {
    return params.same_sequence(row, at) & (params.state_writes[params.nearest_row(at)] >= 0);
  };
  for (int start = row; params.same_sequence(row, start); start += WARPS * LANES) {
    if (!__syncthreads_or(is_stored(start + threadIdx.x))) continue;
    for (int some = start; some < start + WARPS * LANES && params.same_sequence(row, some); some += LANES) {
      for_chosen_lanes(is_stored(some + lane()), [&](int i) {
        const History stored = first.moved_on(row, some + i + 1, input_at);
        if (exists) stored.write(params.entry(params.state_writes[some + i]) + channel, CHANNELS);
      });
    }
  }
}
