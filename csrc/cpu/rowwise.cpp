// The operations that treat each row alone.
#include "arithmetic.h"
#include "workspace.h"

namespace fireside {

void run(const Gate& op, Workspace& workspace) {
    workspace.pool.run(op.rows, [&](int64_t row, int) {
        const float *gates = op.gate + row * op.gate_stride, *ups = op.up + row * op.up_stride;
        for (int64_t i = 0; i < op.width; i += kLanes) {
            const int64_t left = op.width - i;
            const Floats product = gated(load_up_to(gates + i, left), load_up_to(ups + i, left), op.activation);
            store_up_to(op.out + row * op.out_stride + i, product, left);
        }
    });
}

void run(const AddNormalized& op, Workspace& workspace) {
    const ThreadFloats spare = workspace.thread_floats(op.width);
    workspace.pool.run(op.rows, [&](int64_t row, int thread) {
        float *normalized = spare[thread], *out = op.out + row * op.out_stride;
        normalize(op.x + row * op.x_stride, op.norm, op.epsilon, op.width, normalized);
        for (int64_t i = 0; i < op.width; ++i) out[i] = op.scale * (op.add ? out[i] + normalized[i] : normalized[i]);
    });
}

void run(const SoftCap& op, Workspace& workspace) {
    workspace.pool.run(op.rows, [&](int64_t row, int) {
        float* x = op.x + row * op.x_stride;
        for (int64_t i = 0; i < op.width; i += kLanes)
            store_up_to(x + i, soft_capped(load_up_to(x + i, op.width - i), op.cap), op.width - i);
    });
}

void run(const Route& op, Workspace&) {
    for (int64_t row = 0; row < op.rows; ++row) {
        const float* scores = op.scores + row * op.experts;
        int32_t* choices = op.choices + row * op.chosen;
        for (int64_t place = 0; place < op.chosen; ++place) {
            int32_t best = -1;  // some expert is taken whatever the scores are, NaN included
            for (int32_t expert = 0; expert < op.experts; ++expert)
                if ((best < 0 || scores[expert] > scores[best]) && !std::count(choices, choices + place, expert))
                    best = expert;
            choices[place] = best;
        }
        const auto odds = [&](int64_t expert) { return std::exp(scores[expert] - scores[choices[0]]); };
        float total = 0;
        for (int64_t i = 0; i < (op.renormalize ? op.chosen : op.experts); ++i)
            total += odds(op.renormalize ? choices[i] : i);
        for (int64_t i = 0; i < op.chosen; ++i)
            op.weights[row * op.chosen + i] = odds(choices[i]) / total * (op.scales ? op.scales[choices[i]] : 1);
    }
}

void run(const AddWeighted& op, Workspace& workspace) {
    workspace.pool.run(op.rows, [&](int64_t row, int) {
        float* out = op.out + row * op.out_stride;
        if (!op.add) std::fill_n(out, op.width, 0.0f);
        for (int64_t part = row * op.parts; part < (row + 1) * op.parts; ++part) {
            const float weight = op.sigmoid ? sigmoid(op.weights[part]) : op.weights[part];
            const float* x = op.x + part * op.x_stride;
            for (int64_t i = 0; i < op.width; ++i) out[i] += weight * x[i];
        }
    });
}

}  // namespace fireside
