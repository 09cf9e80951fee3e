// The product of 4- or 8-bit strips with inputs that are rounded, a block at a time, to twice as many bits.
// Inputs have outliers, so rounding them to 8 bits would cost an 8-bit model more than rounding its weights did.
#pragma once

#include <limits>

#include "arithmetic.h"
#include "strips.h"

namespace fireside {

template <int Bits, int Columns>
struct QuantizedProduct {
    using Input = std::conditional_t<Bits == 4, int8_t, int16_t>;
    static constexpr int kColumns = Columns;

    // Consecutive inputs of one row. A block is short so that an outlier coarsens only its neighbours.
    struct Block {
        Input codes[Columns];
        float scale;
        int32_t correction;  // cancels the zero point of the weights' codes, at no cost to the inner loop
        float total;         // of the inputs, which is what a group's offset multiplies
    };

    static INLINE void encode(const float* inputs, Block& block) {
        const float scale = scale_for(inputs, Columns, std::numeric_limits<Input>::max()), inverse = 1 / scale;
        Words sums{};  // unsigned, so that the codes of a NaN may wrap around
        UNROLL for (int i = 0; i < Columns; i += kLanes) {
            const Ints codes = round_to_ints(load<Floats>(inputs + i) * inverse);
            store_narrow(block.codes + i, codes);
            sums += Words(codes);
        }
        const uint32_t sum = fold(sums, plus);
        block.scale = scale;
        block.correction = int32_t(-sum << (Bits - 1));
        block.total = scale * float(int32_t(sum));
    }

    // out[row][side] = the strip on that side times that row. `blocks` is [block][row].
    template <int Rows>
    static NOINLINE void multiply(const Strips& strips, const uint8_t* strip, const Block* blocks, Floats (*out)[2]) {
        const int64_t apart = strips.half_bytes(), group_blocks = strips.group_size / Columns;
        const bool has_offsets = strips.header_bytes > kScaleBytes;
        Floats sums[Rows][2] = {};
        for (int64_t group = 0; group < strips.groups; ++group) {
            const Floats scales[2] = {widen_halves(strip), widen_halves(strip + apart)};
            if (has_offsets) add_offsets<Rows>(strip + kScaleBytes, apart, blocks, group_blocks, sums);
            strip += strips.header_bytes;
            for (int64_t block = 0; block < group_blocks; ++block, strip += kCodeBytes, blocks += Rows)
                add_block<Rows>(strip, apart, scales, blocks, sums);
        }
        UNROLL for (int row = 0; row < Rows; ++row) out[row][0] = sums[row][0], out[row][1] = sums[row][1];
    }

private:
    static constexpr int kScaleBytes = 2 * kLanes;
    static constexpr int kCodeBytes = Columns * Bits / 8 * kLanes;

    static constexpr int kStepColumns = 4 / sizeof(Input);  // what one lane takes at once

    // A stored vector holds two steps, in its even and its odd codes.
    static INLINE Words codes_at(const uint8_t* codes, int step) {
        const Words both = load<Words>(codes + step / 2 * sizeof(Words));
        return (step % 2 ? both >> Bits : both) & (Bits == 4 ? 0x0f0f0f0f : 0x00ff00ff);
    }

    // Each code is unpacked once for all the rows, and each input is broadcast once for both strips.
    template <int Rows>
    static INLINE void add_block(const uint8_t* codes, int64_t apart, const Floats (&scales)[2], const Block* blocks,
                                 Floats (&sums)[Rows][2]) {
        fetch_ahead<kCodeBytes + kScaleBytes>(codes);
        fetch_ahead<kCodeBytes + kScaleBytes>(codes + apart);
        Dot<Input> dots[Rows][2];
        UNROLL for (int row = 0; row < Rows; ++row) {
            dots[row][0].start(blocks[row].correction);
            dots[row][1].start(blocks[row].correction);
        }
        UNROLL for (int step = 0; step < Columns / kStepColumns; ++step) {
            const Words first = codes_at(codes, step), second = codes_at(codes + apart, step);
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

    template <int Rows>
    static INLINE void add_offsets(const uint8_t* offsets, int64_t apart, const Block* blocks, int64_t group_blocks,
                                   Floats (&sums)[Rows][2]) {
        const Floats first = widen_halves(offsets), second = widen_halves(offsets + apart);
        UNROLL for (int row = 0; row < Rows; ++row) {
            float total = blocks[row].total;
            for (int64_t block = 1; block < group_blocks; ++block) total += blocks[block * Rows + row].total;
            sums[row][0] = multiply_add(first, splat(total), sums[row][0]);
            sums[row][1] = multiply_add(second, splat(total), sums[row][1]);
        }
    }
};

}  // namespace fireside
