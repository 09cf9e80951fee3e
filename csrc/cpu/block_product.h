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

    explicit BlockProduct(const Linear& op)
        : shape_(op.shape),
          strips_(op.shape),
          signed_codes_(!kDotsAreUnsigned && shape_.top > 127),
          unpack_(op.shape, op.grid, signed_codes_),
          in_place_(op.rows <= kMostTileRows ? plane_product(op.shape) : nullptr),
          kept_(!in_place_ && op.rows > kTileRows),
          chunk_records_(kChunkColumns / shape_.record_columns),
          records_(strips_.columns / shape_.record_columns),
          record_groups_(shape_.record_columns / shape_.group_size),
          panel_columns_(kept_ ? strips_.columns : kChunkColumns) {}

    int64_t tile_rows() const { return in_place_ ? kMostTileRows : kTileRows; }
    int64_t panel_floats() const { return Panel::vectors(shape_, panel_columns_) * kLanes; }

    INLINE void encode(const float* inputs, Block& block) const {
        block.encode(inputs, signed_codes_ ? 0 : uint32_t(shape_.zero));
        if (!unpack_.grid) return;
        const Block plain = block;
        _Pragma("GCC unroll 32") for (int i = 0; i < Columns; ++i)
            block.codes[i] = plain.codes[i / 16 * 16 + kGridOrder[i % 16]];
    }

    // The first tile fills the panel, and any others find it filled.
    void multiply(const Pair& pair, const Block* blocks, int64_t height, Floats (*out)[2]) const {
        Panel panel = Panel::in(pair.panel, shape_, panel_columns_);
        if (!pair.first_tile) return from_panel(panel, records_ * record_groups_, blocks, height, out);
        const uint8_t* strip = pair.strip;
        const int64_t apart = strips_.half_bytes();
        for (int64_t left = records_; left > 0; left -= chunk_records_) {
            const int64_t records = std::min(left, chunk_records_), groups = records * record_groups_;
            if (in_place_) {
                unpack_.scales(strip, records, panel);
                const int64_t scale_bytes = unpack_.scales(strip + apart, records, panel.second_side());
                const Planes planes{{panel}, strip, apart, scale_bytes, record_groups_, unpack_.levels};
                const int64_t rows = height > kPlaneRows ? (height + 1) / 2 : height;
                in_place_(shape_, planes, groups, blocks, rows, height, out);
                if (rows < height) in_place_(shape_, planes, groups, blocks + rows, height - rows, height, out + rows);
            } else {
                unpack_.all(strip, records, panel);
                unpack_.all(strip + apart, records, panel.second_side());
                from_panel(panel, groups, blocks, height, out);
            }
            strip += chunk_records_ * shape_.record_bytes * kLanes, blocks += kChunkColumns / Columns * height;
            if (kept_) panel = {panel.codes + kChunkColumns / 2, panel.scales + 2 * groups, panel.offsets + 2 * groups};
        }
    }

private:
    using PlaneProduct = void (*)(const Shape&, const Planes&, int64_t, const Block*, int64_t, int64_t, Floats (*)[2]);

    INLINE void from_panel(const Panel& panel, int64_t groups, const Block* blocks, int64_t height,
                           Floats (*out)[2]) const {
        using Reader = PanelReader<Top, Columns>;
        with_constant<kTileRows>(
            height, [&](auto rows) { multiply_codes<rows(), Reader>(shape_, panel, groups, blocks, rows(), out); });
    }

    template <int Width, bool HasLevels = false, int OwnTop = (1 << Width) - 1>
    static void from_strips(const Shape& shape, const Planes& planes, int64_t groups, const Block* blocks,
                            int64_t count, int64_t height, Floats (*out)[2]) {
        using Reader = PlaneReader<Width, HasLevels, top_class(OwnTop)>;
        with_constant<kPlaneRows>(
            count, [&](auto rows) { multiply_codes<rows(), Reader>(shape, planes, groups, blocks, height, out); });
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
    const bool kept_;  // more tiles than one read the panel, so it holds all the columns
    const int64_t chunk_records_, records_, record_groups_, panel_columns_;
};

}  // namespace fireside
