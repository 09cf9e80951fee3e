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

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

INLINE Floats widen(const int8_t* from) { return to_floats(Ints(_mm512_cvtepi8_epi32(load<__m128i>(from)))); }
INLINE Floats widen(const int16_t* from) { return to_floats(Ints(_mm512_cvtepi16_epi32(load<__m256i>(from)))); }
INLINE Floats widen_halves(const void* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }
INLINE Floats widen_bfloats(const void* from) {
    return Floats(Words(_mm512_cvtepu16_epi32(load<__m256i>(from))) << 16);
}

INLINE void store_narrow(int8_t* to, Ints values) { store(to, _mm512_cvtepi32_epi8(__m512i(values))); }
INLINE void store_narrow(int16_t* to, Ints values) { store(to, _mm512_cvtepi32_epi16(__m512i(values))); }

template <class Input>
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
