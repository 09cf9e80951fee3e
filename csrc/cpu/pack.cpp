// Turns a row-major weight into strips.
#include "strips.h"
#include "workspace.h"

namespace fireside {
namespace {

// The rows of a row-major array that make up one strip. Those that lie past the matrix's end repeat a real row,
// and what they give is never stored.
template <class Unit>
class StripRows {
public:
    StripRows(const void* array, int64_t width, int64_t first, int64_t end) {
        for (int lane = 0; lane < kLanes; ++lane)
            rows_[lane] = static_cast<const uint8_t*>(array) + std::min(first + lane, end - 1) * width * sizeof(Unit);
    }

    Vector<Unit> column(int64_t index) const {
        Vector<Unit> values{};
        UNROLL for (int lane = 0; lane < kLanes; ++lane) values[lane] = load<Unit>(rows_[lane] + index * sizeof(Unit));
        return values;
    }

private:
    const uint8_t* rows_[kLanes];
};

template <class V>
void append(uint8_t*& to, V values) {
    store(to, values);
    to += sizeof values;
}

// Swaps the bits under `mask` with those `distance` above them.
Words swap_bits(Words words, uint32_t mask, int distance) {
    const Words differing = (words ^ words >> distance) & mask;
    return words ^ (differing | differing << distance);
}

// Reorders a word's codes from 0123 to 0213, or from 01234567 to 04152637. Masking every other code
// then gives consecutive columns, each in a field as wide as an input.
Words interleave(Words words, bool nibbles) {
    words = swap_bits(words, 0x0000ff00, 8);
    return nibbles ? swap_bits(words, 0x00f000f0, 4) : words;
}

void pack_quantized(const Pack& op, const Strips& strips, int64_t first, int64_t end, uint8_t* to) {
    const bool nibbles = op.shape.format == Format::int4;
    const int64_t groups = strips.groups, group_words = strips.group_size / (nibbles ? 8 : 4);
    const StripRows<uint32_t> codes(op.values, groups * group_words, first, end);
    const StripRows<uint16_t> scales(op.scales, groups, first, end);
    const StripRows<uint16_t> offsets(op.offsets ? op.offsets : op.scales, groups, first, end);
    for (int64_t group = 0; group < groups; ++group) {
        append(to, scales.column(group));
        if (op.offsets) append(to, offsets.column(group));
        for (int64_t word = group * group_words; word < (group + 1) * group_words; ++word)
            append(to, interleave(codes.column(word), nibbles));
    }
}

void pack_dense(const Pack& op, const Strips& strips, int64_t first, int64_t end, uint8_t* to) {
    const StripRows<uint16_t> values(op.values, op.shape.columns, first, end);
    for (int64_t column = 0; column < strips.groups * kDenseGroup; ++column)
        append(to, column < op.shape.columns ? values.column(column) : Vector<uint16_t>{});
}

}  // namespace

void run(const Pack& op, Workspace& workspace) {
    const Strips strips(op.shape);
    workspace.pool.run(2 * strips.pairs, [&](int64_t strip, int) {
        const int64_t first = strip / strips.pairs * strips.half + strip % strips.pairs * kLanes;
        const auto pack = op.scales ? pack_quantized : pack_dense;
        pack(op, strips, first, op.shape.outputs, op.packed + strip * strips.strip_bytes);
    });
}

}  // namespace fireside
