// Feeds a few rows of bfloat16 to a product.
//
// Compiled with INPUTS, a multiple of 8.
#pragma once
#include "few_rows.cuh"

// One step of the input on its way from rows to operands. The padding puts each row in other banks.
using Window = bf16[ROWS][STEP_COLUMNS + 8];

struct Shared {
  WarpMemory warps[WARPS];
  Window windows[WARPS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES && ROWS % 8 == 0);

inline void multiply_rows(FewRows& product, Shared& shared, const bf16* x, int x_stride, int first_row, int rows) {
  // The next step's input waits in registers: as an asynchronous copy it would queue behind the weights.
  uint4 next[ROWS / 2];
  const int lane_row = lane() / 16, lane_column = lane() % 16 * 8;
  const auto load_step = [&](int step) {
    const int column = step * STEP_COLUMNS + lane_column;
    const bf16* source = x + size_t(first_row + lane_row) * x_stride + column;
    UNROLLED for (int i = 0; i < ROWS / 2; i++) {
      const bool exists = 2 * i + lane_row < rows && column < INPUTS;
      next[i] = exists ? *reinterpret_cast<const uint4*>(source + 2 * i * x_stride) : uint4{};
    }
  };
  load_step(product.step);

  Window& window = shared.windows[warp()];
  ROLLED while (product.step < STEPS) {
    UNROLLED for (int i = 0; i < ROWS / 2; i++) {
      *reinterpret_cast<uint4*>(&window[2 * i + lane_row][lane_column]) = next[i];
    }
    __syncwarp();
    load_step(product.step + WARPS);
    Operands operands;
    UNROLLED for (int i = 0; i < ROW_TILES; i++) {
      UNROLLED for (int j = 0; j < SLICES / 2; j++) {
        load_matrices(operands[i][j], &window[8 * i + lane() % 8][32 * j + lane() / 8 * 8]);
      }
    }
    product.multiply(operands);
  }
}
