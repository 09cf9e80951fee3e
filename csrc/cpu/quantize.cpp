// Rounds a 16-bit matrix to symmetric groups; fireside/quantization/rtn.py has the method. A lane takes one row.
#include "arithmetic.h"
#include "workspace.h"

namespace fireside {
namespace {

constexpr int kGroup = 32;
using Group = Floats[kGroup];

INLINE Floats magnitude(Floats values) { return Floats(Ints(values) & 0x7fffffff); }
INLINE Floats inverse(Floats values) { return magnitude(values) > 1e-30f ? 1.0f / values : Floats{}; }

INLINE Ints steps_of(Floats values, float middle) {
    values = values < middle - 1 ? values : splat(middle - 1);
    return round_to_ints(values > -middle ? values : splat(-middle));
}

// Adding 2^13 times its own power of two leaves a number with the 11 bits of a half.
INLINE Floats as_half(Floats values) {
    const Floats size = magnitude(values), shift = larger(Floats(Ints(size) & 0x7f800000), splat(0x1p-14f)) * 0x1p13f;
    return Floats(Ints(size + shift - shift) | (Ints(values) ^ Ints(size)));
}

// The value of the greatest size, with its sign, or NaN if any is not finite.
INLINE Floats peak_of(const Group& group) {
    Floats low = group[0], high = group[0], spoilt{};
    for (const Floats values : group)
        low = values < low ? values : low, high = larger(values, high), spoilt += values * 0;
    return spoilt != 0 ? spoilt : high > -low ? high : low;
}

INLINE Floats best_scale(const Quantize& op, const Group& group, const float* importance, Floats peak, float middle) {
    Floats best = peak / -middle, best_gain{};
    for (int64_t reach = 0; reach < op.reach_count; ++reach) {
        const Floats per_step = -inverse(peak) * (op.reaches[reach] * middle / 8);
        Floats overlap{}, energy{};
        for (int i = 0; i < kGroup; ++i) {
            const Floats steps = to_floats(steps_of(group[i] * per_step, middle));
            overlap += group[i] * importance[i] * steps;
            energy += steps * steps * importance[i];
        }
        const Floats scale = overlap * inverse(energy), gain = scale * overlap;
        best = gain > best_gain ? scale : best;
        best_gain = larger(gain, best_gain);
    }
    return best;
}

void quantize_group(const Quantize& op, int64_t row, int lanes, int64_t column) {
    alignas(kLineBytes) uint16_t stored[kGroup][kLanes] = {};
    for (int lane = 0; lane < lanes; ++lane)
        for (int i = 0; i < kGroup; ++i) stored[i][lane] = op.values[(row + lane) * op.columns + column + i];
    const Floats row_scales = op.importance ? load_up_to(op.row_scales + row, lanes) : Floats{};
    Group group;
    for (int i = 0; i < kGroup; ++i) {
        group[i] = op.format == Format::float16 ? widen_halves(stored[i]) : widen_bfloats(stored[i]);
        if (op.importance) group[i] = group[i] * op.column_scales[column + i] * row_scales;
    }

    const int bits = int(op.bits), middle = 1 << (bits - 1), per_word = 32 / bits;
    const Floats peak = peak_of(group);
    const Floats scale = as_half(op.importance ? best_scale(op, group, op.importance + column, peak, float(middle))
                                               : peak / float(-middle));
    const Floats per_step = inverse(scale);
    for (int first = 0; first < kGroup; first += per_word) {
        Words word{};
        for (int i = 0; i < per_word; ++i)
            word |= Words(steps_of(group[first + i] * per_step, float(middle)) + middle) << i * bits;
        for (int lane = 0; lane < lanes; ++lane)
            store(op.codes + ((row + lane) * op.columns + column + first) * bits / 8, uint32_t(word[lane]));
    }
    for (int lane = 0; lane < lanes; ++lane) op.scales[((row + lane) * op.columns + column) / kGroup] = scale[lane];
}

}  // namespace

void run(const Quantize& op, Workspace& workspace) {
    workspace.pool.run(divide_up(op.outputs, kLanes), [&](int64_t task, int) {
        const int lanes = int(std::min<int64_t>(kLanes, op.outputs - task * kLanes));
        for (int64_t column = 0; column < op.columns; column += kGroup)
            quantize_group(op, task * kLanes, lanes, column);
    });
}

}  // namespace fireside
