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

void run(const Route& op, Workspace& workspace) {
    workspace.pool.run(op.rows, [&](int64_t row, int) {
        const float* scores = op.scores + row * op.experts;
        int32_t* choices = op.choices + row * op.chosen;
        for (int32_t expert = 0; expert < op.experts; ++expert) {  // fills every place, even among NaNs
            int64_t place = std::min<int64_t>(expert, op.chosen);
            for (; place > 0 && scores[expert] > scores[choices[place - 1]]; --place)
                if (place < op.chosen) choices[place] = choices[place - 1];
            if (place < op.chosen) choices[place] = expert;
        }
        const auto odds = [&](int64_t expert) { return std::exp(scores[expert] - scores[choices[0]]); };
        float total = 0;
        for (int64_t i = 0; i < (op.renormalize ? op.chosen : op.experts); ++i)
            total += odds(op.renormalize ? choices[i] : i);
        for (int64_t i = 0; i < op.chosen; ++i)
            op.weights[row * op.chosen + i] = odds(choices[i]) / total * (op.scales ? op.scales[choices[i]] : 1);
    });
}

void run(const AddWeighted& op, Workspace& workspace) {
    // One row is shared out too, since its parts lie in other cores' caches, from which they come slowly.
    const int64_t pieces = divide_up(workspace.pool.threads(), std::max<int64_t>(op.rows, 1));
    const int64_t piece_width = round_up(divide_up(op.width, pieces), kMostLanes);
    workspace.pool.run(op.rows * pieces, [&](int64_t task, int) {
        const int64_t row = task / pieces, first = task % pieces * piece_width;
        const int64_t end = std::min(first + piece_width, op.width);
        float* out = op.out + row * op.out_stride;
        for (int64_t i = first; i < end && !op.add; ++i) out[i] = 0;
        for (int64_t part = row * op.parts; part < (row + 1) * op.parts; ++part) {
            const float weight = op.sigmoid ? sigmoid(op.weights[part]) : op.weights[part];
            const float* x = op.x + part * op.x_stride;
            for (int64_t i = first; i < end; ++i) out[i] += weight * x[i];
        }
    });
}

}  // namespace fireside
