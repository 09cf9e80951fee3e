// The gated short convolution. A task takes some channels of one sequence; a state is [tap][channel].
#include "recurrent.h"

namespace fireside {
namespace {

constexpr int64_t kTaskChannels = 256;

void run_task(const ShortConv& op, Sequence sequence, int64_t first) {
    const int64_t width = std::min(kTaskChannels, op.channels - first);
    const auto stored = [&](int64_t entry, int64_t tap) {
        return op.state + (entry * (op.taps - 1) + tap) * op.channels + first;
    };
    float history[kMostTaps - 1][kTaskChannels] = {};
    if (const int64_t entry = op.state_reads[sequence.first_row]; entry >= 0)
        for (int64_t tap = 0; tap < op.taps - 1; ++tap) std::copy_n(stored(entry, tap), width, history[tap]);

    for (int64_t row = sequence.first_row; row < sequence.end_row; ++row) {
        for (int64_t i = 0; i < width; i += kLanes) {
            const int64_t channel = first + i, left = width - i;
            const float *b = op.x + row * op.x_stride + channel, *c = b + op.channels, *x = c + op.channels;
            const Floats input = load_up_to(b, left) * load_up_to(x, left);
            Floats sum = convolve(op, channel, left, input, history[0] + i, kTaskChannels);
            if (op.bias) sum += load_up_to(op.bias + channel, left);
            store_up_to(op.out + row * op.out_stride + channel, sum * load_up_to(c, left), left);
        }
        if (const int64_t entry = op.state_writes[row]; entry >= 0)
            for (int64_t tap = 0; tap < op.taps - 1; ++tap) std::copy_n(history[tap], width, stored(entry, tap));
    }
}

}  // namespace

void run(const ShortConv& op, Workspace& workspace) {
    const std::vector<Sequence> sequences = sequences_of(op);
    const int64_t parts = divide_up(op.channels, kTaskChannels);
    workspace.pool.run(std::ssize(sequences) * parts, [&](int64_t task, int) {
        run_task(op, sequences[task / parts], task % parts * kTaskChannels);
    });
}

}  // namespace fireside
