// Looks tokens up in a table that stays as its file has it.
#include "repack.h"
#include "strips.h"
#include "unpack.h"
#include "workspace.h"

namespace fireside {
namespace {

void widen_row(const Embed& op, const uint8_t* row, float* out) {
    const Format format = op.shape.format;
    const int64_t width = op.shape.columns, bytes = format == Format::float8 ? 1 : 2;
    for (int64_t i = 0; i < width; i += kLanes) {
        uint8_t stored[2 * kLanes] = {};
        std::copy_n(row + i * bytes, std::min<int64_t>(kLanes, width - i) * bytes, stored);
        const Floats values = format == Format::float8    ? widen_float8s(stored) * kFloat8Scale
                              : format == Format::float16 ? widen_halves(stored)
                                                          : widen_bfloats(stored);
        store_up_to(out + i, values, width - i);
    }
}

// The row's blocks take the place of a strip's outputs, so that the code for matrices decodes them.
void unpack_row(const Embed& op, const uint8_t* row, float* out) {
    const Shape& shape = op.shape;
    const int64_t blocks = shape.columns / shape.record_columns, bytes = op.row_bytes / blocks;
    const Unpacker unpack(shape, op.grid, false);
    Repacker repacker(op.moves);
    alignas(kLineBytes) uint8_t record[kMostRecordBytes * kLanes] = {};
    alignas(kLineBytes) float memory[Panel::kMostFloats];
    const Panel panel = Panel::in(memory, shape, shape.record_columns);
    for (int64_t first = 0; first < blocks; first += kLanes) {
        const int lanes = int(std::min<int64_t>(kLanes, blocks - first));
        for (int lane = 0; lane < lanes; ++lane) repacker.gather(lane, 0, row + (first + lane) * bytes, bytes, bytes);
        repacker.write(record, 0, kLanes);
        unpack.all(record, 1, panel);
        for (int64_t i = 0; i < shape.record_columns; ++i) {
            const int64_t group = 2 * (i / shape.group_size), column = op.grid ? i / 16 * 16 + kGridOrder[i % 16] : i;
            const Ints codes = Ints(panel.codes[2 * (i / 4)] >> int(i % 4 * 8) & 255) - int32_t(shape.zero);
            const Floats scaled = to_floats(codes) * panel.scales[group];
            const Floats values = shape.has_offsets ? scaled + panel.offsets[group] : scaled;
            for (int lane = 0; lane < lanes; ++lane) out[(first + lane) * shape.record_columns + column] = values[lane];
        }
    }
}

}  // namespace

void run(const Embed& op, Workspace&) {
    for (int64_t row = 0; row < op.rows; ++row) {
        const int32_t* tokens = op.token_table + checked(op.slots[row], op.table_slots) * op.table_stride;
        const int64_t token = checked(tokens[checked(op.positions[row], op.table_positions)], op.shape.outputs);
        float* const out = op.out + row * op.out_stride;
        (op.shape.format == Format::blocks ? unpack_row : widen_row)(op, op.table + token * op.row_bytes, out);
        const float own = op.row_scales ? op.row_scales[token] : 1;
        for (int64_t i = 0; i < op.shape.columns; ++i) out[i] = out[i] * own * op.scale;
    }
}

}  // namespace fireside
