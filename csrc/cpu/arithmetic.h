// Small pieces of arithmetic that several kernels share.
#pragma once

#include <bit>
#include <cmath>

#include "operations.h"
#include "simd.h"

namespace fireside {

// Adding 1.5 * 2^23 leaves the nearest integer in a float's low bits.
INLINE Ints round_to_ints(Floats values) {
    const Floats shift = splat(0x1.8p23f);
    return Ints(Words(values + shift) - Words(shift));
}

// e^x to about one part in a million. It is exactly 0 below -87, and stops growing at e^88.
INLINE Floats exponential(Floats x) {
    const Floats bounded = x > 88.0f ? splat(88.0f) : x;
    const Ints twos = round_to_ints(bounded * 1.44269504f);
    const Floats rest = multiply_add(to_floats(twos), splat(-0.693147181f), bounded);
    Floats series = splat(1.0f / 720);
    for (const float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f})
        series = multiply_add(series, rest, splat(term));
    return x < -87.0f ? Floats{} : series * Floats((Words(twos) + 127) << 23);
}

// cap * tanh(x / cap)
INLINE Floats soft_capped(Floats x, float cap) { return cap - 2 * cap / (exponential(x * (2 / cap)) + 1.0f); }

// x * sigmoid(argument)
INLINE Floats times_sigmoid(Floats x, Floats argument) { return x / (1.0f + exponential(-argument)); }
INLINE float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

INLINE Floats gated(Floats gate, Floats up, Activation activation) {
    if (activation == Activation::silu) return times_sigmoid(gate, gate) * up;
    // (1 + tanh(u)) / 2 is the sigmoid of 2u.
    if (activation == Activation::gelu_tanh)
        return times_sigmoid(gate, 1.59576912f * (gate + 0.044715f * gate * gate * gate)) * up;
    const Floats limit = splat(7.0f), held = gate > limit ? limit : gate;
    return times_sigmoid(held, 1.702f * held) * ((up > limit ? limit : larger(-limit, up)) + 1.0f);
}

INLINE float sum_of_squares(const float* x, int64_t width) {
    Floats squares{};
    for (int64_t i = 0; i < width; i += kLanes) {
        const Floats values = load_up_to(x + i, width - i);
        squares = multiply_add(values, values, squares);
    }
    return fold(squares, plus);
}

// RMS normalisation; `out` may be `x`.
inline void normalize(const float* x, const float* weight, float epsilon, int64_t width, float* out) {
    const float factor = 1 / std::sqrt(sum_of_squares(x, width) / float(width) + epsilon);
    for (int64_t i = 0; i < width; ++i) out[i] = x[i] * factor * weight[i];
}

// The scale that maps the largest of `count` values, a multiple of kLanes, to the integer `top`.
// Magnitudes are compared as bits, where NaN is the largest, so that it reaches the result.
INLINE float scale_for(const float* values, int64_t count, float top) {
    Ints largest{};
    for (int64_t i = 0; i < count; i += kLanes) largest = larger(largest, load<Ints>(values + i) & 0x7fffffff);
    constexpr int32_t kFloor = std::bit_cast<int32_t>(1e-30f);  // keeps 1 / scale finite
    return std::bit_cast<float>(std::max(fold(largest, larger), kFloor)) * (1 / top);
}

}  // namespace fireside
