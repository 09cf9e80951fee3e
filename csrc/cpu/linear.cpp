// out = matrix @ norm(x), for one matrix or many in one job.
//
// A matrix's rows are cut into parts whose encoded inputs stay in a core's L2 cache, and a task takes one part through
// a few pairs of strips. One kernel serves decoding and prompts, and does the same arithmetic for a row in a tile of
// any height. So a row's result does not depend on the batch, nor on the threads.
#include "linear.h"

#include <numeric>
#include <vector>

#include "block_product.h"
#include "dense_product.h"
#include "workspace.h"

namespace fireside {
namespace {

constexpr int64_t kPartRows = 128;
constexpr int64_t kTaskBytes = 32 << 10;  // of weights; few, since all wait for the last task

// One row's inputs, normalised and in the order of the stored columns. `spare` holds the inputs and the columns.
const float* arrange(const Linear& op, const int32_t* order, int64_t row, int64_t padded_columns, float* spare) {
    const float* inputs = op.x + row * op.x_stride;
    const Shape& shape = op.shape;
    if (op.norm) {
        normalize(inputs, op.norm, op.epsilon, shape.inputs, spare);
        inputs = spare;
    }
    if (!order && padded_columns == shape.columns) return inputs;
    float* columns = spare + shape.inputs;
    if (order) {
        for (int64_t i = 0; i < shape.columns; ++i) columns[i] = order[i] < 0 ? 0 : inputs[order[i]];
    } else {
        std::copy_n(inputs, shape.columns, columns);
    }
    std::fill(columns + shape.columns, columns + padded_columns, 0.0f);
    return columns;
}

// A store that misses the cache would hold up those that the next product makes.
void fetch_outputs(const Linear& op, const Group& part, int64_t half, int64_t output) {
    for (const int64_t row : part.rows) {
        fetch_line(op.out + row * op.out_stride + output);
        if (op.shape.gate == Activation::none) fetch_line(op.out + row * op.out_stride + half + output);
    }
}

// Applies the scales, the bias and the gate, and writes what a pair of strips gave.
void finish(const Linear& op, const Group& part, int64_t half, int64_t output, const Floats (*sums)[2]) {
    const int64_t left[2] = {std::min(half, op.shape.outputs) - output, op.shape.outputs - half - output};
    const Linear& matrix = *part.matrix;
    Floats scales[2] = {splat(1.0f), splat(1.0f)}, bias[2] = {};
    for (int side = 0; side < 2 && left[side] > 0; ++side) {
        if (matrix.row_scales) scales[side] = load_up_to(matrix.row_scales + side * half + output, left[side]);
        if (matrix.bias) bias[side] = load_up_to(matrix.bias + side * half + output, left[side]);
    }

    const auto write = [&](float* to, Floats values, int64_t count) {
        if (count > 0) store_up_to(to, op.add ? values + load_up_to(to, count) : values, count);
    };
    for (int64_t row = 0; row < std::ssize(part.rows); ++row) {
        float* to = op.out + part.rows[row] * op.out_stride + output;
        const Floats first = sums[row][0] * scales[0] + bias[0], second = sums[row][1] * scales[1] + bias[1];
        if (op.shape.gate != Activation::none) {
            write(to, gated(first, second, op.shape.gate), left[0]);
        } else {
            write(to, first, left[0]);
            write(to + half, second, left[1]);
        }
    }
}

struct Job {
    const Linear& op;
    int64_t repeats;
    std::span<const Group> parts;
    int64_t tallest;  // the most rows in a part
};

template <class Product>
class Multiplication {
    using Block = typename Product::Block;

public:
    explicit Multiplication(const Job& job)
        : job_(job),
          op_(job.op),
          product_(job.op),
          strips_(op_.shape),
          row_blocks_(strips_.columns / Block::kColumns),
          record_blocks_(op_.shape.record_columns / Block::kColumns),
          chunk_records_(is_chunked(job) ? kChunkColumns / op_.shape.record_columns : strips_.records),
          chunk_blocks_(chunk_records_ * record_blocks_) {}

    // Each thread encodes the parts that it meets, unless many would repeat much of that work.
    void run(Workspace& workspace) const {
        const int64_t parts = std::ssize(job_.parts), threads = workspace.pool.threads();
        const bool shared = parts < threads && job_.tallest > kTileRows;
        const int64_t part_blocks = round_up(job_.tallest * row_blocks_, kLineBytes);
        Block* const blocks = workspace.shared.take<Block>((shared ? parts : threads) * part_blocks);
        const ThreadFloats spare = workspace.thread_floats(op_.shape.inputs + strips_.columns);
        if (shared) {
            workspace.pool.run(parts * threads, [&](int64_t task, int thread) {
                const int64_t part = task / threads;
                encode(job_.parts[part], task % threads, threads, blocks + part * part_blocks, spare[thread]);
            });
        }

        // Whole cache lines of `out`, so that two threads do not write to one.
        const int64_t task_pairs = round_up(divide_up(kTaskBytes, 2 * strips_.strip_bytes), kMostLanes / kLanes);
        const int64_t part_tasks = divide_up(strips_.pairs, task_pairs);
        const bool are_even = job_.tallest <= kTileRows;
        // Captured by value, since each pointer that another core follows costs it a cache miss.
        workspace.pool.run_after(parts * part_tasks, are_even, [=, *this](int64_t task, int thread, int64_t previous) {
            const int64_t index = task / part_tasks, first = task % part_tasks * task_pairs;
            const Group& part = job_.parts[index];
            Block* const inputs = blocks + (shared ? index : thread) * part_blocks;
            const bool is_new_part = previous < 0 || previous / part_tasks != index;
            if (is_new_part || previous != task - 1) fetch_start(strip_of(part, first));
            if (is_new_part && !shared) encode(part, 0, 1, inputs, spare[thread]);
            const Tiles tiles = tiles_of(part);
            const int64_t end = std::min(first + task_pairs, strips_.pairs);
            for (int64_t pair = first; pair < end; ++pair) multiply(part, tiles, pair, inputs);
        });
    }

private:
    // Chunks bound a panel, and keep weights in the L1 cache from tile to tile. Otherwise they only cost calls.
    static bool is_chunked(const Job& job) { return Product::kHasPanel || job.tallest > kTileRows; }

    Tiles tiles_of(const Group& part) const {
        return {std::ssize(part.rows), product_.tile_rows(std::ssize(part.rows))};
    }
    const uint8_t* strip_of(const Group& part, int64_t pair) const {
        return part.matrix->packed + pair * strips_.strip_bytes;
    }

    // What a kernel would have asked for, had it come here from the strips before.
    INLINE void fetch_start(const uint8_t* strip) const {
        fetch_lines(strip, kAheadBytes), fetch_lines(strip + strips_.half_bytes(), kAheadBytes);
    }

    // Takes one in every `stride` of the part's tiles. `blocks` is [chunk][tile][block][row of the tile].
    void encode(const Group& part, int64_t first_tile, int64_t stride, Block* blocks, float* spare) const {
        const Tiles tiles = tiles_of(part);
        tiles.each([&](int64_t first, int64_t height) {
            if (first / tiles.height % stride != first_tile) return;
            for (int64_t row = 0; row < height; ++row) {
                const int64_t source = part.rows[first + row] / job_.repeats;
                const float* inputs = arrange(op_, part.matrix->order, source, strips_.columns, spare);
                for (int64_t start = 0; start < row_blocks_; start += chunk_blocks_) {
                    const int64_t count = std::min(chunk_blocks_, row_blocks_ - start);
                    Block* const to = blocks + start * tiles.rows + first * count + row;
                    for (int64_t block = 0; block < count; ++block)
                        product_.encode(inputs + (start + block) * Block::kColumns, to[block * height]);
                }
            }
        });
    }

    INLINE void multiply(const Group& part, const Tiles& tiles, int64_t pair, const Block* blocks) const {
        Floats sums[kPartRows][2];
        for (int64_t row = 0; row < tiles.rows; ++row) sums[row][0] = sums[row][1] = Floats{};
        fetch_outputs(op_, part, strips_.half, pair * kLanes);
        const uint8_t* strip = strip_of(part, pair);
        for (int64_t left = strips_.records; left > 0; left -= chunk_records_) {
            const int64_t records = std::min(left, chunk_records_);
            product_.multiply({strip, records, blocks, records * record_blocks_}, tiles, sums);
            strip += records * op_.shape.record_bytes * kLanes, blocks += records * record_blocks_ * tiles.rows;
        }
        finish(op_, part, strips_.half, pair * kLanes, sums);
    }

    const Job job_;
    const Linear& op_;
    const Product product_;
    const Strips strips_;
    const int64_t row_blocks_, record_blocks_, chunk_records_, chunk_blocks_;
};

template <class Product>
void run_with(const Job& job, Workspace& workspace) {
    Multiplication<Product>(job).run(workspace);
}

template <int Bits>
void run_groups(const Job& job, Workspace& workspace) {
    if (job.op.shape.group_size == 16) return run_with<GroupProduct<Bits, 16>>(job, workspace);
    run_with<GroupProduct<Bits, 32>>(job, workspace);
}

template <int Columns, int Top, int... Larger>
void run_blocks(const Job& job, Workspace& workspace) {
    if constexpr (sizeof...(Larger) > 0)
        if (job.op.shape.top > Top) return run_blocks<Columns, Larger...>(job, workspace);
    run_with<BlockProduct<top_class(Top), Columns>>(job, workspace);
}

void run_job(const Job& job, Workspace& workspace) {
    const Shape& shape = job.op.shape;
    switch (shape.format) {
        case Format::int4:  // which is also a block layout, and worth unpacking for many low tiles
            if (kTileRows <= 4 && shape.group_size > 16 && job.tallest > 32) return run_blocks<32, 15>(job, workspace);
            return run_groups<4>(job, workspace);
        case Format::float16: return run_with<DenseProduct<widen_halves, 2>>(job, workspace);
        case Format::int8: return run_groups<8>(job, workspace);
        case Format::bfloat16: return run_with<DenseProduct<widen_bfloats, 2>>(job, workspace);
        case Format::float8: return run_with<DenseProduct<widen_float8s, 1>>(job, workspace);
        case Format::blocks:
            if (shape.group_size == 16) return run_blocks<16, 31, 63, 127>(job, workspace);
            return run_blocks<32, 15, 31, 127, 255>(job, workspace);
    }
}

}  // namespace

void multiply(const Linear& op, int64_t repeats, std::span<const Group> groups, Workspace& workspace) {
    std::vector<Group> parts;
    int64_t tallest = 0;
    for (const Group& group : groups) {
        const Tiles cut(std::ssize(group.rows), kPartRows);
        cut.each([&](int64_t at, int64_t rows) { parts.push_back({group.matrix, group.rows.subspan(at, rows)}); });
        tallest = std::max(tallest, cut.height);
    }
    run_job({op, repeats, parts, tallest}, workspace);
}

void run(const Linear& op, Workspace& workspace) {
    if (op.rows == 0) return;
    std::vector<int32_t> rows(op.rows);
    std::iota(rows.begin(), rows.end(), 0);
    const Group all{&op, rows};
    multiply(op, 1, {&all, 1}, workspace);
}

}  // namespace fireside
