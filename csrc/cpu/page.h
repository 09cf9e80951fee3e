// How keys and values lie in a page of the cache. The layout is the same in every build.
//
// Each key and each value is stored as 16- or 8-bit integers with a float32 scale of its own. Unlike float16, that
// cannot overflow, and stale codes are never NaN, so a weight of zero is enough to ignore them.
#pragma once

#include "operations.h"
#include "simd.h"

namespace fireside {

constexpr int kPageTokens = 32;  // PAGE_TOKENS of fireside/kernels/paging.py
constexpr int kMostHeadSize = 512;

// Attention works on two vectors of a value at a time.
constexpr int64_t value_width(int64_t head_size) { return round_up(head_size, 2 * kMostLanes); }

// One KV head's part of a page. Keys are transposed, so that each lane sums the score of one token.
template <class Code>
struct HeadPage {
    float* key_scales;    // [token]
    float* value_scales;  // [token]
    Code* keys;           // [head size][token]
    Code* values;         // [token][value width]

    static constexpr int64_t bytes(int64_t head_size) {
        return kPageTokens * (2 * sizeof(float) + (head_size + value_width(head_size)) * sizeof(Code));
    }

    HeadPage(const Attend& op, int64_t slot, int64_t page_number, int64_t kv_head) {
        const int64_t page = op.block_table[slot * op.table_stride + page_number];
        key_scales = reinterpret_cast<float*>(op.cache + page * op.page_stride_bytes + kv_head * bytes(op.head_size));
        value_scales = key_scales + kPageTokens;
        keys = reinterpret_cast<Code*>(value_scales + kPageTokens);
        values = keys + op.head_size * kPageTokens;
    }

    INLINE void fetch_scales() const {
        UNROLL for (int i = 0; i < 2 * kPageTokens; i += kLineBytes / sizeof(float)) fetch_line(key_scales + i);
    }
};

// Normalises and rotates the queries in place, and writes the step's keys and values to their pages.
void rotate_and_store(const Attend& op, Workspace& workspace);

}  // namespace fireside
