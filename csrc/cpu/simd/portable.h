// Any little-endian processor: the compiler turns these into whatever vectors it has, or into plain arithmetic.
#pragma once

namespace fireside {

constexpr int kTileRows = 4;

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

template <class T>
INLINE Ints widen_to_ints(const void* from) {
    return __builtin_convertvector(load<Vector<T>>(from), Ints);
}

INLINE Floats widen(const int8_t* from) { return to_floats(widen_to_ints<int8_t>(from)); }
INLINE Floats widen(const int16_t* from) { return to_floats(widen_to_ints<int16_t>(from)); }
INLINE Floats widen_bfloats(const void* from) { return Floats(Words(widen_to_ints<uint16_t>(from)) << 16); }

INLINE Floats widen_halves(const void* from) {
    const Ints bits = widen_to_ints<uint16_t>(from), magnitude = bits & 0x7fff;
    const Ints subnormal = Ints(to_floats(magnitude) * 0x1p-24f);
    const Ints normal = (magnitude << 13) + ((127 - 15) << 23);
    const Ints not_finite = (magnitude >= 0x7c00) & 0x7f800000;
    return Floats((magnitude < 0x400 ? subnormal : normal) | not_finite | Ints(Words(bits ^ magnitude) << 16));
}

INLINE void store_bytes(int8_t* to, Ints values) { store(to, __builtin_convertvector(values, Vector<int8_t>)); }

// Multiplies the even and the odd bytes as signed 16-bit numbers, in which the sum of two products fits.
template <int Bits>
struct Dot {
    using Shorts = Vector<int16_t, 2 * kLanes>;
    using UnsignedShorts = Vector<uint16_t, 2 * kLanes>;
    static constexpr int kBias = Bits == 4 ? 8 : 0;

    static INLINE Shorts even_bytes(Shorts pairs) { return Shorts(UnsignedShorts(pairs) << 8) >> 8; }

    static INLINE Words prepare(Words codes) { return Bits == 4 ? codes : codes ^ 0x80808080; }
    static INLINE Ints start(int32_t first) { return splat(first); }
    static INLINE Ints add(Ints sum, Words codes, Ints inputs) {
        const Shorts a = Shorts(codes), b = Shorts(inputs);
        const Ints pairs = Ints(even_bytes(a) * even_bytes(b) + (a >> 8) * (b >> 8));
        return sum + (Ints(Words(pairs) << 16) >> 16) + (pairs >> 16);
    }
    static INLINE Ints finish(Ints sum, int32_t) { return sum; }
};

}  // namespace fireside
