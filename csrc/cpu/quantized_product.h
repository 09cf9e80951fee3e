// The product of integer codes with inputs that are rounded, a block at a time, to 8 bits, or to 16 for 8-bit codes.
// Inputs have outliers, so rounding them to 8 bits would cost an 8-bit model more than rounding its weights did.
//
// One template serves every quantised format. What differs is the reader that hands it scales and codes.
#pragma once

#include <limits>

#include "arithmetic.h"
#include "strips.h"

namespace fireside {

// Consecutive inputs of one row. A block is short so that an outlier coarsens only its neighbours.
template <class Input, int Columns>
struct InputBlock {
    static constexpr int kColumns = Columns;

    Input codes[Columns];
    float scale;
    int32_t correction;  // cancels the zero point of the weights' codes, at no cost to the inner loop
    float total;         // of the inputs, which is what a group's offset multiplies

    INLINE void encode(const float* inputs, uint32_t zero) {
        const float step = scale_for(inputs, Columns, std::numeric_limits<Input>::max()), inverse = 1 / step;
        Words sums{};  // unsigned, so that the codes of a NaN may wrap around
        UNROLL for (int i = 0; i < Columns; i += kLanes) {
            const Ints rounded = round_to_ints(load<Floats>(inputs + i) * inverse);
            store_narrow(codes + i, rounded);
            sums += Words(rounded);
        }
        const uint32_t sum = fold(sums, plus);
        scale = step;
        correction = int32_t(-sum * zero);
        total = step * float(int32_t(sum));
    }
};

// Each code is read once for all the rows, and each input is broadcast once for both strips.
template <int Rows, class Reader, class Block>
INLINE void add_block(const Reader& reader, int part, const Floats (&scales)[2], const Block* blocks,
                      Floats (&sums)[Rows][2]) {
    constexpr int kStepColumns = 4 / sizeof blocks->codes[0];  // what one lane takes at once
    constexpr int kSteps = Block::kColumns / kStepColumns;
    typename Reader::Sum dots[Rows][2];
    UNROLL for (int row = 0; row < Rows; ++row) {
        dots[row][0].start(blocks[row].correction);
        dots[row][1].start(blocks[row].correction);
    }
    UNROLL for (int step = 0; step < kSteps; ++step) {
        const Words first = reader.codes(0, part * kSteps + step), second = reader.codes(1, part * kSteps + step);
        UNROLL for (int row = 0; row < Rows; ++row) {
            const Ints inputs = splat(load<int32_t>(blocks[row].codes + step * kStepColumns));
            dots[row][0].add(first, inputs);
            dots[row][1].add(second, inputs);
        }
    }
    UNROLL for (int row = 0; row < Rows; ++row) {
        UNROLL for (int side = 0; side < 2; ++side) {
            const Floats dot = to_floats(dots[row][side].finish(blocks[row].correction));
            sums[row][side] = multiply_add(dot, scales[side] * blocks[row].scale, sums[row][side]);
        }
    }
}

template <int Rows, class Reader, class Block>
INLINE void add_offsets(const Reader& reader, const Block* blocks, int64_t group_blocks, int64_t height,
                        Floats (&sums)[Rows][2]) {
    const Floats first = reader.offset(0), second = reader.offset(1);
    UNROLL for (int row = 0; row < Rows; ++row) {
        float total = blocks[row].total;
        for (int64_t block = 1; block < group_blocks; ++block) total += blocks[block * height + row].total;
        sums[row][0] = multiply_add(first, splat(total), sums[row][0]);
        sums[row][1] = multiply_add(second, splat(total), sums[row][1]);
    }
}

// out[row][side] += so many groups of the strip on that side, times that row. `blocks` is [block][height].
//
// A reader moves on by its kColumns, which are a block, or else two blocks that are a group each.
template <int Rows, class Reader, class Start, class Block>
NOINLINE void multiply_codes(const Shape& shape, const Start& start, int64_t groups, const Block* blocks,
                             int64_t height, Floats (*out)[2]) {
    constexpr int kParts = Reader::kColumns / Block::kColumns;
    const int64_t group_blocks = Block::kColumns == 16 ? 1 : uint64_t(shape.group_size) / Block::kColumns;
    const bool has_offsets = shape.has_offsets;
    Reader reader{start};
    Floats sums[Rows][2];
    UNROLL for (int row = 0; row < Rows; ++row) sums[row][0] = out[row][0], sums[row][1] = out[row][1];
    for (int64_t group = 0; group < groups; group += kParts) {
        UNROLL for (int part = 0; part < kParts; ++part) {
            const Floats scales[2] = {reader.scale(0), reader.scale(1)};
            if (has_offsets) add_offsets<Rows>(reader, blocks, group_blocks, height, sums);
            reader.pass_scales(has_offsets);
            int64_t left = group_blocks;
            do {
                if (part == 0) reader.fetch();
                add_block<Rows>(reader, part, scales, blocks, sums);
                if (part == kParts - 1) reader.pass_codes();
                blocks += height;
            } while (--left);
        }
    }
    UNROLL for (int row = 0; row < Rows; ++row) out[row][0] = sums[row][0], out[row][1] = sums[row][1];
}

// For 4- and 8-bit codes with a float16 scale to each group, which need no unpacking beforehand.
template <int Bits, int Columns>
class GroupProduct : public PlainProduct {
    using Input = std::conditional_t<Bits == 4, int8_t, int16_t>;

    struct Reader {
        using Sum = Dot<Input, 15>;
        static constexpr int kColumns = Columns, kCodeBytes = Columns * Bits / 8 * kLanes;
        const uint8_t* at;
        int64_t apart;

        INLINE Floats scale(int side) const { return widen_halves(at + side * apart); }
        INLINE Floats offset(int side) const { return widen_halves(at + side * apart + 2 * kLanes); }
        INLINE void pass_scales(bool has_offsets) { at += (has_offsets ? 4 : 2) * kLanes; }
        INLINE void fetch() const {
            fetch_ahead<kCodeBytes + 2 * kLanes>(at), fetch_ahead<kCodeBytes + 2 * kLanes>(at + apart);
        }
        INLINE Words codes(int side, int step) const { return from_planes<2 * Bits, Bits>(at + side * apart, 0, step); }
        INLINE void pass_codes() { at += kCodeBytes; }
    };

public:
    using Block = InputBlock<Input, Columns>;

    explicit GroupProduct(const Linear& op) : shape_(op.shape), strips_(op.shape) {}
    INLINE void encode(const float* inputs, Block& block) const { block.encode(inputs, 1 << (Bits - 1)); }

    INLINE void multiply(const Pair& pair, const Block* blocks, int64_t height, Floats (*out)[2]) const {
        const Reader reader{pair.strip, strips_.half_bytes()};
        with_constant<kTileRows>(height, [&](auto rows) {
            multiply_codes<rows(), Reader>(shape_, reader, strips_.columns / shape_.group_size, blocks, rows(), out);
        });
    }

private:
    const Shape& shape_;
    const Strips strips_;
};

}  // namespace fireside
