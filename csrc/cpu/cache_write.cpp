// The first half of attention: norms, rotations, and the write to the cache.
#include <limits>

#include "arithmetic.h"
#include "page.h"
#include "workspace.h"

namespace fireside {
namespace {

void rotate(float* __restrict head, const float* __restrict cos_sin, int64_t pairs, int64_t half) {
    for (int64_t i = 0; i < pairs; ++i) {
        const float cos = cos_sin[2 * i], sin = cos_sin[2 * i + 1], low = head[i], high = head[half + i];
        head[i] = low * cos - high * sin;
        head[half + i] = high * cos + low * sin;
    }
}

// A few channels of a key are many times larger than the rest, and would take all of an 8-bit range. This spreads
// them over every channel. It is orthogonal for any even size (the Hadamard transform, for a power of two),
// so queries that go through it too give the same scores.
void hadamard(float* head, int64_t size) {
    float before[kMostHeadSize];
    const int64_t half = size / 2;
    for (int64_t reach = 1; reach < size; reach *= 2) {
        std::copy_n(head, size, before);
        for (int64_t i = 0; i < half; ++i) {
            head[2 * i] = (before[i] + before[half + i]) * 0.707106781f;
            head[2 * i + 1] = (before[i] - before[half + i]) * 0.707106781f;
        }
    }
}

// Writes `size` codes, `stride` apart, and returns their scale.
template <class Code>
float quantize(const float* head, int64_t size, Code* to, int64_t stride) {
    float padded[kMostHeadSize];
    int32_t codes[kMostHeadSize];
    const int64_t width = round_up(size, kLanes);
    for (int64_t i = 0; i < size; i += kLanes) store(padded + i, load_up_to(head + i, size - i));
    const float scale = scale_for(padded, width, std::numeric_limits<Code>::max()), inverse = 1 / scale;
    for (int64_t i = 0; i < size; i += kLanes) store(codes + i, round_to_ints(load<Floats>(padded + i) * inverse));
    for (int64_t i = 0; i < size; ++i) to[i * stride] = Code(codes[i]);
    return scale;
}

template <class Code>
void rotate_and_store_head(const Attend& op, int64_t row, int64_t kv_head) {
    const int64_t size = op.head_size, group = op.heads / op.kv_heads, position = op.positions[row];
    const float* const cos_sin = op.rotations + (op.rotations_by_row ? row : position) * 2 * op.rotated_pairs;
    const auto head_at = [&](int64_t index) { return op.qkv + row * op.qkv_stride + index * size; };
    const auto prepare = [&](float* head, const float* norm, float epsilon) {
        if (norm) normalize(head, norm, epsilon, size, head);
        rotate(head, cos_sin, op.rotated_pairs, size / 2);
        if (sizeof(Code) == 1) hadamard(head, size);
    };
    for (int64_t query = kv_head * group; query < (kv_head + 1) * group; ++query)
        prepare(head_at(query), op.query_norm, op.query_epsilon);
    if (op.shared_kv) return;

    const HeadPage<Code> page(op, op.slots[row], position / kPageTokens, kv_head);
    const int64_t token = position % kPageTokens;
    float* const key = head_at(op.heads + kv_head);
    float normalized[kMostHeadSize];
    const float* value = op.values_from_keys ? key : key + op.kv_heads * size;
    if (op.value_norm) normalize(value, op.value_norm, op.value_epsilon, size, normalized), value = normalized;
    page.value_scales[token] = quantize(value, size, page.values + token * value_width(size), 1);
    prepare(key, op.key_norm, op.key_epsilon);
    page.key_scales[token] = quantize(key, size, page.keys + token, kPageTokens);
}

}  // namespace

void rotate_and_store(const Attend& op, Workspace& workspace) {
    // A page's tokens share the cache lines of its keys, so a task takes a page's worth of rows.
    const int64_t row_runs = divide_up(op.rows, kPageTokens);
    const auto each = op.cache_bits == 8 ? rotate_and_store_head<int8_t> : rotate_and_store_head<int16_t>;
    workspace.pool.run(op.kv_heads * row_runs, [&](int64_t task, int) {
        const int64_t first = task % row_runs * kPageTokens, end = std::min(first + kPageTokens, op.rows);
        for (int64_t row = first; row < end; ++row) each(op, row, task / row_runs);
    });
}

}  // namespace fireside
