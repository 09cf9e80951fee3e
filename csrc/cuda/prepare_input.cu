// The prologue of a matrix product that has too many rows to run it itself. A block takes a row.
//
// Compiled with PADDED_INPUTS, REORDERED and GROUPED, for a stack whose matrices each have their own order:
// a block then takes a choice, and `repeats` of them share a row. With INT8, the row is rounded to bytes.
#include "int8_inputs.cuh"
#include "prologue.cuh"

static_assert(sizeof(InputRow<PADDED_INPUTS>) == SHARED_BYTES);

extern "C" __global__ void __launch_bounds__(WARPS * LANES)
prepare_input(const IN_TYPE* x, int x_stride, const float* norm_weights, float epsilon, const unsigned short* columns,
              uint4* prepared, float* inverse_rms, const Matrix* stack, const int* choices, int repeats) {
  if (GROUPED) {
    await_inputs();
    columns = chosen_matrix(stack, choices[blockIdx.x]).columns;
    if (!columns) return;
  }
  auto& row = shared_memory<InputRow<PADDED_INPUTS>>();
  Prologue<PADDED_INPUTS, REORDERED> prologue(row, norm_weights, columns);
  await_inputs();
  prologue.prepare(x + size_t(GROUPED ? blockIdx.x / repeats : blockIdx.x) * x_stride);
  if (INT8) {
    Int8Inputs* target = reinterpret_cast<Int8Inputs*>(prepared) + blockIdx.x;
    round_row<PADDED_INPUTS / TILE_COLUMNS>(row.values, target, gridDim.x);
  } else {
    uint4* target = prepared + size_t(blockIdx.x) * PADDED_INPUTS / 8;
    const auto* source = reinterpret_cast<const uint4*>(row.values);
    for (int i = threadIdx.x; i < PADDED_INPUTS / 8; i += WARPS * LANES) target[i] = source[i];
  }
  if (threadIdx.x == 0) inverse_rms[blockIdx.x] = prologue.inverse_rms(epsilon);
}
