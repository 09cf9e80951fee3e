// Any little-endian processor: the compiler turns these into whatever vectors it has, or into plain arithmetic.
#pragma once

namespace fireside {

constexpr int kTileRows = 4;

constexpr bool kFusesMultiplyAdd = false;
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

template <class T>
INLINE Ints widen_to_ints(const T* from) {
    return __builtin_convertvector(load<Vector<T>>(from), Ints);
}

INLINE Vector<int16_t> widen_to_shorts(const int8_t* from) {
    return __builtin_convertvector(load<Vector<int8_t>>(from), Vector<int16_t>);
}

INLINE Ints widen_bits(const void* from) { return __builtin_convertvector(load<Vector<uint16_t>>(from), Ints); }
INLINE Floats widen_bfloats(const void* from) { return Floats(Words(widen_bits(from)) << 16); }

INLINE Floats widen_halves(const void* from) {
    const Ints bits = widen_bits(from), magnitude = bits & 0x7fff;
    const Ints subnormal = Ints(to_floats(magnitude) * 0x1p-24f);
    const Ints normal = (magnitude << 13) + ((127 - 15) << 23);
    const Ints not_finite = (magnitude >= 0x7c00) & 0x7f800000;
    return Floats((magnitude < 0x400 ? subnormal : normal) | not_finite | Ints(Words(bits ^ magnitude) << 16));
}

template <class T>
INLINE void store_narrow(T* to, Ints values) {
    store(to, __builtin_convertvector(values, Vector<T>));
}

inline NOINLINE Words look_up_bytes(Words table, Words indices) {
    using Bytes = Vector<uint8_t, 16>;
    Bytes found{};
    UNROLL for (int i = 0; i < 16; ++i) found[i] = Bytes(table)[Bytes(indices)[i]];
    return Words(found);
}

constexpr bool kDotsAreUnsigned = false, kDotsSumInShorts = false;

template <class Input, int Top>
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
            const Ints pairs = Ints((Top > 127 ? low_bytes(a) : a & 0xff) * low_bytes(b) + (a >> 8) * (b >> 8));
            sum += low_shorts(pairs) + (pairs >> 16);
        } else {
            sum += Ints(codes & 0xffff) * low_shorts(inputs) + Ints(codes >> 16) * (inputs >> 16);
        }
    }
    INLINE Ints finish(int32_t) const { return sum; }
};

}  // namespace fireside
