// Turns matrices in the CPU's strips into tiles, by the moves that kernels/offload/transcoding.py finds.
//
// A thread makes one word of a band of 16 outputs, and keeps its moves in registers for THREAD_BANDS such bands.
// Each blockIdx.z takes a matrix, whose staged bands are those of its gates and then, half-way, those of any ups.
//
// Compiled with MOVES and THREAD_BANDS.
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(WARPS * LANES)
transcode(const u32* __restrict__ staged, int staged_words, int source_band_words, const u32* sources, const u32* masks,
          const u32* inverted, int band_words, int first_band, int bands, const Matrix* stack, const int* order,
          int first_place, int matrix_words, int overrun_words) {
  const int word = blockIdx.x * blockDim.x + threadIdx.x;
  u32* const tiles = reinterpret_cast<u32*>(const_cast<char*>(stack[order[first_place + blockIdx.z]].tiles));
  for (int i = word; blockIdx.y == 0 && i < overrun_words; i += gridDim.x * blockDim.x) tiles[matrix_words + i] = 0;
  if (word >= band_words) return;

  u32 source[MOVES], mask[MOVES];
  UNROLLED for (int move = 0; move < MOVES; move++) {
    source[move] = sources[move * band_words + word];
    mask[move] = masks[move * band_words + word];
    if (source[move] / 32 >= source_band_words) source[move] += 32 * (staged_words / 2 - source_band_words);
  }
  const u32 start = inverted[word];
  const int end = min(bands, (blockIdx.y + 1) * THREAD_BANDS);
  for (int band = blockIdx.y * THREAD_BANDS; band < end; band++) {
    const u32* const strips = staged + blockIdx.z * staged_words + band * source_band_words;
    u32 packed = start;
    UNROLLED for (int move = 0; move < MOVES; move++) {
      const u32 bits = mask[move] ? strips[source[move] / 32] : 0;
      packed ^= __funnelshift_l(bits, bits, source[move]) & mask[move];
    }
    const int target = (first_band + band) * band_words + word;
    if (target < matrix_words) tiles[target] = packed;  // a gated matrix may end with half a band
  }
}
