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
INLINE Floats widen_bfloats(const void* from) { return Floats(Words(_mm512_cvtepu16_epi32(load<__m256i>(from))) << 16); }

INLINE void store_bytes(int8_t* to, Ints values) { store(to, _mm512_cvtepi32_epi8(__m512i(values))); }

template <int Bits>
struct Dot {
    static constexpr int kBias = 1 << (Bits - 1);  // vpdpbusd takes the codes unsigned, just as they are stored

    static INLINE Words prepare(Words codes) { return codes; }
    static INLINE Ints start(int32_t first) { return splat(first); }
    static INLINE Ints add(Ints sum, Words codes, Ints inputs) {
        // As an intrinsic, GCC copies the sum to another register and back around each use.
        asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(inputs));
        return sum;
    }
    static INLINE Ints finish(Ints sum, int32_t) { return sum; }
};

}  // namespace fireside
