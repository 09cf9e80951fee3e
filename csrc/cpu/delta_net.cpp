// The gated delta net. For each token, a value head's matrix S [key][value] becomes
//
//   S = decay * S + k * delta, where delta = beta * (v - decay * k @ S), and the output is q @ S.
//
// A task takes one value head of one sequence. The columns of S are independent, so it scans a chunk of tokens over one
// panel of columns at a time, which stays in the L1 cache. That is four vector operations for each vector of S and
// token, about what the chunked form takes, and prefill gives the same bits as decode.
//
// A head's state is its matrix as [panel][key][column], and then the convolution's inputs as [tap][q, k, v].
#include "arithmetic.h"
#include "recurrent.h"

namespace fireside {
namespace {

constexpr int kMostSize = 128;  // of a key or a value
constexpr int kPanelColumns = 2 * kMostLanes;
constexpr int kChunkTokens = 32;

struct alignas(kLineBytes) Token {
    float query[kMostSize], key[kMostSize], value[kMostSize], out[kMostSize];
    float decay, beta;
    float* matrix;  // where S goes after this token
};

// Takes the panel at `column` from `matrix` through the tokens. The pass that updates it for one token also
// multiplies it by the next one's key.
template <int Columns>
NOINLINE void scan(const float* matrix, int64_t column, int64_t key_size, Token* tokens, int64_t count) {
    constexpr int kVectors = Columns / kLanes;
    const float* from = matrix + column * key_size;
    Floats recalled[kVectors] = {};
    for (int64_t i = 0; i < key_size; ++i) {
        fetch_line(from + (key_size + i) * Columns), fetch_line(from + (key_size + i) * Columns + kMostLanes);
        const Floats key = splat(tokens->key[i]);
        UNROLL for (int j = 0; j < kVectors; ++j)
            recalled[j] = multiply_add(load<Floats>(from + i * Columns + j * kLanes), key, recalled[j]);
    }
    for (Token* token = tokens; token < tokens + count; ++token) {
        const float* next_key = token + 1 < tokens + count ? token[1].key : token->key;
        const Floats decay = splat(token->decay);
        float* const to = token->matrix + column * key_size;
        Floats deltas[kVectors], outs[kVectors] = {};
        UNROLL for (int j = 0; j < kVectors; ++j) {
            deltas[j] = (load<Floats>(token->value + column + j * kLanes) - decay * recalled[j]) * token->beta;
            recalled[j] = Floats{};
        }
        for (int64_t i = 0; i < key_size; ++i) {
            const Floats key = splat(token->key[i]), query = splat(token->query[i]), next = splat(next_key[i]);
            UNROLL for (int j = 0; j < kVectors; ++j) {
                const Floats s = multiply_add(load<Floats>(from + i * Columns + j * kLanes), decay, key * deltas[j]);
                store(to + i * Columns + j * kLanes, s);
                outs[j] = multiply_add(s, query, outs[j]);
                recalled[j] = multiply_add(s, next, recalled[j]);
            }
        }
        UNROLL for (int j = 0; j < kVectors; ++j) store(token->out + column + j * kLanes, outs[j]);
        from = to;
    }
}

void l2_normalize(float* x, int64_t size, float scale) {
    const float factor = scale / std::sqrt(sum_of_squares(x, size) + 1e-6f);
    for (int64_t i = 0; i < size; i += kLanes) store(x + i, load<Floats>(x + i) * factor);
}

float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

class HeadScan {
public:
    // `spare` has room for a matrix and a chunk of tokens.
    HeadScan(const DeltaNet& op, int64_t head, float* spare)
        : op_(op), head_(head), matrix_floats_(op.key_size * op.value_size), inputs_(2 * op.key_size + op.value_size),
          history_floats_((op.taps - 1) * inputs_), spare_matrix_(spare),
          tokens_(reinterpret_cast<Token*>(spare + matrix_floats_)) {}

    void run(Sequence sequence) {
        const float* matrix = spare_matrix_;
        if (const int64_t entry = op_.state_reads[sequence.first_row]; entry >= 0) {
            matrix = stored(entry);
            std::copy_n(matrix + matrix_floats_, history_floats_, history_);
        } else {
            std::fill_n(spare_matrix_, matrix_floats_, 0.0f);
            std::fill_n(history_, history_floats_, 0.0f);
        }
        for (int64_t row = sequence.first_row; row < sequence.end_row; row += kChunkTokens) {
            const int64_t count = std::min<int64_t>(kChunkTokens, sequence.end_row - row);
            for (int64_t i = 0; i < count; ++i) prepare(row + i, tokens_[i]);
            for (int64_t column = 0; column < op_.value_size; column += kPanelColumns) {
                const auto each = op_.value_size - column < kPanelColumns ? scan<kMostLanes> : scan<kPanelColumns>;
                each(matrix, column, op_.key_size, tokens_, count);
            }
            for (int64_t i = 0; i < count; ++i) finish(row + i, tokens_[i].out);
            matrix = tokens_[count - 1].matrix;
        }
    }

private:
    float* stored(int64_t entry) const {
        return op_.state + (entry * op_.value_heads + head_) * (matrix_floats_ + history_floats_);
    }

    void prepare(int64_t row, Token& token) {
        const float* x = op_.x + row * op_.x_stride;
        float* history = history_;
        const auto convolve_into = [&](float* to, int64_t first, int64_t size) {
            for (int64_t i = 0; i < size; i += kLanes, history += kLanes) {
                if (row + 2 < op_.rows) fetch_line(x + 2 * op_.x_stride + first + i);
                const Floats sum = convolve(op_, first + i, kLanes, load<Floats>(x + first + i), history, inputs_);
                store(to + i, times_sigmoid(sum, sum));
            }
        };
        const int64_t size = op_.key_size, ratio = op_.value_heads / op_.key_heads;
        const int64_t key_head = op_.tiled_heads ? head_ % op_.key_heads : head_ / ratio;
        convolve_into(token.query, key_head * size, size);
        convolve_into(token.key, (op_.key_heads + key_head) * size, size);
        convolve_into(token.value, 2 * op_.key_heads * size + head_ * op_.value_size, op_.value_size);
        l2_normalize(token.query, size, 1 / std::sqrt(float(size)));
        l2_normalize(token.key, size, 1);

        const float* gates = x + op_.channels + op_.value_heads * op_.value_size + head_;
        token.beta = sigmoid(gates[0]);
        // Unlike std::exp, this gives no subnormal, which would slow the scan.
        token.decay = exponential(splat(op_.decay[head_] * softplus(gates[op_.value_heads] + op_.dt_bias[head_])))[0];
        token.matrix = spare_matrix_;
        if (op_.state_writes[row] >= 0) {
            token.matrix = stored(op_.state_writes[row]);
            std::copy_n(history_, history_floats_, token.matrix + matrix_floats_);
        }
    }

    void finish(int64_t row, float* out) const {
        normalize(out, op_.norm, op_.epsilon, op_.value_size, out);
        const float* z = op_.x + row * op_.x_stride + op_.channels + head_ * op_.value_size;
        float* to = op_.out + row * op_.out_stride + head_ * op_.value_size;
        for (int64_t i = 0; i < op_.value_size; i += kLanes) {
            if (row + 2 < op_.rows) fetch_line(z + 2 * op_.x_stride + i);
            store(to + i, gated(load<Floats>(z + i), load<Floats>(out + i), Activation::silu));
        }
    }

    const DeltaNet& op_;
    const int64_t head_, matrix_floats_, inputs_, history_floats_;
    float* const spare_matrix_;  // holds S after a token that is not stored
    Token* const tokens_;
    alignas(kLineBytes) float history_[(kMostTaps - 1) * 3 * kMostSize];
};

}  // namespace

void run(const DeltaNet& op, Workspace& workspace) {
    const std::vector<Sequence> sequences = sequences_of(op);
    const ThreadFloats spare =
        workspace.thread_floats(op.key_size * op.value_size + kChunkTokens * sizeof(Token) / sizeof(float));
    workspace.pool.run(std::ssize(sequences) * op.value_heads, [&](int64_t task, int thread) {
        HeadScan(op, task % op.value_heads, spare[thread]).run(sequences[task / op.value_heads]);
    });
}

}  // namespace fireside
