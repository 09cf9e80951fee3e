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
    // A sum below 2^22 that starts from the bits of 1.5 * 2^23 is a float as it stands, which saves converting it.
    static constexpr float kShift = sizeof(Input) == 1 && kFusesMultiplyAdd ? 0x1.8p23f : 0;

    Input codes[Columns];
    int32_t first;  // term of a dot product, which cancels the zero point of the weights' codes and adds the shift
    float scale, unshift;
    float total;  // of the inputs, which is what a group's offset multiplies

    INLINE void encode(const float* inputs, uint32_t zero) {
        // Without its last two bits, its product with the shift is exact.
        const float ideal = scale_for(inputs, Columns, std::numeric_limits<Input>::max());
        const float step = std::bit_cast<float>(std::bit_cast<uint32_t>(ideal) & ~3u), inverse = 1 / step;
        Words sums{};  // unsigned, so that the codes of a NaN may wrap around
        UNROLL for (int i = 0; i < Columns; i += kLanes) {
            const Ints rounded = round_to_ints(load<Floats>(inputs + i) * inverse);
            store_narrow(codes + i, rounded);
            sums += Words(rounded);
        }
        const uint32_t sum = fold(sums, plus);
        first = int32_t(std::bit_cast<uint32_t>(kShift) - sum * zero);
        scale = step, unshift = -kShift * step;
        total = step * float(int32_t(sum));
    }

    INLINE Floats decode(Ints dots) const {
        return kShift == 0 ? to_floats(dots) * scale : multiply_add(Floats(dots), splat(scale), splat(unshift));
    }
};

// Each code is read once for all the rows, and each input is broadcast once for both strips.
template <int Rows, class Reader, class Block>
INLINE void add_codes(const Reader& reader, int part, const Block* blocks, typename Reader::Sum (&dots)[Rows][2]) {
    constexpr int kStepColumns = 4 / sizeof blocks->codes[0];  // what one lane takes at once
    constexpr int kSteps = Block::kColumns / kStepColumns;
    UNROLL for (int row = 0; row < Rows; ++row) {
        dots[row][0].start(blocks[row].first);
        dots[row][1].start(blocks[row].first);
    }
    UNROLL for (int step = 0; step < kSteps; ++step) {
        const Words first = reader.codes(0, part * kSteps + step), second = reader.codes(1, part * kSteps + step);
        UNROLL for (int row = 0; row < Rows; ++row) {
            const Ints inputs = splat(load<int32_t>(blocks[row].codes + step * kStepColumns));
            dots[row][0].add(first, inputs);
            dots[row][1].add(second, inputs);
        }
    }
}

// `group` is the reader as it was at the start of the blocks' group.
template <bool HasOffsets, int Rows, class Reader, class Block>
INLINE void add_scaled(const Reader& group, const typename Reader::Sum (&dots)[Rows][2], const Block* blocks,
                       Floats (&sums)[Rows][2]) {
    UNROLL for (int row = 0; row < Rows; ++row) {
        UNROLL for (int side = 0; side < 2; ++side) {
            const Block& block = blocks[row];
            Floats& sum = sums[row][side];
            if (HasOffsets) sum = multiply_add(group.offset(side), splat(block.total), sum);
            sum = multiply_add(block.decode(dots[row][side].finish(block.first)), group.scale(side), sum);
        }
    }
}

// out[row][side] += so many groups of the strip on that side, times that row. `blocks` is [block][row].
//
// A reader moves on by its kColumns, which are a block, or else two blocks that are a group each.
template <int Rows, class Reader, class Start, class Block>
NOINLINE void multiply_codes(const Shape& shape, const Start& start, int64_t groups, const Block* blocks,
                             Floats (*out)[2]) {
    constexpr int kParts = Reader::kColumns / Block::kColumns;
    const int64_t group_blocks = Block::kColumns == 16 ? 1 : uint64_t(shape.group_size) / Block::kColumns;
    const bool has_offsets = shape.has_offsets;
    Reader reader{start};
    Floats sums[Rows][2];
    UNROLL for (int row = 0; row < Rows; ++row) sums[row][0] = out[row][0], sums[row][1] = out[row][1];
    for (int64_t left = groups; left > 0; left -= kParts) {
        UNROLL for (int part = 0; part < kParts; ++part) {
            const Reader group = reader;
            reader.pass_scales(has_offsets);
            int64_t blocks_left = group_blocks;
            do {
                if (part == 0) reader.fetch();
                typename Reader::Sum dots[Rows][2];
                add_codes(reader, part, blocks, dots);
                if (has_offsets) add_scaled<true>(group, dots, blocks, sums);
                if (!has_offsets) add_scaled<false>(group, dots, blocks, sums);
                if (part == kParts - 1) reader.pass_codes();
                blocks += Rows;
            } while (--blocks_left);
        }
    }
    UNROLL for (int row = 0; row < Rows; ++row) out[row][0] = sums[row][0], out[row][1] = sums[row][1];
}

template <int MostRows, class Reader, class Start, class Block>
INLINE void multiply_tiles(const Shape& shape, const Start& start, int64_t groups, const Chunk<Block>& chunk,
                           const Tiles& tiles, Floats (*out)[2]) {
    tiles.each([&](int64_t first, int64_t height) {
        with_constant<MostRows>(height, [&](auto rows) {
            multiply_codes<rows(), Reader>(shape, start, groups, chunk.tile(first), out + first);
        });
    });
}

// For 4- and 8-bit codes with a float16 scale to each group, which need no unpacking beforehand.
template <int Bits, int Columns>
class GroupProduct {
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
    static constexpr bool kHasPanel = false;

    explicit GroupProduct(const Linear& op) : shape_(op.shape), strips_(op.shape) {}
    int64_t tile_rows(int64_t) const { return kTileRows; }
    INLINE void encode(const float* inputs, Block& block) const { block.encode(inputs, 1 << (Bits - 1)); }

    INLINE void multiply(const Chunk<Block>& chunk, const Tiles& tiles, Floats (*out)[2]) const {
        const Reader reader{chunk.strip, strips_.half_bytes()};
        multiply_tiles<kTileRows, Reader>(shape_, reader, chunk.records, chunk, tiles, out);
    }

private:
    const Shape& shape_;
    const Strips strips_;
};

}  // namespace fireside
