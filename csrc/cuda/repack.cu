// Turns rows of a file's blocks into tiles. That only moves bits, so one table for each format says it all.
//
// A row of tiles (blockIdx.x) is made of equal periods of one tile, or of two with their super-scales. `sources` is
// [bit of a word][word of a period], and `formats.py` explains its entries.
#include "numbers.cuh"

// `blocks` holds whole matrices, each of `outputs` rows or, if gated, of that many gate rows and then their up rows.
extern "C" __global__ void repack(const unsigned char* blocks, int row_bytes, int outputs, int gated, int n_tiles,
                                  const u32* sources, int period_words, int period_source_bytes, u32* tiles,
                                  int row_words) {
  const int word = blockIdx.y * blockDim.x + threadIdx.x, n_tile = blockIdx.x % n_tiles;
  if (word >= row_words) return;
  blocks += size_t(blockIdx.x / n_tiles) * (outputs << gated) * row_bytes;
  u32 packed = 0;
  for (int bit = 0; bit < 32; bit++) {
    const u32 source = sources[bit * period_words + word % period_words], r = source >> 16 & 15;
    const int output = gated ? 8 * n_tile + r % 8 : 16 * n_tile + r;
    const int row = min(output, outputs - 1) + gated * (r / 8) * outputs;  // the last is repeated to fill its tile
    const int byte = word / period_words * period_source_bytes + (source & 0xffff) / 8;
    const u32 value = byte < row_bytes ? blocks[size_t(row) * row_bytes + byte] >> source % 8 : 0;
    packed |= ((value ^ source >> 20) & 1) << bit;
  }
  tiles[size_t(blockIdx.x) * row_words + word] = packed;
}
