// The product of 16- or 8-bit floats with float32 inputs. Nothing is rounded, so a model gives its float32 logits.
#pragma once

#include "strips.h"

namespace fireside {

template <Floats (*Widen)(const void*), int Bytes>
struct DenseProduct {
    struct Block {
        static constexpr int kColumns = 16;
        float inputs[kColumns];
    };
    static constexpr bool kHasPanel = false;
    const Shape& shape;
    const Strips strips;

    explicit DenseProduct(const Linear& op) : shape(op.shape), strips(shape) {}
    int64_t tile_rows(int64_t) const { return kTileRows; }
    INLINE void encode(const float* inputs, Block& block) const { std::copy_n(inputs, Block::kColumns, block.inputs); }

    INLINE void multiply(const Chunk<Block>& chunk, const Tiles& tiles, Floats (*out)[2]) const {
        tiles.each([&](int64_t first, int64_t height) {
            with_constant<kTileRows>(height, [&](auto rows) {
                multiply_rows<rows()>(chunk.strip, chunk.tile(first), chunk.row_blocks * Block::kColumns, out + first);
            });
        });
    }

    // out[row][side] += the strip on that side times that row. `blocks` is [block][row].
    template <int Rows>
    NOINLINE void multiply_rows(const uint8_t* strip, const Block* blocks, int64_t columns, Floats (*out)[2]) const {
        constexpr int kColumns = Block::kColumns, kColumnBytes = Bytes * kLanes;
        const int64_t apart = strips.half_bytes();
        Floats sums[Rows][2], scales[2] = {splat(kFloat8Scale), splat(kFloat8Scale)};
        UNROLL for (int row = 0; row < Rows; ++row) sums[row][0] = out[row][0], sums[row][1] = out[row][1];
        for (int64_t first = 0, next_scales = 0; first < columns; first += kColumns, blocks += Rows) {
            if (Bytes == 1 && shape.group_size && first == next_scales) {
                scales[0] = load<Floats>(strip) * kFloat8Scale, scales[1] = load<Floats>(strip + apart) * kFloat8Scale;
                strip += sizeof(Floats), next_scales += shape.group_size;
            }
            fetch_ahead<kColumns * kColumnBytes>(strip);
            fetch_ahead<kColumns * kColumnBytes>(strip + apart);
            _Pragma("GCC unroll 2") for (int column = 0; column < kColumns; ++column, strip += kColumnBytes) {
                Floats weights[2] = {Widen(strip), Widen(strip + apart)};
                if constexpr (Bytes == 1) weights[0] *= scales[0], weights[1] *= scales[1];
                UNROLL for (int row = 0; row < Rows; ++row) {
                    const Floats input = splat(blocks[row].inputs[column]);
                    sums[row][0] = multiply_add(weights[0], input, sums[row][0]);
                    sums[row][1] = multiply_add(weights[1], input, sums[row][1]);
                }
            }
        }
        UNROLL for (int row = 0; row < Rows; ++row) out[row][0] = sums[row][0], out[row][1] = sums[row][1];
    }
};

}  // namespace fireside
