// AVX2 with FMA and F16C: Intel since Haswell, AMD since Zen. A second build adds AVX-VNNI, for Intel's desktops
// and laptops since Alder Lake, which have no AVX-512.
#pragma once

#include <immintrin.h>

namespace fireside {

constexpr int kTileRows = 4;

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

INLINE Floats widen(const int8_t* from) {
    return to_floats(Ints(_mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from)))));
}
INLINE Floats widen(const int16_t* from) { return to_floats(Ints(_mm256_cvtepi16_epi32(load<__m128i>(from)))); }
INLINE Floats widen_halves(const void* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }
INLINE Floats widen_bfloats(const void* from) {
    return Floats(Words(_mm256_cvtepu16_epi32(load<__m128i>(from))) << 16);
}

INLINE __m128i to_shorts(Ints values) {
    return _mm_packs_epi32(_mm256_castsi256_si128(__m256i(values)), _mm256_extracti128_si256(__m256i(values), 1));
}
INLINE void store_narrow(int8_t* to, Ints values) { store(to, _mm_packs_epi16(to_shorts(values), __m128i{})[0]); }
INLINE void store_narrow(int16_t* to, Ints values) { store(to, to_shorts(values)); }

#if defined(FIRESIDE_AVXVNNI)

template <class Input>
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

// Sixteen products of at most 15 * 127 fit in a short, so sums of bytes are widened only once, at the end.
template <class Input>
struct Dot {
    __m256i sum;

    INLINE void start(int32_t) { sum = __m256i{}; }
    INLINE void add(Words codes, Ints inputs) {
        sum = sizeof(Input) == 1 ? _mm256_add_epi16(sum, _mm256_maddubs_epi16(__m256i(codes), __m256i(inputs)))
                                 : _mm256_add_epi32(sum, _mm256_madd_epi16(__m256i(codes), __m256i(inputs)));
        asm("" : "+x"(sum));  // or GCC regroups the additions into a tree, whose terms overflow the 16 registers
    }
    INLINE Ints finish(int32_t first) const {
        return Ints(sizeof(Input) == 1 ? _mm256_madd_epi16(sum, _mm256_set1_epi16(1)) : sum) + first;
    }
};

#endif

}  // namespace fireside
