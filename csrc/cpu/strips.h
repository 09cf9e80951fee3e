// How a packed matrix lies in memory.
//
// A strip is kLanes consecutive outputs, interleaved so that each vector lane sums one output and nothing is ever
// summed across lanes. It runs through all the columns, a record at a time. A record holds exactly the bits of a
// block or group of each output, as vectors of bytes, shorts or words:
//
//   int4, int8    [scale of each output] [offset of each, if any] [4 bytes of codes of each] [the next 4 bytes] ...
//   blocks        see unpack.cpp
//   the floats    [scale of each output, for FP8 in blocks] [column 0 of each output] [column 1 of each] ...
//
// Kernels work on a pair of strips, one from each half of the matrix. That gives a core two distant streams to
// fetch from, and in a gated matrix it brings each gate together with its up.
#pragma once

#include <bit>

#include "operations.h"
#include "simd.h"

namespace fireside {

struct Strips {
    int64_t half;  // the first output of the second half
    int64_t pairs;
    int64_t records, columns;  // padded with zeros to whole records
    int64_t strip_bytes;

    explicit Strips(const Shape& shape) {
        half = shape.gate == Activation::none ? round_up(shape.outputs, 2 * kMostLanes) / 2 : shape.outputs / 2;
        pairs = round_up(half, kMostLanes) / kLanes;
        records = divide_up(shape.columns, shape.record_columns);
        columns = records * shape.record_columns;
        strip_bytes = records * shape.record_bytes * kLanes;
    }

    int64_t half_bytes() const { return pairs * strip_bytes; }
    int64_t total_bytes() const { return 2 * half_bytes(); }
};

// A pair of strips meets all the rows a chunk at a time: whole records, and as many as unpack to 8 KB of codes.
constexpr int64_t kChunkColumns = 256 * kMostLanes / kLanes;

// Rows are dealt evenly into the fewest tiles, since a low tile costs nearly as much as a full one.
struct Tiles {
    int64_t rows, height;

    Tiles(int64_t rows, int64_t most) : rows(rows), height(divide_up(rows, divide_up(rows, most))) {}

    template <class Body>
    INLINE void each(Body body) const {
        for (int64_t first = 0; first < rows; first += height) body(first, std::min(height, rows - first));
    }
};

template <class Block>
struct Chunk {
    const uint8_t* strip;  // on the first side
    int64_t records;
    const Block* blocks;  // the inputs, as [tile][block][row of the tile]
    int64_t row_blocks;

    const Block* tile(int64_t first_row) const { return blocks + first_row * row_blocks; }
};

// Hardware prefetchers stop at each 4 KB boundary and start slowly after it, so kernels ask for their strips ahead.
constexpr int kAheadBytes = 4096;

template <int Bytes>
INLINE void fetch_ahead(const uint8_t* strip) {
    UNROLL for (int line = 0; line < Bytes; line += kLineBytes) fetch_line(strip + kAheadBytes + line);
}

constexpr int kVectorBytes = sizeof(Words);

INLINE Words word_at(const uint8_t* words, int index) { return load<Words>(words + index * kVectorBytes); }
INLINE Words shifted_down(Words words, int by) { return by < 0 ? words << -by : words >> by; }

// Vector `index` of `count` whose slots, of 8 or 16 bits, hold fields of `Width` bits, moved up by `Place`.
// They are stored as planes whose widths are powers of two, so that no field crosses a slot.
template <int Slot, int Width, int Place = 0>
INLINE Words from_planes(const uint8_t* planes, int count, int index) {
    constexpr int kLow = std::bit_floor(unsigned(Width)), kPerWord = Slot / kLow;
    constexpr uint32_t kMask = ((1u << kLow) - 1) * (~0u / ((1u << Slot) - 1)) << Place;
    Words fields = shifted_down(word_at(planes, index / kPerWord), index % kPerWord * kLow - Place) & kMask;
    if constexpr (Width > kLow)
        fields |= from_planes<Slot, Width - kLow, Place + kLow>(planes + count / kPerWord * kVectorBytes, count, index);
    return fields;
}

// An E4M3 number in a half's place is 256 times too small.
constexpr float kFloat8Scale = 256;

INLINE Floats widen_float8s(const void* from) {
    const Vector<uint16_t> halves = Vector<uint16_t>(widen_to_shorts(static_cast<const int8_t*>(from))) << 7 & 0xbf80;
    return widen_halves(&halves);
}

}  // namespace fireside
