// As embed.cu, for a table that is packed like a matrix. Four threads take the token's row of one tile.
//
// Compiled with LAYOUT.
#include "tile.cuh"

using L = LAYOUT;

extern "C" __global__ void embed_quantized(Matrix table, int width, float scale, const int* slots, const int* positions,
                                           const int* token_table, int token_stride, float* out, int out_stride) {
  const int row = blockIdx.x, k_tile = (blockIdx.y * blockDim.x + threadIdx.x) / 4, t = lane() % 4;
  const int* token_at = token_table + size_t(slots[row]) * token_stride + positions[row];
  await_inputs();
  const int token = *token_at, read_tile = min(k_tile, L::K_TILES - 1);  // every lane takes part in the shuffles
  const bool second_row = token / 8 % 2;
  Fragment<L> fragment;
  const char* tile = table.tiles + size_t(token / TILE_OUTPUTS) * L::STRIDE + L::offset(read_tile);
  fragment.read(tile, read_tile, token % 8 * 4 + t);
  const float row_scale = L::ROW_SCALES ? table.row_factors[token] : 1;

  UNROLLED for (int slice = 0; slice < SLICES; slice++) {
    u32 planes[L::Codes::PLANES][4];
    fragment.codes.operands(planes, slice, table.codebook);
    const int group = slice / L::Scales::GROUP_SLICES;
    const auto factor = [&](auto of) {
      return second_row ? fragment.scales.of_group(group, 1, of) : fragment.scales.of_group(group, 0, of);
    };
    const float times = factor([](Factors its) { return its.scale; });
    const float plus = factor([](Factors its) { return its.offset; });
    UNROLLED for (int i = 0; i < 4; i++) {
      float level = -L::Codes::bias(second_row);
      for (const auto& plane : planes) {
        level += __uint_as_float((second_row ? plane[i / 2 * 2 + 1] : plane[i / 2 * 2]) >> i % 2 * 16 << 16);
      }
      const int column = k_tile * TILE_COLUMNS + 16 * slice + L::Codes::column(t, i / 2) + i % 2;
      if (column < width) out[size_t(row) * out_stride + column] = (level * times + plus) * row_scale * scale;
    }
  }
}
