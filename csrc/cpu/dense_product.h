// The product of 16-bit strips with float32 inputs. Nothing is rounded, so a 16-bit model gives its float32 logits.
#pragma once

#include "strips.h"

namespace fireside {

template <Floats (*Widen)(const void*)>
struct DenseProduct {
    static constexpr int kColumns = kDenseGroup;

    struct Block {
        float inputs[kColumns];
    };

    static INLINE void encode(const float* inputs, Block& block) { std::copy_n(inputs, kColumns, block.inputs); }

    // out[row][side] = the strip on that side times that row. `blocks` is [block][row].
    template <int Rows>
    static NOINLINE void multiply(const Strips& strips, const uint8_t* strip, const Block* blocks, Floats (*out)[2]) {
        constexpr int kColumnBytes = 2 * kLanes;
        const int64_t apart = strips.half_bytes();
        Floats sums[Rows][2] = {};
        for (int64_t group = 0; group < strips.groups; ++group, blocks += Rows) {
            fetch_ahead<kColumns * kColumnBytes>(strip);
            fetch_ahead<kColumns * kColumnBytes>(strip + apart);
            _Pragma("GCC unroll 2") for (int column = 0; column < kColumns; ++column, strip += kColumnBytes) {
                const Floats first = Widen(strip), second = Widen(strip + apart);
                UNROLL for (int row = 0; row < Rows; ++row) {
                    const Floats input = splat(blocks[row].inputs[column]);
                    sums[row][0] = multiply_add(first, input, sums[row][0]);
                    sums[row][1] = multiply_add(second, input, sums[row][1]);
                }
            }
        }
        UNROLL for (int row = 0; row < Rows; ++row) out[row][0] = sums[row][0], out[row][1] = sums[row][1];
    }
};

}  // namespace fireside
