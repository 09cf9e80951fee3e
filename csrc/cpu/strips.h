// How a packed matrix lies in memory.
//
// A strip is kLanes consecutive outputs, interleaved so that each vector lane sums one output and nothing is ever
// summed across lanes. It runs through all the columns, a group at a time:
//
//   quantised   [scale of each output] [offset of each, if any] [4 bytes of codes of each] [the next 4 bytes] ...
//   dense       [column 0 of each output] [column 1 of each] ...
//
// Kernels work on a pair of strips, one from each half of the matrix. That gives a core two distant streams to
// fetch from, and in a gated matrix it brings each gate together with its up.
#pragma once

#include "operations.h"
#include "simd.h"

namespace fireside {

constexpr int kDenseGroup = 16;  // dense columns are padded with zeros to a multiple of this

struct Strips {
    int64_t half;  // the first output of the second half
    int64_t pairs;
    int64_t group_size, groups;
    int64_t header_bytes;  // of one group of one strip
    int64_t strip_bytes;

    explicit Strips(const Shape& shape) {
        const bool dense = shape.format == Format::float16 || shape.format == Format::bfloat16;
        const int bits = dense ? 16 : shape.format == Format::int8 ? 8 : 4;
        half = shape.gate == Activation::none ? round_up(shape.outputs, 2 * kMostLanes) / 2 : shape.outputs / 2;
        pairs = round_up(half, kMostLanes) / kLanes;
        group_size = dense ? kDenseGroup : shape.group_size;
        groups = divide_up(shape.columns, group_size);
        header_bytes = dense ? 0 : (shape.has_offsets ? 4 : 2) * kLanes;
        strip_bytes = groups * (header_bytes + group_size * bits / 8 * kLanes);
    }

    int64_t half_bytes() const { return pairs * strip_bytes; }
    int64_t total_bytes() const { return 2 * half_bytes(); }
};

// Hardware prefetchers stop at each 4 KB boundary and start slowly after it, so kernels ask for their strips ahead.
template <int Bytes>
INLINE void fetch_ahead(const uint8_t* strip) {
    constexpr int kAhead = 4096;
    UNROLL for (int line = 0; line < Bytes; line += kLineBytes) fetch_line(strip + kAhead + line);
}

}  // namespace fireside
