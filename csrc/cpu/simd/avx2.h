// AVX2 with FMA and F16C: Intel since Haswell, AMD since Zen. A second build adds AVX-VNNI, for Intel's desktops
// and laptops since Alder Lake, which have no AVX-512.
#pragma once

#include <immintrin.h>

namespace fireside {

constexpr int kTileRows = 4;

constexpr bool kFusesMultiplyAdd = true;
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

INLINE __m128i eight_bytes(const int8_t* from) { return _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)); }
INLINE Vector<int16_t> widen_to_shorts(const int8_t* from) {
    return Vector<int16_t>(_mm_cvtepi8_epi16(eight_bytes(from)));
}
INLINE Ints widen_to_ints(const int8_t* from) { return Ints(_mm256_cvtepi8_epi32(eight_bytes(from))); }
INLINE Ints widen_to_ints(const int16_t* from) { return Ints(_mm256_cvtepi16_epi32(load<__m128i>(from))); }
INLINE Floats widen_halves(const void* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
INLINE Floats widen_bfloats(const void* from) {
    return Floats(Words(_mm256_cvtepu16_epi32(load<__m128i>(from))) << 16);
}

INLINE __m128i to_shorts(Ints values) {
    return _mm_packs_epi32(_mm256_castsi256_si128(__m256i(values)), _mm256_extracti128_si256(__m256i(values), 1));
}
INLINE void store_narrow(int8_t* to, Ints values) { store(to, _mm_packs_epi16(to_shorts(values), __m128i{})[0]); }
INLINE void store_narrow(int16_t* to, Ints values) { store(to, to_shorts(values)); }

INLINE Words look_up_bytes(Words table, Words indices) {
    return Words(_mm256_shuffle_epi8(__m256i(table), __m256i(indices)));
}

#if defined(FIRESIDE_AVXVNNI)

constexpr bool kDotsAreUnsigned = true, kDotsSumInShorts = false;

template <class Input, int Top>
struct Dot {
    Ints sum;

    INLINE void start(int32_t first) { sum = splat(first); }
    INLINE void add(Words codes, Ints inputs) {
        if constexpr (sizeof(Input) == 1) asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(inputs));
        if constexpr (sizeof(Input) == 2) asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(inputs));
    }
    INLINE Ints finish(int32_t) const { return sum; }
};

#else

constexpr bool kDotsAreUnsigned = false, kDotsSumInShorts = true;

// Sums of bytes are widened only when a short could take no more, which for 4-bit codes is once, at the end.
template <class Input, int Top>
struct Dot {
    static constexpr int kSteps = sizeof(Input) == 2 ? 16 : 129 / std::min(Top, 127);  // of two products in a short
    __m256i sum;
    Ints earlier;
    int steps;  // known to the compiler, since callers unroll

    INLINE void start(int32_t) { sum = __m256i{}, earlier = Ints{}, steps = 0; }
    INLINE void add(Words codes, Ints inputs) {
        if (steps > 0 && steps % kSteps == 0) {
            earlier += widened(), sum = __m256i{};
            asm("" : "+x"(earlier));
        }
        ++steps;
        __m256i a = __m256i(codes), b = __m256i(inputs);
        if constexpr (Top > 127) b = _mm256_sign_epi8(b, a), a = _mm256_abs_epi8(a);
        sum = sizeof(Input) == 1 ? _mm256_add_epi16(sum, _mm256_maddubs_epi16(a, b))
                                 : _mm256_add_epi32(sum, _mm256_madd_epi16(a, b));
        asm("" : "+x"(sum));  // or GCC regroups the additions into a tree, whose terms overflow the 16 registers
    }
    INLINE Ints widened() const {
        return Ints(sizeof(Input) == 1 ? _mm256_madd_epi16(sum, _mm256_set1_epi16(1)) : sum);
    }
    INLINE Ints finish(int32_t first) const { return widened() + earlier + first; }
};

#endif

}  // namespace fireside
