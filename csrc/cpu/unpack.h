// Unpacks records of any block layout into a panel: a byte for each code, and float32 scales and offsets.
// A prompt then unpacks each weight once for dozens of rows, and one product serves every layout.
#pragma once

#include "strips.h"

namespace fireside {

// A pair of strips, unpacked. Each array alternates between the two.
struct Panel {
    Words* codes;              // four columns in a lane
    Floats *scales, *offsets;  // of each group

    static constexpr int64_t kMostFloats = 2 * (kChunkColumns / 4 + 2 * kChunkColumns / 16) * kLanes;

    static Panel in(float* memory, const Shape& shape, int64_t columns) {
        Floats* const scales = reinterpret_cast<Floats*>(memory) + 2 * (columns / 4);
        return {reinterpret_cast<Words*>(memory), scales, scales + 2 * (columns / shape.group_size)};
    }

    Panel second_side() const { return {codes + 1, scales + 1, offsets + 1}; }
};

// A grid's entries unpack with their columns in this order within each 16, so the inputs are put in it too.
constexpr int kGridOrder[16] = {0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15};

class Unpacker {
public:
    // With `signed_codes`, a layout's levels are given as they are, rather than above its zero point.
    Unpacker(const Shape& shape, const uint16_t* grid, bool signed_codes);

    // Each fills one side of a panel from the record at `strip` on. The first gives the bytes of a record's scales.
    int64_t scales(const uint8_t* strip, int64_t records, const Panel& panel) const {
        return scales_(*this, strip, records, panel);
    }
    void all(const uint8_t* strip, int64_t records, const Panel& panel) const {
        codes_(*this, strip + scales(strip, records, panel), records, panel.codes);
    }

    const Shape& shape;
    const uint16_t* const grid;
    Words levels;  // the same 16 bytes throughout

private:
    int64_t (*scales_)(const Unpacker&, const uint8_t*, int64_t, const Panel&);
    void (*codes_)(const Unpacker&, const uint8_t*, int64_t, Words*);
};

}  // namespace fireside
