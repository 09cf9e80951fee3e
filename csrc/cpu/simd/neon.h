// NEON with the dot-product extension: Apple silicon, Graviton 2, Raspberry Pi 5 and later.
#pragma once

#include <arm_neon.h>

namespace fireside {

constexpr int kTileRows = 8;

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

INLINE Floats widen(const int8_t* from) {
    const int16x8_t shorts = vmovl_s8(vcreate_s8(load<uint32_t>(from)));
    return vcvtq_f32_s32(vmovl_s16(vget_low_s16(shorts)));
}
INLINE Floats widen(const int16_t* from) { return vcvtq_f32_s32(vmovl_s16(vld1_s16(from))); }
INLINE Floats widen_halves(const void* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
INLINE Floats widen_bfloats(const void* from) { return Floats(vshll_n_u16(load<uint16x4_t>(from), 16)); }

INLINE void store_bytes(int8_t* to, Ints values) { store(to, __builtin_convertvector(values, Vector<int8_t>)); }

// sdot takes both sides signed. Four-bit codes pass as they are, and eight-bit ones have their top bit flipped.
template <int Bits>
struct Dot {
    static constexpr int kBias = Bits == 4 ? 8 : 0;

    static INLINE Words prepare(Words codes) { return Bits == 4 ? codes : codes ^ 0x80808080; }
    static INLINE Ints start(int32_t first) { return splat(first); }
    static INLINE Ints add(Ints sum, Words codes, Ints inputs) {
        return vdotq_s32(sum, int8x16_t(codes), int8x16_t(inputs));
    }
    static INLINE Ints finish(Ints sum, int32_t) { return sum; }
};

}  // namespace fireside
