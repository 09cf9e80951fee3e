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

template <class T>
INLINE void store_narrow(T* to, Ints values) {
    store(to, __builtin_convertvector(values, Vector<T>));
}

template <class Input>
struct Dot {
    using Shorts = Vector<int16_t, 2 * kLanes>;
    using UnsignedShorts = Vector<uint16_t, 2 * kLanes>;
    Ints sum;

    static INLINE Ints low_shorts(Ints pairs) { return Ints(Words(pairs) << 16) >> 16; }
    static INLINE Shorts low_bytes(Shorts pairs) { return Shorts(UnsignedShorts(pairs) << 8) >> 8; }

    INLINE void start(int32_t first) { sum = splat(first); }
    INLINE void add(Words codes, Ints inputs) {
        if constexpr (sizeof(Input) == 1) {
            const Shorts a = Shorts(codes), b = Shorts(inputs);
            const Ints pairs = Ints((a & 0xff) * low_bytes(b) + (a >> 8) * (b >> 8));
            sum += low_shorts(pairs) + (pairs >> 16);
        } else {
            sum += Ints(codes & 0xffff) * low_shorts(inputs) + Ints(codes >> 16) * (inputs >> 16);
        }
    }
    INLINE Ints finish(int32_t) const { return sum; }
};

}  // namespace fireside
