// AVX2 with FMA and F16C: Intel since Haswell, AMD since Zen.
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
INLINE Floats widen_bfloats(const void* from) { return Floats(Words(_mm256_cvtepu16_epi32(load<__m128i>(from))) << 16); }

INLINE void store_bytes(int8_t* to, Ints values) {
    const __m256i all = __m256i(values);
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(all), _mm256_extracti128_si256(all, 1));
    store(to, _mm_cvtsi128_si64(_mm_packs_epi16(shorts, shorts)));
}

INLINE Ints add_pairs(__m256i shorts) { return Ints(_mm256_madd_epi16(shorts, _mm256_set1_epi16(1))); }

// Keeps GCC from regrouping a chain of additions into a tree, whose terms would not fit in 16 registers.
INLINE Ints in_order(Ints sum) {
    asm("" : "+x"(sum));
    return sum;
}

template <int Bits>
struct Dot;

// Sixteen products of at most 15 * 127 fit in 16 bits, so a block is widened once, at its end.
template <>
struct Dot<4> {
    static constexpr int kBias = 8;

    static INLINE Words prepare(Words codes) { return codes; }
    static INLINE Ints start(int32_t) { return Ints{}; }
    static INLINE Ints add(Ints sum, Words codes, Ints inputs) {
        return in_order(Ints(_mm256_add_epi16(__m256i(sum), _mm256_maddubs_epi16(__m256i(codes), __m256i(inputs)))));
    }
    static INLINE Ints finish(Ints sum, int32_t first) { return add_pairs(__m256i(sum)) + first; }
};

// Two products of 255 * 127 would saturate vpmaddubsw. So the codes are made signed, and lend the inputs their signs.
template <>
struct Dot<8> {
    static constexpr int kBias = 0;

    static INLINE Words prepare(Words codes) { return codes ^ 0x80808080; }
    static INLINE Ints start(int32_t) { return Ints{}; }
    static INLINE Ints add(Ints sum, Words codes, Ints inputs) {
        const __m256i magnitudes = _mm256_abs_epi8(__m256i(codes));
        const __m256i signed_inputs = _mm256_sign_epi8(__m256i(inputs), __m256i(codes));
        return in_order(sum + add_pairs(_mm256_maddubs_epi16(magnitudes, signed_inputs)));
    }
    static INLINE Ints finish(Ints sum, int32_t) { return sum; }
};

}  // namespace fireside
