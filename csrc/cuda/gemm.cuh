// What gemm.cu shares with its two ways to multiply. Each of those has an InputTile (128 columns of a block's rows),
// an InputLoader (one thread's part in copying it) and `multiply`, the main loop.
#pragma once
#include "tile.cuh"

using L = LAYOUT;
constexpr int THREADS = WARPS * LANES;

// A stage is fetched a quarter at a time, since the tensor cores would run dry while the whole was being asked for.
constexpr bool SPREAD = LOOKAHEAD > 1;  // or the next stage is needed too soon

using Sums = float[WARP_TILES][ROWS / 8][4];

// Which rows a block has: consecutive ones, or the members of a group.
struct BlockRows {
  const int* members;
  int first, count, repeats;

  int out_row(int row) const { return GROUPED ? members[first + row] : row < count ? first + row : -1; }
  int in_row(int out_row) const { return GROUPED ? out_row / repeats : out_row; }
};
