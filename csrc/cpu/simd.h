// The vectors that every kernel is written in. Arithmetic comes from the compiler's vector extensions; each
// instruction set adds, in a file of its own, the few things that those cannot say:
//
//   kTileRows             rows that a kernel works on at once, as many as the registers hold
//   multiply_add          a * b + c, rounded once if kFusesMultiplyAdd
//   widen_to_ints,        load kLanes narrower numbers
//   widen_to_shorts,
//   widen_halves,
//   widen_bfloats
//   store_narrow          store Ints as bytes or shorts, in which they fit
//   look_up_bytes         replaces each byte, which is below 16, with that one of a table that repeats every 16
//   look_up_shorts        replaces each short with that one of a table in memory; AVX-512 alone has its own
//   Dot<Input, Top>       a sum in each lane of the products of its four bytes, or two shorts, over at most 32
//                         columns. Inputs are signed. Codes are below 256 in shorts, and at most `Top` in bytes, where
//                         those above 127 are negative unless kDotsAreUnsigned. The sum's first term is given to
//                         both `start` and `finish`, to be added by the one that can.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "integers.h"

namespace fireside {

#if defined(FIRESIDE_AVX512)
constexpr int kLanes = 16;
#elif defined(FIRESIDE_AVX2) || defined(FIRESIDE_AVXVNNI)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
constexpr int kMostLanes = 16;  // layouts are padded to this, so that their sizes are the same everywhere

template <class T, int Lanes>
struct VectorOf {
    typedef T type __attribute__((vector_size(sizeof(T) * Lanes)));
};
template <class T, int Lanes = kLanes>
using Vector = typename VectorOf<T, Lanes>::type;

using Floats = Vector<float>;
using Ints = Vector<int32_t>;
using Words = Vector<uint32_t>;

template <class V>
INLINE V load(const void* from) {
    V vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
}

template <class V>
INLINE void store(void* to, V vector) {
    std::memcpy(to, &vector, sizeof vector);
}

// Only as far as the L2 cache, which can await several times as many lines as L1 can.
INLINE void fetch_line(const void* address) { __builtin_prefetch(address, 0, 2); }
INLINE void fetch_lines(const void* start, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += kLineBytes) fetch_line(static_cast<const char*>(start) + at);
}

INLINE Floats splat(float value) { return value - Floats{}; }
INLINE Ints splat(int32_t value) { return value - Ints{}; }
INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }

}  // namespace fireside

#if defined(FIRESIDE_AVX512)
#include "simd/avx512.h"
#elif defined(FIRESIDE_AVX2) || defined(FIRESIDE_AVXVNNI)
#include "simd/avx2.h"
#elif defined(FIRESIDE_NEON)
#include "simd/neon.h"
#else
#include "simd/portable.h"
#endif

namespace fireside {

template <class T>
INLINE Floats widen(const T* from) {
    return to_floats(widen_to_ints(from));
}

#if !defined(FIRESIDE_AVX512)
// In memory and two at a time, which is quicker than gathering them or inserting each in a register.
template <int Entries>
INLINE void look_up_shorts(const uint16_t* table, Words& indices) {
    uint8_t* shorts = reinterpret_cast<uint8_t*>(&indices);
    asm("" : "+r"(shorts));  // or the compiler inserts them after all
    UNROLL for (int i = 0; i < 4 * kLanes; i += 4) {
        const uint32_t both = load<uint32_t>(shorts + i);
        store(shorts + i, uint32_t(table[both & 0xffff]) | uint32_t(table[both >> 16]) << 16);
    }
}
#endif

// The first `count` lanes, or all of them; the rest are zero.
INLINE Floats load_up_to(const float* from, int64_t count) {
    if (count >= kLanes) [[likely]]
        return load<Floats>(from);
    float padded[kLanes] = {};
    std::copy_n(from, count, padded);
    return load<Floats>(padded);
}

INLINE void store_up_to(float* to, Floats values, int64_t count) {
    if (count >= kLanes) [[likely]]
        return store(to, values);
    float padded[kLanes];
    store(padded, values);
    std::copy_n(padded, count, to);
}

INLINE Ints lane_numbers() {
    static constexpr int32_t kNumbers[kMostLanes] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load<Ints>(kNumbers);
}

// Both take vectors of any width, or numbers.
inline constexpr auto larger = [](auto a, auto b) { return a > b ? a : b; };
inline constexpr auto plus = [](auto a, auto b) { return a + b; };

// Folds the lanes into one number, by halves.
template <class V, class Combine>
INLINE auto fold(V vector, Combine combine) {
    using T = std::remove_cvref_t<decltype(vector[0])>;
    constexpr int kHalf = sizeof vector / sizeof(T) / 2;
    if constexpr (kHalf == 1) {
        return T(combine(T(vector[0]), T(vector[1])));
    } else {
        Vector<T, kHalf> halves[2];
        std::memcpy(halves, &vector, sizeof vector);
        return fold(combine(halves[0], halves[1]), combine);
    }
}

}  // namespace fireside
