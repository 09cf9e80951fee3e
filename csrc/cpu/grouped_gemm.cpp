// Products whose matrix differs from row to row, for experts and adapters.
#include <numeric>
#include <vector>

#include "linear.h"
#include "simd.h"
#include "workspace.h"

namespace fireside {

// A matrix is read once for all the rows that chose it. Neighbours of one shape, as all experts are, make one job.
void run(const GroupedGemm& op, Workspace& workspace) {
    std::vector<int32_t> starts(op.count + 1), rows(op.rows);  // a counting sort
    for (int64_t row = 0; row < op.rows; ++row)
        if (op.choices[row] >= 0) ++starts[checked(op.choices[row], op.count)];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (int32_t row = int32_t(op.rows); row-- > 0;)
        if (op.choices[row] >= 0) rows[--starts[op.choices[row]]] = row;
    std::vector<Group> groups;
    for (int64_t i = 0; i < op.count; ++i) {
        if (starts[i] == starts[i + 1]) continue;
        groups.push_back({op.matrices[i], {rows.data() + starts[i], rows.data() + starts[i + 1]}});
        fetch_lines(op.matrices[i], sizeof(Linear));
    }

    for (auto first = groups.begin(), end = first; first != groups.end(); first = end) {
        Linear all = *first->matrix;
        all.x = op.x, all.x_stride = op.x_stride, all.norm = op.norm, all.epsilon = op.epsilon;
        all.out = op.out, all.out_stride = op.out_stride, all.add = op.add;
        while (end != groups.end() && end->matrix->shape == all.shape && end->matrix->grid == all.grid) ++end;
        multiply(all, op.repeats, {first, end}, workspace);
    }
}

}  // namespace fireside
