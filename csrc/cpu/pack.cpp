// Turns rows of a weight into strips.
#include "repack.h"
#include "strips.h"
#include "workspace.h"

namespace fireside {
namespace {

// Lane 0 of the strip is that row of the op's, which is negative if the strip begins in an earlier piece.
void pack_strip(const Pack& op, int64_t row, int first_lane, int end_lane, int64_t records, uint8_t* to) {
    const uint8_t* const arrays[] = {op.values, op.scales, op.offsets};
    Repacker repacker(op.moves);
    for (int64_t record = 0; record < records; ++record, to += op.shape.record_bytes * kLanes) {
        for (int array = 0, first_word = 0; array < 3 && arrays[array]; ++array) {
            const int64_t bytes = op.block_bytes[array], row_bytes = op.row_bytes[array], at = record * bytes;
            const uint8_t* block = arrays[array] + (row + first_lane) * row_bytes + at;
            for (int lane = first_lane; lane < end_lane; ++lane, block += row_bytes)
                repacker.gather(lane, first_word, block, bytes, row_bytes - at);
            first_word += int(divide_up(bytes, 4));
        }
        repacker.write(to, first_lane, end_lane);
    }
}

}  // namespace

// Lanes past the end of a matrix keep the zeros of fresh memory, and what they give is never stored.
void run(const Pack& op, Workspace& workspace) {
    const Strips strips(op.shape);
    const int64_t outputs = op.shape.outputs, end_row = op.first_row + op.rows, each = 2 * strips.pairs;
    const int64_t first_matrix = op.first_row / outputs, matrices = divide_up(end_row, outputs) - first_matrix;
    const int64_t records = strips.columns / op.shape.record_columns;
    workspace.pool.run(matrices * each, [&](int64_t task, int) {
        const int64_t strip = first_matrix * each + task, start = strip / each * outputs;
        const int64_t row = start + strip / strips.pairs % 2 * strips.half + strip % strips.pairs * kLanes;
        const int64_t first = std::max(row, op.first_row), end = std::min({row + kLanes, start + outputs, end_row});
        if (first < end)
            pack_strip(op, row - op.first_row, int(first - row), int(end - row), records,
                       op.packed + strip * strips.strip_bytes);
    });
}

}  // namespace fireside
