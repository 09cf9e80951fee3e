// out = matrix @ norm(x), in two jobs: encode the rows, then multiply tiles of them by pairs of strips.
//
// One kernel serves decoding and prompts, and does the same arithmetic for a row in a tile of any height.
// So a row's result does not depend on the batch, nor on the threads.
#include "block_product.h"
#include "dense_product.h"
#include "workspace.h"

namespace fireside {
namespace {

constexpr int64_t kTaskBytes = 128 << 10;  // of weights, which stay in a core's L2 cache from one tile to the next
constexpr int64_t kPanelBytes = 256 << 10;  // likewise, once unpacked
constexpr int64_t kTasksPerThread = 4;  // at least, where the matrix is large enough

// Rows are dealt evenly into the fewest tiles, since a low tile costs nearly as much as a full one.
struct Tiles {
    int64_t rows, count, height;

    Tiles(int64_t rows, int64_t most) : rows(rows), count(divide_up(rows, most)), height(divide_up(rows, count)) {}
    int64_t height_from(int64_t first) const { return std::min(height, rows - first); }
};

// One row's inputs, normalised and in the order of the stored columns. `spare` holds the inputs and the columns.
const float* arrange(const Linear& op, int64_t row, int64_t padded_columns, float* spare) {
    const float* inputs = op.x + row * op.x_stride;
    const Shape& shape = op.shape;
    if (op.norm) {
        normalize(inputs, op.norm, op.epsilon, shape.inputs, spare);
        inputs = spare;
    }
    if (!op.order && padded_columns == shape.columns) return inputs;
    float* columns = spare + shape.inputs;
    if (op.order) {
        for (int64_t i = 0; i < shape.columns; ++i) columns[i] = op.order[i] < 0 ? 0 : inputs[op.order[i]];
    } else {
        std::copy_n(inputs, shape.columns, columns);
    }
    std::fill(columns + shape.columns, columns + padded_columns, 0.0f);
    return columns;
}

// A store that misses the cache would hold up those that the next product makes.
void fetch_outputs(const Linear& op, int64_t half, int64_t output, int64_t first_row, int64_t rows) {
    for (int64_t row = first_row; row < first_row + rows; ++row) {
        fetch_line(op.out + row * op.out_stride + output);
        if (op.shape.gate == Activation::none) fetch_line(op.out + row * op.out_stride + half + output);
    }
}

// Applies the scales, the bias and the gate, and writes what a pair of strips gave for some rows.
void finish(const Linear& op, int64_t half, int64_t output, int64_t first_row, int64_t rows, const Floats (*sums)[2]) {
    const int64_t left[2] = {std::min(half, op.shape.outputs) - output, op.shape.outputs - half - output};
    Floats scales[2] = {splat(1.0f), splat(1.0f)}, bias[2] = {};
    for (int side = 0; side < 2 && left[side] > 0; ++side) {
        if (op.row_scales) scales[side] = load_up_to(op.row_scales + side * half + output, left[side]);
        if (op.bias) bias[side] = load_up_to(op.bias + side * half + output, left[side]);
    }

    const auto write = [&](float* to, Floats values, int64_t count) {
        if (count > 0) store_up_to(to, op.add ? values + load_up_to(to, count) : values, count);
    };
    for (int64_t row = 0; row < rows; ++row) {
        float* to = op.out + (first_row + row) * op.out_stride + output;
        const Floats first = sums[row][0] * scales[0] + bias[0], second = sums[row][1] * scales[1] + bias[1];
        if (op.shape.gate != Activation::none) {
            write(to, gated(first, second, op.shape.gate), left[0]);
        } else {
            write(to, first, left[0]);
            write(to + half, second, left[1]);
        }
    }
}

template <class Product>
void run_with(const Linear& op, Workspace& workspace) {
    using Block = typename Product::Block;
    const Product product(op);
    const Strips strips(op.shape);
    const Tiles tiles(op.rows, product.tile_rows());
    const int64_t columns = strips.columns, row_blocks = columns / Block::kColumns;
    Block* const blocks = workspace.shared.take<Block>(op.rows * row_blocks);  // [tile][block][row of the tile]
    const ThreadFloats spare = workspace.thread_floats(op.shape.inputs + columns);

    workspace.pool.run(tiles.count, [&](int64_t tile, int thread) {
        const int64_t first = tile * tiles.height, height = tiles.height_from(first);
        for (int64_t row = 0; row < height; ++row) {
            const float* inputs = arrange(op, first + row, columns, spare[thread]);
            Block* to = blocks + first * row_blocks + row;
            for (int64_t block = 0; block < row_blocks; ++block)
                product.encode(inputs + block * Block::kColumns, to[block * height]);
        }
    });

    const bool kept = tiles.count > 1;
    const int64_t panel_floats = product.panel_floats();
    const int64_t fitting =
        kept && panel_floats ? kPanelBytes / (4 * panel_floats) : kTaskBytes / (2 * strips.strip_bytes);
    const int64_t shared_out = strips.pairs / (kTasksPerThread * workspace.pool.threads());
    // Whole cache lines of `out`, so that two threads do not write to one.
    const int64_t task_pairs = round_up(std::max<int64_t>(1, std::min(fitting, shared_out)), kMostLanes / kLanes);
    const ThreadFloats panels = workspace.thread_floats((kept ? task_pairs : 1) * panel_floats);
    workspace.pool.run(divide_up(strips.pairs, task_pairs), [&](int64_t task, int thread) {
        const int64_t end = std::min((task + 1) * task_pairs, strips.pairs);
        for (int64_t first = 0; first < op.rows; first += tiles.height) {
            const int64_t height = tiles.height_from(first);
            for (int64_t pair = task * task_pairs; pair < end; ++pair) {
                float* const panel = panels[thread] + (kept ? pair - task * task_pairs : 0) * panel_floats;
                Floats sums[kMostTileRows][2];
                UNROLL for (int row = 0; row < kMostTileRows; ++row) sums[row][0] = sums[row][1] = Floats{};
                fetch_outputs(op, strips.half, pair * kLanes, first, height);
                const Pair both{op.packed + pair * strips.strip_bytes, panel, first == 0};
                product.multiply(both, blocks + first * row_blocks, height, sums);
                finish(op, strips.half, pair * kLanes, first, height, sums);
            }
        }
    });
}

template <int Bits>
void run_groups(const Linear& op, Workspace& workspace) {
    if (op.shape.group_size == 16) return run_with<GroupProduct<Bits, 16>>(op, workspace);
    run_with<GroupProduct<Bits, 32>>(op, workspace);
}

template <int Columns, int Top, int... Larger>
void run_blocks(const Linear& op, Workspace& workspace) {
    if constexpr (sizeof...(Larger) > 0)
        if (op.shape.top > Top) return run_blocks<Columns, Larger...>(op, workspace);
    run_with<BlockProduct<top_class(Top), Columns>>(op, workspace);
}

}  // namespace

void run(const Linear& op, Workspace& workspace) {
    if (op.rows == 0) return;
    switch (op.shape.format) {
        case Format::int4: return run_groups<4>(op, workspace);
        case Format::int8: return run_groups<8>(op, workspace);
        case Format::float16: return run_with<DenseProduct<widen_halves, 2>>(op, workspace);
        case Format::bfloat16: return run_with<DenseProduct<widen_bfloats, 2>>(op, workspace);
        case Format::float8: return run_with<DenseProduct<widen_float8s, 1>>(op, workspace);
        case Format::blocks:
            if (op.shape.group_size == 16) return run_blocks<16, 31, 63, 127>(op, workspace);
            return run_blocks<32, 15, 31, 127, 255>(op, workspace);
    }
}

}  // namespace fireside
