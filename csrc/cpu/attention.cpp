// Attention over a paged cache.
//
// A task takes one KV head and a tile of the queries that read it: the heads of its group, for the rows of one
// sequence. It passes over the keys, takes the softmax, and passes over the values, widening each code once for the
// whole tile. A key that a query may not see gets a weight of exactly zero, so its tile does not change its result.
#include <limits>

#include "arithmetic.h"
#include "page.h"
#include "workspace.h"

namespace fireside {
namespace {

// How far ahead of its use the cache is fetched. No hardware can guess where the next page lies.
constexpr int64_t kPrefetchBytes = 8 << 10;
constexpr float kMasked = -std::numeric_limits<float>::infinity();

// Queries are numbered row * group + head of the group.
struct Tile {
    int64_t slot, first_query, queries;
    int64_t first_page, pages;  // of the sequence, that any of the queries sees
};

struct Task {
    const Tile& tile;
    int64_t kv_head;
};

int64_t window_start(const Attend& op, int64_t position) {
    return op.window ? std::max<int64_t>(0, position + 1 - op.window) : 0;
}

// sums[query] += weights[query][:depth] @ two vectors' width of codes[:depth], whose rows are `stride` apart.
// Meanwhile it asks for as many codes of `next`, in a row, since memory is slow to skip about.
template <int Queries, class Code>
INLINE void accumulate(const Code* codes, const Code* next, int64_t stride, int64_t depth, const float* weights,
                       int64_t weights_stride, Floats (&sums)[Queries][2]) {
    for (int64_t i = 0; i < depth; ++i) {
        fetch_line(next + i * 2 * kLanes);
        const Floats first = widen(codes + i * stride), second = widen(codes + i * stride + kLanes);
        UNROLL for (int query = 0; query < Queries; ++query) {
            const Floats weight = splat(weights[query * weights_stride + i]);
            sums[query][0] = multiply_add(first, weight, sums[query][0]);
            sums[query][1] = multiply_add(second, weight, sums[query][1]);
        }
    }
}

template <class Code, int Queries>
class TileAttention {
public:
    // `scores` has room for the tile's pages, as [page][query][token].
    TileAttention(const Attend& op, const Task& task, float* scores)
        : op_(op), tile_(task.tile), kv_head_(task.kv_head), scores_(scores) {
        const int64_t group = op.heads / op.kv_heads;
        for (int query = 0; query < Queries; ++query) {
            const int64_t row = (tile_.first_query + query) / group;
            const int64_t head = kv_head_ * group + (tile_.first_query + query) % group;
            const float* input = op.qkv + row * op.qkv_stride + head * op.head_size;
            const float scale = op.query_scales ? op.scale * op.query_scales[op.positions[row]] : op.scale;
            for (int64_t i = 0; i < op.head_size; ++i) queries_[query][i] = input[i] * scale;
            std::fill_n(outputs_[query], value_width(op.head_size), 0.0f);
            outs_[query] = op.out + row * op.out_stride + head * op.head_size;
            gates_[query] = input + op.gate_column;
            sinks_[query] = op.sinks ? op.sinks[head] : kMasked;
            last_[query] = op.positions[row];
            first_[query] = int32_t(window_start(op, last_[query]));
            maxima_[query] = splat(sinks_[query]);
            totals_[query] = Floats{};
        }
    }

    void run(const Task& next) {
        const int64_t pages = tile_.pages, lead = divide_up(kPrefetchBytes, kPageTokens * op_.head_size * sizeof(Code));
        for (int64_t page = 0; page < pages; ++page) score(page, upcoming(page + lead, next));
        for (Floats& maximum : maxima_) maximum = splat(fold(maximum, larger));
        for (int64_t page = 0; page < pages; ++page) {
            exponentiate(page);
            add_values(page, upcoming(pages + page + lead, next));
        }
        for (int query = 0; query < Queries; ++query) write(query);
    }

private:
    HeadPage<Code> page_of(const Task& task, int64_t page) const {
        return {op_, task.tile.slot, task.tile.first_page + page, task.kv_head};
    }
    HeadPage<Code> page_at(int64_t page) const { return page_of({tile_, kv_head_}, page); }
    float* scores_at(int64_t page) const { return scores_ + page * Queries * kPageTokens; }

    // The codes that a step reads, where steps run through the keys, the values, and then the next task's keys.
    // The scales that go with keys are fetched here.
    INLINE const Code* upcoming(int64_t step, const Task& next) const {
        const int64_t pages = tile_.pages;
        if (step >= pages && step < 2 * pages) return page_at(step - pages).values;
        const auto page = step < pages ? page_at(step) : page_of(next, std::min(step - 2 * pages, next.tile.pages - 1));
        page.fetch_scales();
        return page.keys;
    }

    INLINE void score(int64_t number, const Code* next) {
        const HeadPage<Code> page = page_at(number);
        for (int token = 0; token < kPageTokens; token += 2 * kLanes) {
            Floats sums[Queries][2] = {};
            const Code* ahead = next + token * op_.head_size;
            accumulate(page.keys + token, ahead, kPageTokens, op_.head_size, queries_[0], kStride, sums);
            UNROLL for (int side = 0; side < 2; ++side) {
                const int at = token + side * kLanes;
                const Ints positions = lane_numbers() + int32_t((tile_.first_page + number) * kPageTokens + at);
                UNROLL for (int query = 0; query < Queries; ++query) {
                    Floats scores = sums[query][side] * load<Floats>(page.key_scales + at);
                    if (op_.soft_cap) scores = soft_capped(scores, op_.soft_cap);
                    scores = positions < first_[query] ? splat(kMasked) : scores;
                    scores = positions > last_[query] ? splat(kMasked) : scores;
                    maxima_[query] = larger(maxima_[query], scores);
                    store(scores_at(number) + query * kPageTokens + at, scores);
                }
            }
        }
    }

    // Turns a page's scores into the factors of its value codes.
    INLINE void exponentiate(int64_t number) {
        const HeadPage<Code> page = page_at(number);
        for (int token = 0; token < kPageTokens; token += kLanes) {
            const Floats scales = load<Floats>(page.value_scales + token);
            for (int query = 0; query < Queries; ++query) {
                float* scores = scores_at(number) + query * kPageTokens + token;
                // Below e^-40 a weight is lost in the sum anyway, and its products could be slow subnormals.
                const Floats shifted = load<Floats>(scores) - maxima_[query], weights = exponential(shifted);
                totals_[query] += weights;
                store(scores, shifted < -40.0f ? Floats{} : weights * scales);
            }
        }
    }

    INLINE void add_values(int64_t number, const Code* next) {
        const HeadPage<Code> page = page_at(number);
        const int64_t width = value_width(op_.head_size);
        for (int64_t i = 0; i < op_.head_size; i += 2 * kLanes) {
            Floats sums[Queries][2] = {};
            accumulate(page.values + i, next + i * kPageTokens, width, kPageTokens, scores_at(number), kPageTokens,
                       sums);
            UNROLL for (int query = 0; query < Queries; ++query) {
                UNROLL for (int side = 0; side < 2; ++side) {
                    float* output = outputs_[query] + i + side * kLanes;
                    store(output, load<Floats>(output) + sums[query][side]);
                }
            }
        }
    }

    void write(int query) {
        const float sink_weight = op_.sinks ? std::exp(sinks_[query] - maxima_[query][0]) : 0;
        const float inverse = 1 / (fold(totals_[query], plus) + sink_weight);
        for (int64_t i = 0; i < op_.head_size; i += kLanes) {
            Floats values = load<Floats>(outputs_[query] + i) * inverse;
            if (op_.gate_column) values = times_sigmoid(values, load_up_to(gates_[query] + i, op_.head_size - i));
            store_up_to(outs_[query] + i, values, op_.head_size - i);
        }
    }

    static constexpr int kStride = kMostHeadSize + kMostLanes;  // keeps the queries out of one another's cache sets
    Floats maxima_[Queries], totals_[Queries];
    float queries_[Queries][kStride], outputs_[Queries][kStride], sinks_[Queries];
    int32_t first_[Queries], last_[Queries];  // the positions that each query sees
    const float* gates_[Queries];
    float* outs_[Queries];
    const Attend& op_;
    const Tile& tile_;
    int64_t kv_head_;
    float* scores_;
};

// Finds the pages that a tile reads, and checks every index on the way to them.
Tile locate(const Attend& op, int64_t first_query, int64_t queries) {
    const int64_t group = op.heads / op.kv_heads, first_row = first_query / group;
    int64_t first = op.context, last = 0;
    for (int64_t row = first_row; row * group < first_query + queries; ++row) {
        const int64_t position = checked(op.positions[row], op.context);
        first = std::min(first, window_start(op, position));
        last = std::max(last, position);
    }
    const int64_t slot = checked(op.slots[first_row], op.table_slots);
    const Tile tile{slot, first_query, queries, first / kPageTokens, last / kPageTokens + 1 - first / kPageTokens};
    const int32_t* pages = op.block_table + slot * op.table_stride + tile.first_page;
    for (int64_t page = 0; page < tile.pages; ++page) checked(pages[page], op.cache_pages);
    return tile;
}

// Cuts each run of rows that share a slot into tiles, and returns how many there are.
int64_t plan(const Attend& op, int threads, Tile* tiles) {
    const int64_t group = op.heads / op.kv_heads;
    // With fewer KV heads than threads, lower tiles give each thread one.
    const int64_t tallest = std::clamp<int64_t>(divide_up(op.rows * op.heads, threads), 1, kTileRows);
    int64_t count = 0;
    for (int64_t row = 0, end; row < op.rows; row = end) {
        for (end = row + 1; end < op.rows && op.slots[end] == op.slots[row];) ++end;
        const int64_t queries = (end - row) * group, height = divide_up(queries, divide_up(queries, tallest));
        for (int64_t query = row * group; query < end * group; query += height)
            tiles[count++] = locate(op, query, std::min(height, end * group - query));
    }
    return count;
}

template <class Code>
void run_with(const Attend& op, Workspace& workspace) {
    Tile* const tiles = workspace.shared.take<Tile>(op.rows * op.heads / op.kv_heads);
    const int64_t count = plan(op, workspace.pool.threads(), tiles), tasks = op.kv_heads * count;
    const ThreadFloats scores = workspace.thread_floats(kTileRows * round_up(op.context, kPageTokens));
    rotate_and_store(op, workspace);

    // A head's tiles are neighbours, so that its keys and values stay in one core's cache.
    const auto task_at = [&](int64_t index) { return Task{tiles[index % count], index / count}; };
    workspace.pool.run(tasks, [&](int64_t index, int thread) {
        const Task task = task_at(index);
        with_constant<kTileRows>(task.tile.queries, [&](auto queries) {
            TileAttention<Code, queries()>(op, task, scores[thread]).run(task_at((index + 1) % tasks));
        });
    });
}

}  // namespace

void run(const Attend& op, Workspace& workspace) {
    if (op.cache_bits == 8) return run_with<int8_t>(op, workspace);
    run_with<int16_t>(op, workspace);
}

}  // namespace fireside
