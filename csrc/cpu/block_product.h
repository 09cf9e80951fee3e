// The product of the block layouts: scales, and perhaps codes, are unpacked into a panel a chunk at a time, so that
// arithmetic goes on while the next chunk is fetched.
#pragma once

#include "quantized_product.h"
#include "unpack.h"

namespace fireside {

// Only where a dot product sums in shorts does it gain from knowing how large codes can be.
constexpr int top_class(int top) { return kDotsSumInShorts ? top : 255; }

struct PanelScales {
    Panel panel;

    INLINE Floats scale(int side) const { return panel.scales[side]; }
    INLINE Floats offset(int side) const { return panel.offsets[side]; }
};

// Reads unpacked codes of at most `Top`.
template <int Top, int Columns>
struct PanelReader : PanelScales {
    using Sum = Dot<int8_t, Top>;
    static constexpr int kColumns = Columns;

    INLINE void pass_scales(bool) { panel.scales += 2, panel.offsets += 2; }
    INLINE void fetch() const {}
    INLINE Words codes(int side, int step) const { return panel.codes[2 * step + side]; }
    INLINE void pass_codes() { panel.codes += Columns / 2; }
};

// Where a chunk's codes lie in their strips.
struct Planes : PanelScales {
    const uint8_t* at;
    int64_t apart, scale_bytes, record_groups;
    Words levels;
};

// Reads codes in place. For a few rows, writing them to a panel would cost more than multiplying them does.
template <int Width, bool HasLevels, int Top>
struct PlaneReader : Planes {
    using Sum = Dot<int8_t, Top>;
    static constexpr int kColumns = 32, kCodeBytes = Width * kVectorBytes;
    int64_t groups_left = 0;  // in this record

    INLINE void pass_scales(bool) {
        panel.scales += 2, panel.offsets += 2;
        if (groups_left-- == 0) at += scale_bytes, groups_left = record_groups - 1;
    }
    INLINE void fetch() const {
        fetch_ahead<kCodeBytes + kVectorBytes>(at), fetch_ahead<kCodeBytes + kVectorBytes>(at + apart);
    }
    INLINE Words codes(int side, int step) const {
        const Words stored = from_planes<8, Width>(at + side * apart, 8, step);
        return HasLevels ? look_up_bytes(levels, stored) : stored;
    }
    INLINE void pass_codes() { at += kCodeBytes; }
};

// For codes of at most `Top` in groups of `Columns`, or of several times 32.
template <int Top, int Columns>
class BlockProduct {
    static constexpr int kPlaneRows = 4;  // at once; higher tiles would gain little, and take long to compile

public:
    using Block = InputBlock<int8_t, Columns>;
    static constexpr bool kHasPanel = true;

    explicit BlockProduct(const Linear& op)
        : shape_(op.shape),
          strips_(op.shape),
          signed_codes_(!kDotsAreUnsigned && shape_.top > 127),
          unpack_(op.shape, op.grid, signed_codes_),
          in_place_(plane_product(op.shape)),
          record_groups_(shape_.record_columns / shape_.group_size) {}

    int64_t tile_rows(int64_t rows) const { return is_in_place(rows) ? kPlaneRows : kTileRows; }

    INLINE void encode(const float* inputs, Block& block) const {
        block.encode(inputs, signed_codes_ ? 0 : uint32_t(shape_.zero));
        if (!unpack_.grid) return;
        const Block plain = block;
        _Pragma("GCC unroll 32") for (int i = 0; i < Columns; ++i)
            block.codes[i] = plain.codes[i / 16 * 16 + kGridOrder[i % 16]];
    }

    INLINE void multiply(const Chunk<Block>& chunk, const Tiles& tiles, Floats (*out)[2]) const {
        alignas(kLineBytes) float memory[Panel::kMostFloats];
        const Panel panel = Panel::in(memory, shape_, kChunkColumns);
        const int64_t apart = strips_.half_bytes(), groups = chunk.records * record_groups_;
        if (is_in_place(tiles.rows)) {
            unpack_.scales(chunk.strip, chunk.records, panel);
            const int64_t scale_bytes = unpack_.scales(chunk.strip + apart, chunk.records, panel.second_side());
            const Planes planes{{panel}, chunk.strip, apart, scale_bytes, record_groups_, unpack_.levels};
            in_place_(shape_, planes, groups, chunk, tiles, out);
        } else {
            unpack_.all(chunk.strip, chunk.records, panel);
            unpack_.all(chunk.strip + apart, chunk.records, panel.second_side());
            multiply_tiles<kTileRows, PanelReader<Top, Columns>>(shape_, panel, groups, chunk, tiles, out);
        }
    }

private:
    using PlaneProduct = void (*)(const Shape&, const Planes&, int64_t, const Chunk<Block>&, const Tiles&,
                                  Floats (*)[2]);

    bool is_in_place(int64_t rows) const { return in_place_ && rows <= 2 * kPlaneRows; }

    template <int Width, bool HasLevels = false, int OwnTop = (1 << Width) - 1>
    static void from_strips(const Shape& shape, const Planes& planes, int64_t groups, const Chunk<Block>& chunk,
                            const Tiles& tiles, Floats (*out)[2]) {
        using Reader = PlaneReader<Width, HasLevels, top_class(OwnTop)>;
        multiply_tiles<kPlaneRows, Reader>(shape, planes, groups, chunk, tiles, out);
    }

    // Null for grids and for rare layouts.
    static PlaneProduct plane_product(const Shape& shape) {
        if (shape.index_bits || shape.ternary) return nullptr;
        if (shape.code_bits == 2) return from_strips<2>;
        if (shape.code_bits == 3) return from_strips<3>;
        if constexpr (Columns == 16) return shape.code_bits == 6 ? from_strips<6> : nullptr;
        if constexpr (Columns == 32) {
            if (shape.code_bits != 4) return shape.code_bits == 5 ? from_strips<5> : nullptr;
            if (!shape.has_levels) return from_strips<4>;
            return shape.top > 31 ? from_strips<4, true, 255> : from_strips<4, true, 31>;
        }
    }

    const Shape& shape_;
    const Strips strips_;
    const bool signed_codes_;
    const Unpacker unpack_;
    const PlaneProduct in_place_;
    const int64_t record_groups_;
};

}  // namespace fireside
