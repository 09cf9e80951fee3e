// What the recurrent operations share: finding a batch's sequences, and the causal convolution.
#pragma once

#include <vector>

#include "operations.h"
#include "simd.h"
#include "workspace.h"

namespace fireside {

constexpr int kMostTaps = 4;

struct Sequence {
    int64_t first_row, end_row;
};

// Also checks every entry of the state that they name.
inline std::vector<Sequence> sequences_of(const Recurrence& op) {
    std::vector<Sequence> sequences;
    for (int64_t row = 0; row < op.rows; ++row) {
        if (row == 0 || op.slots[row] != op.slots[row - 1]) {
            if (op.state_reads[row] != -1) checked(op.state_reads[row], op.entries);
            sequences.push_back({row, row});
        }
        if (op.state_writes[row] != -1) checked(op.state_writes[row], op.entries);
        ++sequences.back().end_row;
    }
    return sequences;
}

// Convolves up to a vector of channels, `count` of which exist, with the weights from `channel` on. `history` holds
// their earlier inputs, the oldest first and `stride` apart, and moves on by one.
INLINE Floats convolve(const Recurrence& op, int64_t channel, int64_t count, Floats newest, float* history,
                       int64_t stride) {
    Floats sum{}, input = newest;
    for (int64_t tap = op.taps - 1;; --tap) {
        sum = multiply_add(input, load_up_to(op.conv + tap * op.channels + channel, count), sum);
        if (tap == 0) return sum;
        const Floats earlier = load<Floats>(history + (tap - 1) * stride);
        store(history + (tap - 1) * stride, input);
        input = earlier;
    }
}

}  // namespace fireside
