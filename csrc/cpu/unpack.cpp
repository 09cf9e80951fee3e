// The block layouts. A record has one scheme of scales and then one of codes; layouts.py puts the bits in this order.
//
//   scales   float16 [scale] [offset, if any], then perhaps a stream of sub-scales and one of sub-offsets
//            or a stream of 8-bit floats
//   codes    for each 32 columns, planes of 4, 2 and 1 bits that add up to their width; perhaps looked up in `levels`
//            or planes of 8, 2 and 1 bits of indices into a grid, and then the signs
//            or five base-3 digits to a byte
//
// A stream is fields end to end in each lane, as whole words and then single bytes.
#include "unpack.h"

namespace fireside {
namespace {

constexpr int kHalvesBytes = 2 * kLanes;

template <int Bits>
struct Stream {
    static constexpr int kBytes = Bits / 8 * kLanes;
    Words words[divide_up(Bits, 32)] = {};

    INLINE explicit Stream(const uint8_t* from) {
        UNROLL for (int i = 0; i < Bits / 32; ++i) words[i] = word_at(from, i);
        UNROLL for (int byte = Bits / 32 * 4; byte < Bits / 8; ++byte)
            words[byte / 4] |= Words(widen_to_ints(reinterpret_cast<const int8_t*>(from) + byte * kLanes) & 255)
                               << byte % 4 * 8;
    }

    INLINE Ints field(int start, int width) const {
        Words bits = words[start / 32] >> start % 32;
        if (start % 32 + width > 32) bits |= words[start / 32 + 1] << (32 - start % 32);
        return Ints(bits) & ((1 << width) - 1);
    }
};

// Each of these returns the bytes that a record's scales take.

int64_t half_scales(const Unpacker& self, const uint8_t* strip, int64_t records, const Panel& panel) {
    const int64_t stride = self.shape.record_bytes * kLanes, has_offsets = self.shape.has_offsets;
    Floats *const scales = panel.scales, *const offsets = panel.offsets;
    for (int64_t record = 0; record < records; ++record, strip += stride) {
        scales[2 * record] = widen_halves(strip);
        if (has_offsets) offsets[2 * record] = widen_halves(strip + kHalvesBytes);
    }
    return (1 + has_offsets) * kHalvesBytes;
}

template <int Width, int Groups>
int64_t two_level_scales(const Unpacker& self, const uint8_t* strip, int64_t records, const Panel& panel) {
    using Fields = Stream<Width * Groups>;
    const int64_t parts = 1 + self.shape.has_offsets;
    for (int64_t record = 0; record < records; ++record, strip += self.shape.record_bytes * kLanes) {
        for (int64_t part = 0; part < parts; ++part) {
            fetch_ahead<kHalvesBytes + Fields::kBytes>(strip + part * (kHalvesBytes + Fields::kBytes));
            const Floats whole = widen_halves(strip + part * kHalvesBytes);
            const Floats step = part ? -whole : whole * self.shape.sub_scale_step;
            const Floats first = part ? Floats{} : whole * self.shape.first_sub_scale;
            const Fields fields(strip + parts * kHalvesBytes + part * Fields::kBytes);
            Floats* const to = (part ? panel.offsets : panel.scales) + 2 * Groups * record;
            UNROLL for (int group = 0; group < Groups; ++group)
                to[2 * group] = multiply_add(to_floats(fields.field(group * Width, Width)), step, first);
        }
    }
    return parts * (kHalvesBytes + Fields::kBytes);
}

// Both small floats are halved, as FP4's levels are doubled.
INLINE Floats from_e8m0(Ints bits) { return Floats(bits < 2 ? (bits + 1) << 21 : (bits - 1) << 23); }

INLINE Floats from_e4m3(Ints bits) {
    bits &= 127;
    const Floats value = bits < 8 ? to_floats(bits) * 0x1p-10f : Floats((bits << 20) + ((127 - 8) << 23));
    return bits == 127 ? Floats{} : value;
}

template <Floats (*Widen)(Ints), int Groups>
int64_t byte_scales(const Unpacker& self, const uint8_t* strip, int64_t records, const Panel& panel) {
    for (int64_t record = 0; record < records; ++record, strip += self.shape.record_bytes * kLanes) {
        const Stream<8 * Groups> fields(strip);
        UNROLL for (int group = 0; group < Groups; ++group)
            panel.scales[2 * (Groups * record + group)] = Widen(fields.field(8 * group, 8));
    }
    return Stream<8 * Groups>::kBytes;
}

template <int Width, bool HasLevels>
void plane_codes(const Unpacker& self, const uint8_t* strip, int64_t records, Words* to) {
    const Words levels = self.levels;
    const int64_t stride = self.shape.record_bytes * kLanes, runs = self.shape.record_columns / 32;
    const int64_t fetch_stride = stride / runs;
    for (int64_t record = 0; record < records; ++record, strip += stride) {
        for (int64_t run = 0; run < runs; ++run, to += 16) {
            fetch_ahead<(Width + 1) * kVectorBytes>(strip + run * fetch_stride);
            Words planes[Width];  // held apart, since a store to the panel might for all the compiler knows change them
            UNROLL for (int i = 0; i < Width; ++i) planes[i] = word_at(strip + run * Width * kVectorBytes, i);
            UNROLL for (int step = 0; step < 8; ++step) {
                const Words codes = from_planes<8, Width>(reinterpret_cast<const uint8_t*>(planes), 8, step);
                to[2 * step] = HasLevels ? look_up_bytes(levels, codes) : codes;
            }
        }
    }
}

// The signs of half a record: a word for each of the four steps of 16 columns, with a bit in each byte for each 16.
INLINE void half_of_signs(const uint8_t* from, int64_t stored, int half, Words (&signs)[4]) {
    constexpr uint32_t kEven = 0x00ff00ff;
    if (stored == 256) {
        UNROLL for (int step = 0; step < 4; ++step) signs[step] = word_at(from, 4 * half + step);
    } else if (stored == 224) {  // Every eighth is the parity of the other seven.
        UNROLL for (int step = 0; step < 3; ++step) signs[step] = word_at(from, 3 * half + step);
        const Words last = word_at(from, 6) >> 8 * half & kEven, sum = signs[0] ^ signs[1] ^ signs[2] ^ last;
        signs[3] = last | ((sum ^ sum << 8) & ~kEven);
    } else {  // One serves 8 columns, or 16.
        const Words both = stored == 32 ? word_at(from, 0) : Stream<16>(from).words[0] * 0x00010001;
        const Words own = both >> 8 * half & kEven;
        UNROLL for (int step = 0; step < 4; ++step) signs[step] = own | own << 8;
    }
}

// A grid's entry is 16 bits: the magnitudes of `Values` columns, to which a sign is added to pick a level.
template <int IndexBits, int Values>
void grid_codes(const Unpacker& self, const uint8_t* strip, int64_t records, Words* to) {
    constexpr int kField = 16 / Values, kSteps = Values / 2, kLookups = 128 / Values, kSignPlace = Values == 8 ? 2 : 3;
    constexpr uint32_t kOnes = 0x01010101;
    const Words levels = self.levels;
    const uint16_t* const grid = self.grid;
    const int64_t stride = self.shape.record_bytes * kLanes;
    for (int64_t record = 0; record < records; ++record, strip += stride) {
        Words entries[kLookups];
        _Pragma("GCC unroll 32") for (int i = 0; i < kLookups; ++i)
            entries[i] = from_planes<16, IndexBits>(strip, kLookups, i);
        _Pragma("GCC unroll 1") for (int i = 0; i < kLookups; ++i) {
            fetch_ahead<2 * kVectorBytes>(strip + i * (stride / kLookups));
            look_up_shorts<1 << IndexBits>(grid, entries[i]);
        }
        _Pragma("GCC unroll 1") for (int half = 0; half < 2; ++half) {
            Words signs[4];
            half_of_signs(strip + kLookups * IndexBits / 16 * kVectorBytes, self.shape.sign_bits, half, signs);
            UNROLL for (int run = 0; run < 8; ++run, to += 8) {
                UNROLL for (int step = 0; step < 4; ++step) {
                    const Words entry = entries[(32 * half + 4 * run + step) / kSteps];
                    const Words sign = shifted_down(signs[step], run - kSignPlace);
                    const Words magnitude = entry >> step % kSteps * kField & ((1 << kField) - 1) * kOnes;
                    to[2 * step] = look_up_bytes(levels, magnitude | (sign & kOnes << kSignPlace));
                }
            }
        }
    }
}

// A byte is a fraction of 256, whose next digit is how many thirds it has. Runs of 8, 4 and 1 words fill a record.
void ternary_codes(const Unpacker& self, const uint8_t* strip, int64_t records, Words* to) {
    using Bytes = Vector<uint8_t, kVectorBytes>;
    for (int64_t record = 0; record < records; ++record, strip += self.shape.record_bytes * kLanes, to += 128) {
        for (int word = 0; word < 13; ++word) {
            const int first = word < 8 ? word : word < 12 ? word + 32 : 60, run = word < 8 ? 8 : word < 12 ? 4 : 1;
            fetch_ahead<2 * kVectorBytes>(strip + word * kVectorBytes);
            Bytes rest = Bytes(word_at(strip, word));
            UNROLL for (int digit = 0; digit < 5; ++digit, rest += rest + rest)
                if (first + digit * run < 64) to[2 * (first + digit * run)] = Words(-((rest > 85) + (rest > 170)));
        }
    }
}

template <int Width>
auto two_level_scheme(const Shape& shape) {
    return shape.group_size == 16 ? two_level_scales<Width, 16> : two_level_scales<Width, 8>;
}

auto scale_scheme(const Shape& shape) {
    if (shape.scale_format == ScaleFormat::e8m0) return byte_scales<from_e8m0, 1>;
    if (shape.scale_format == ScaleFormat::e4m3) return byte_scales<from_e4m3, 4>;
    switch (shape.sub_scale_bits) {
        case 3: return two_level_scheme<3>(shape);
        case 4: return two_level_scheme<4>(shape);
        case 6: return two_level_scheme<6>(shape);
        case 8: return two_level_scales<8, 16>;
        default: return half_scales;
    }
}

auto code_scheme(const Shape& shape) {
    if (shape.ternary) return ternary_codes;
    const bool fours = shape.code_bits == 4;
    switch (shape.index_bits) {
        case 8: return fours ? grid_codes<8, 4> : grid_codes<8, 8>;
        case 9: return fours ? grid_codes<9, 4> : grid_codes<9, 8>;
        case 10: return grid_codes<10, 8>;
        case 11: return grid_codes<11, 8>;
    }
    switch (shape.code_bits) {
        case 1: return plane_codes<1, true>;
        case 2: return plane_codes<2, false>;
        case 3: return plane_codes<3, false>;
        case 4: return shape.has_levels ? plane_codes<4, true> : plane_codes<4, false>;
        case 5: return plane_codes<5, false>;
        case 6: return plane_codes<6, false>;
        default: return plane_codes<8, false>;
    }
}

}  // namespace

Unpacker::Unpacker(const Shape& shape, const uint16_t* grid, bool signed_codes)
    : shape(shape), grid(grid), scales_(scale_scheme(shape)), codes_(code_scheme(shape)) {
    uint8_t bytes[kVectorBytes];
    for (int i = 0; i < kVectorBytes; ++i) bytes[i] = uint8_t(shape.levels[i % 16] + (signed_codes ? 0 : shape.zero));
    levels = load<Words>(bytes);
}

}  // namespace fireside
