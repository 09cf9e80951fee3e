// NEON with the dot-product extension: Apple silicon, Graviton 2, Raspberry Pi 5 and later.
#pragma once

#include <arm_neon.h>

namespace fireside {

constexpr int kTileRows = 6;

constexpr bool kFusesMultiplyAdd = true;
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

INLINE Vector<int16_t> widen_to_shorts(const int8_t* from) {
    return vget_low_s16(vmovl_s8(vcreate_s8(load<uint32_t>(from))));
}
INLINE Ints widen_to_ints(const int8_t* from) { return vmovl_s16(widen_to_shorts(from)); }
INLINE Ints widen_to_ints(const int16_t* from) { return vmovl_s16(vld1_s16(from)); }
INLINE Floats widen_halves(const void* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
INLINE Floats widen_bfloats(const void* from) { return Floats(vshll_n_u16(load<uint16x4_t>(from), 16)); }

template <class T>
INLINE void store_narrow(T* to, Ints values) {
    store(to, __builtin_convertvector(values, Vector<T>));
}

INLINE Words look_up_bytes(Words table, Words indices) {
    return Words(vqtbl1q_u8(uint8x16_t(table), uint8x16_t(indices)));
}

constexpr bool kDotsAreUnsigned = false, kDotsSumInShorts = false;

template <class Input, int Top>
struct Dot;

template <int Top>
struct Dot<int8_t, Top> {
    Ints sum;

    INLINE void start(int32_t first) { sum = splat(first); }
    INLINE void add(Words codes, Ints inputs) { sum = vdotq_s32(sum, int8x16_t(codes), int8x16_t(inputs)); }
    INLINE Ints finish(int32_t) const { return sum; }
};

// There is no dot product of shorts, so each has a sum of its own, and neighbours are added at the end.
template <int Top>
struct Dot<int16_t, Top> {
    Ints low, high;

    INLINE void start(int32_t) { low = high = Ints{}; }
    INLINE void add(Words codes, Ints inputs) {
        low = vmlal_s16(low, vget_low_s16(int16x8_t(codes)), vget_low_s16(int16x8_t(inputs)));
        high = vmlal_high_s16(high, int16x8_t(codes), int16x8_t(inputs));
    }
    INLINE Ints finish(int32_t first) const { return Ints(vpaddq_s32(low, high)) + first; }
};

}  // namespace fireside
