// The operations that treat each row alone.
#include "arithmetic.h"
#include "workspace.h"

namespace fireside {

void run(const Embed& op, Workspace&) {
    for (int64_t row = 0; row < op.rows; ++row) {
        const int32_t* tokens = op.token_table + checked(op.slots[row], op.table_slots) * op.table_stride;
        const int64_t token = checked(tokens[checked(op.positions[row], op.table_positions)], op.vocabulary);
        for (int64_t i = 0; i < op.width; i += kLanes) {
            uint16_t stored[kLanes] = {};
            std::copy_n(op.table + token * op.width + i, std::min<int64_t>(kLanes, op.width - i), stored);
            const Floats values = op.format == Format::float16 ? widen_halves(stored) : widen_bfloats(stored);
            store_up_to(op.out + row * op.out_stride + i, values * op.scale, op.width - i);
        }
    }
}

void run(const Gate& op, Workspace& workspace) {
    workspace.pool.run(op.rows, [&](int64_t row, int) {
        const float *gates = op.x + row * op.x_stride, *ups = gates + op.width;
        for (int64_t i = 0; i < op.width; i += kLanes) {
            const int64_t left = op.width - i;
            const Floats gated = activate(load_up_to(gates + i, left), op.activation) * load_up_to(ups + i, left);
            store_up_to(op.out + row * op.out_stride + i, gated, left);
        }
    });
}

void run(const AddNormalized& op, Workspace& workspace) {
    const ThreadFloats spare = workspace.thread_floats(op.width);
    workspace.pool.run(op.rows, [&](int64_t row, int thread) {
        float *normalized = spare[thread], *out = op.out + row * op.out_stride;
        normalize(op.x + row * op.x_stride, op.norm, op.epsilon, op.width, normalized);
        for (int64_t i = 0; i < op.width; ++i) out[i] += normalized[i];
    });
}

void run(const SoftCap& op, Workspace& workspace) {
    workspace.pool.run(op.rows, [&](int64_t row, int) {
        float* x = op.x + row * op.x_stride;
        for (int64_t i = 0; i < op.width; i += kLanes)
            store_up_to(x + i, soft_capped(load_up_to(x + i, op.width - i), op.cap), op.width - i);
    });
}

}  // namespace fireside
