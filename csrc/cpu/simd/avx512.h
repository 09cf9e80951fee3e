// AVX-512 with VNNI: Intel since Cascade Lake and Ice Lake, AMD since Zen 4.
#pragma once

// GCC 12 warns of the undefined vectors in its own header.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

namespace fireside {

constexpr int kTileRows = 8;

constexpr bool kFusesMultiplyAdd = true;
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

INLINE Vector<int16_t> widen_to_shorts(const int8_t* from) {
    return Vector<int16_t>(_mm256_cvtepi8_epi16(load<__m128i>(from)));
}
INLINE Ints widen_to_ints(const int8_t* from) { return Ints(_mm512_cvtepi8_epi32(load<__m128i>(from))); }
INLINE Ints widen_to_ints(const int16_t* from) { return Ints(_mm512_cvtepi16_epi32(load<__m256i>(from))); }
INLINE Floats widen_halves(const void* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
INLINE Floats widen_bfloats(const void* from) {
    return Floats(Words(_mm512_cvtepu16_epi32(load<__m256i>(from))) << 16);
}

INLINE void store_narrow(int8_t* to, Ints values) { store(to, _mm512_cvtepi32_epi8(__m512i(values))); }
INLINE void store_narrow(int16_t* to, Ints values) { store(to, _mm512_cvtepi32_epi16(__m512i(values))); }

INLINE Words look_up_bytes(Words table, Words indices) {
    return Words(_mm512_shuffle_epi8(__m512i(table), __m512i(indices)));
}

// One permutation looks up 32 indices among 64 entries, which even for 2,048 entries beats gathering them.
template <int Entries>
INLINE __m512i permuted(const uint16_t* table, __m512i indices) {
    if constexpr (Entries == 64) {
        return _mm512_permutex2var_epi16(load<__m512i>(table), indices, load<__m512i>(table + 32));
    } else {
        constexpr int kHalf = Entries / 2;
        const __mmask32 is_high = _mm512_test_epi16_mask(indices, _mm512_set1_epi16(kHalf));
        return _mm512_mask_blend_epi16(is_high, permuted<kHalf>(table, indices),
                                       permuted<kHalf>(table + kHalf, indices));
    }
}

template <int Entries>
INLINE void look_up_shorts(const uint16_t* table, Words& indices) {
    indices = Words(permuted<Entries>(table, __m512i(indices)));
}

constexpr bool kDotsAreUnsigned = true, kDotsSumInShorts = false;

template <class Input, int Top>
struct Dot {
    Ints sum;

    INLINE void start(int32_t first) { sum = splat(first); }
    // With the intrinsics, GCC copies the sum to another register and back around each use.
    INLINE void add(Words codes, Ints inputs) {
        if constexpr (sizeof(Input) == 1) asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(inputs));
        if constexpr (sizeof(Input) == 2) asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(inputs));
    }
    INLINE Ints finish(int32_t) const { return sum; }
};

}  // namespace fireside
