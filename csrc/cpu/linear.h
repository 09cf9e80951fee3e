// What `linear` and `grouped_gemm` share: several products as one job.
#pragma once

#include <span>

#include "operations.h"

namespace fireside {

// A matrix and the rows of `out` that it gives.
struct Group {
    const Linear* matrix;
    std::span<const int32_t> rows;
};

// The matrices have one shape. All else is read from `op`, each of whose rows of `x` serves `repeats` rows of `out`.
void multiply(const Linear& op, int64_t repeats, std::span<const Group> groups, Workspace& workspace);

}  // namespace fireside
