// How keys and values lie in a page, and their way from there into shared memory.
//
// Compiled with PAGE_TOKENS and CACHE_BITS.
#pragma once
#include "head.cuh"

constexpr int TILE_TOKENS = 16;  // what a warp fetches and multiplies at a time
constexpr int CACHE_GROUP = 32;   // the numbers that share a scale at 8 bits

// One head's keys, or its values, for consecutive tokens.
struct alignas(16) KvTile {
#if CACHE_BITS == 16
  bf16 values[TILE_TOKENS][WIDTH];

  void write(int token, const Head& head) { head.write(values[token]); }
#else
  unsigned char codes[TILE_TOKENS][WIDTH];  // 128 stands for zero
  bf16 scales[TILE_TOKENS][WIDTH / CACHE_GROUP];

  void write(int token, const Head& head) {
    UNROLLED for (int i = 0; i < LANE_PAIRS; i++) {
      const float(&pair)[2] = head.pairs[i];
      const float largest = across_lanes<Max, CACHE_GROUP / 2>(max(fabsf(pair[0]), fabsf(pair[1])));
      const bf16 scale(largest / 127);  // rounded by under 1 part in 256, so no code passes 127
      const float inverse = largest > 1e-30f ? 1 / scale : 0;
      const int column = 2 * pair_index(i);
      if (column >= WIDTH) break;
      for (int j = 0; j < 2; j++) codes[token][column + j] = 128 + __float2int_rn(pair[j] * inverse);
      if (column % CACHE_GROUP == 0) scales[token][column / CACHE_GROUP] = scale;
    }
  }
#endif
};

enum Part { KEYS, VALUES };

struct Page {
  KvTile kv_tiles[KV_HEADS][PAGE_TOKENS / TILE_TOKENS][2];

  KvTile& at(int kv_head, int position, int part) {
    return kv_tiles[kv_head][position % PAGE_TOKENS / TILE_TOKENS][part];
  }
};

// Sixteen heads as matrix operands. The padding puts each row in other banks.
struct alignas(16) SharedTile {
  bf16 rows[16][WIDTH + 8];
};

// A KV tile in shared memory, which one warp fetches and unpacks. Only tokens `first` to `last` of it are taken, and
// the others become zeros: they may hold NaN, which a weight of zero would not cancel.
struct KvBuffer {
  SharedTile tile;
#if CACHE_BITS == 16
  void fetch(const KvTile& source, int first, int last) {
    UNROLLED for (int i = 0; i < TILE_TOKENS * WIDTH / 8; i += LANES) {
      const u32 token = u32(i + lane()) / (WIDTH / 8), column = u32(i + lane()) % (WIDTH / 8) * 8;
      copy_or_zero(&tile.rows[token][column], &source.values[token][column], first <= int(token) && int(token) <= last);
    }
  }

  void unpack(int, int) {}
#else
  KvTile packed;

  void fetch(const KvTile& source, int, int) {
    constexpr int VECTORS = sizeof(KvTile) / sizeof(uint4);
    auto* to = reinterpret_cast<uint4*>(&packed) + lane();
    auto* from = reinterpret_cast<const uint4*>(&source) + lane();
    UNROLLED for (int i = 0; i < VECTORS; i += LANES) copy_if(to + i, from + i, i + lane() < VECTORS);
  }

  void unpack(int first, int last) {
    __syncwarp();
    UNROLLED for (int i = 0; i < TILE_TOKENS * WIDTH / 8; i += LANES) {
      const int token = u32(i + lane()) / (WIDTH / 8), column = u32(i + lane()) % (WIDTH / 8) * 8;
      const float scale = first <= token && token <= last ? float(packed.scales[token][column / CACHE_GROUP]) : 0;
      const auto words = load<2>(reinterpret_cast<const u32*>(&packed.codes[token][column]));
      float values[8];
      UNROLLED for (int j = 0; j < 8; j++) {
        // A byte put in the mantissa of 32768.0 is added to it, which is four times as quick as a conversion.
        const float raised = __uint_as_float(__byte_perm(words.at[j / 4], 0x47000000, 0x7404 | j % 4 << 4));
        values[j] = raised * scale - (32768 + 128) * scale;
      }
      store(&tile.rows[token][column], values);
    }
  }
#endif
};
