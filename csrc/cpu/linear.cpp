// out = matrix @ norm(x), in two jobs: encode the rows, then multiply tiles of them by pairs of strips.
//
// One kernel serves decoding and prompts, and does the same arithmetic for a row in a tile of any height.
// So a row's result does not depend on the batch, nor on the threads.
#include "dense_product.h"
#include "quantized_product.h"
#include "workspace.h"

namespace fireside {
namespace {

constexpr int64_t kTaskBytes = 128 << 10;  // of weights, which stay in a core's L2 cache from one tile to the next
constexpr int64_t kTasksPerThread = 4;  // at least, where the matrix is large enough

// Rows are dealt evenly into the fewest tiles, since a low tile costs nearly as much as a full one.
struct Tiles {
    int64_t rows, count, height;

    explicit Tiles(int64_t rows) : rows(rows), count(divide_up(rows, kTileRows)), height(divide_up(rows, count)) {}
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
        std::fill(std::copy_n(inputs, shape.columns, columns), columns + padded_columns, 0.0f);
    }
    return columns;
}

// Adds the bias, applies the gate, and writes what a pair of strips gave for some rows.
void finish(const Linear& op, int64_t half, int64_t output, int64_t first_row, int64_t rows, const Floats (*sums)[2]) {
    const int64_t left[2] = {std::min(half, op.shape.outputs) - output, op.shape.outputs - half - output};
    Floats bias[2] = {};
    for (int side = 0; side < 2; ++side)
        if (op.bias && left[side] > 0) bias[side] = load_up_to(op.bias + side * half + output, left[side]);

    const auto write = [&](float* to, Floats values, int64_t count) {
        if (count > 0) store_up_to(to, op.add ? values + load_up_to(to, count) : values, count);
    };
    for (int64_t row = 0; row < rows; ++row) {
        float* to = op.out + (first_row + row) * op.out_stride + output;
        const Floats first = sums[row][0] + bias[0], second = sums[row][1] + bias[1];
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
    const Strips strips(op.shape);
    const Tiles tiles(op.rows);
    const int64_t columns = strips.groups * strips.group_size, row_blocks = columns / Product::kColumns;
    Block* const blocks = workspace.shared.take<Block>(op.rows * row_blocks);  // [tile][block][row of the tile]
    const ThreadFloats spare = workspace.thread_floats(op.shape.inputs + columns);

    workspace.pool.run(tiles.count, [&](int64_t tile, int thread) {
        const int64_t first = tile * tiles.height, height = tiles.height_from(first);
        for (int64_t row = 0; row < height; ++row) {
            const float* inputs = arrange(op, first + row, columns, spare[thread]);
            Block* to = blocks + first * row_blocks + row;
            for (int64_t block = 0; block < row_blocks; ++block)
                Product::encode(inputs + block * Product::kColumns, to[block * height]);
        }
    });

    const int64_t fitting = kTaskBytes / (2 * strips.strip_bytes);
    const int64_t shared_out = strips.pairs / (kTasksPerThread * workspace.pool.threads());
    // Whole cache lines of `out`, so that two threads do not write to one.
    const int64_t task_pairs = round_up(std::max<int64_t>(1, std::min(fitting, shared_out)), kMostLanes / kLanes);
    workspace.pool.run(divide_up(strips.pairs, task_pairs), [&](int64_t task, int) {
        const int64_t end = std::min((task + 1) * task_pairs, strips.pairs);
        for (int64_t first = 0; first < op.rows; first += tiles.height) {
            const int64_t height = tiles.height_from(first);
            for (int64_t pair = task * task_pairs; pair < end; ++pair) {
                Floats sums[kTileRows][2];
                with_constant<kTileRows>(height, [&](auto rows) {
                    const uint8_t* strip = op.packed + pair * strips.strip_bytes;
                    Product::template multiply<rows()>(strips, strip, blocks + first * row_blocks, sums);
                });
                finish(op, strips.half, pair * kLanes, first, height, sums);
            }
        }
    });
}

template <int Bits>
void run_quantized(const Linear& op, Workspace& workspace) {
    if (op.shape.group_size == 16) return run_with<QuantizedProduct<Bits, 16>>(op, workspace);
    run_with<QuantizedProduct<Bits, 32>>(op, workspace);
}

}  // namespace

void run(const Linear& op, Workspace& workspace) {
    if (op.rows == 0) return;
    switch (op.shape.format) {
        case Format::int4: return run_quantized<4>(op, workspace);
        case Format::int8: return run_quantized<8>(op, workspace);
        case Format::float16: return run_with<DenseProduct<widen_halves>>(op, workspace);
        case Format::bfloat16: return run_with<DenseProduct<widen_bfloats>>(op, workspace);
    }
}

}  // namespace fireside
