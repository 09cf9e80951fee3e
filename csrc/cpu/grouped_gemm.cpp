// Products whose matrix differs from row to row, for experts and adapters.
#include <algorithm>
#include <vector>

#include "operations.h"
#include "workspace.h"

namespace fireside {

// The rows that chose a matrix are gathered into one ordinary product, so it is read once, and only if chosen.
void run(const GroupedGemm& op, Workspace& workspace) {
    std::vector<std::vector<int64_t>> members(op.count);
    for (int64_t row = 0; row < op.rows; ++row)
        if (op.choices[row] >= 0) members[checked(op.choices[row], op.count)].push_back(row);

    for (int64_t matrix = 0; matrix < op.count; ++matrix) {
        const std::vector<int64_t>& rows = members[matrix];
        if (rows.empty()) continue;
        Linear product = *op.matrices[matrix];
        const int64_t inputs = product.shape.inputs, count = std::ssize(rows);
        float* const results = workspace.gathered.take<float>(count * (op.width + inputs));
        float* const x = results + count * op.width;
        for (int64_t i = 0; i < count; ++i)
            std::copy_n(op.x + rows[i] / op.repeats * op.x_stride, inputs, x + i * inputs);

        product.rows = count, product.norm = op.norm, product.epsilon = op.epsilon;
        product.x = x, product.x_stride = inputs, product.out = results, product.out_stride = op.width;
        run(product, workspace);

        for (int64_t i = 0; i < count; ++i) {
            const float* result = results + i * op.width;
            float* out = op.out + rows[i] * op.out_stride;
            for (int64_t j = 0; j < op.width; ++j) out[j] = op.add ? out[j] + result[j] : result[j];
        }
    }
}

}  // namespace fireside
