// Gives each row the one before it in its sequence. A state is one row.
#include "recurrent.h"

namespace fireside {

void run(const PreviousRows& op, Workspace&) {
    for (const Sequence sequence : sequences_of(op)) {
        float* first = op.out + sequence.first_row * op.out_stride;
        if (const int64_t entry = op.state_reads[sequence.first_row]; entry >= 0)
            std::copy_n(op.state + entry * op.channels, op.channels, first);
        else
            std::fill_n(first, op.channels, 0.f);
        for (int64_t row = sequence.first_row; row < sequence.end_row; ++row) {
            const float* x = op.x + row * op.x_stride;
            if (row + 1 < sequence.end_row) std::copy_n(x, op.channels, op.out + (row + 1) * op.out_stride);
            if (op.state_writes[row] >= 0) std::copy_n(x, op.channels, op.state + op.state_writes[row] * op.channels);
        }
    }
}

}  // namespace fireside
