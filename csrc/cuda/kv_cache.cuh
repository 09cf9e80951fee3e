// How keys and values lie in a page, and their way from there into shared memory.
//
// Compiled with PAGE_TOKENS, CACHE_BITS and SLICES.
#pragma once
#include "head.cuh"

constexpr int TILE_TOKENS = 16;  // what a warp fetches and multiplies at a time
constexpr int CACHE_GROUP = 32;   // the numbers that share a scale at 8 bits

// Queries, keys and values are divided by this on their way to being operands. In float16 they then saturate at
// 4 million instead of 65,504, and the smallest are off by 2e-6.
constexpr float HEADROOM = SM_75 ? 64 : 1;

// The sums of a wide head do not fit one warp's registers, so a team of SLICES warps shares out its columns.
constexpr int SLICE_WIDTH = WIDTH / SLICES;
constexpr int TEAMS = WARPS / SLICES;
inline int team() { return warp() / SLICES; }
inline int slice() { return warp() % SLICES; }
inline int first_column() { return slice() * SLICE_WIDTH; }

// Eight numbers of the 8-bit cache.
inline void widen(float (&values)[8], const unsigned char* codes, float scale) {
  const auto words = load<2>(reinterpret_cast<const u32*>(codes));
  UNROLLED for (int i = 0; i < 8; i++) {
    // A byte put in the mantissa of 32768.0 is added to it, which is four times as quick as a conversion.
    const float raised = __uint_as_float(__byte_perm(words.at[i / 4], 0x47000000, 0x7404 | i % 4 << 4));
    values[i] = raised * scale - (32768 + 128) * scale;
  }
}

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

// Sixteen rows as matrix operands. The padding puts each row in other banks.
template <int COLUMNS>
struct alignas(16) SharedTile {
  Operand rows[16][COLUMNS + 8];
};

// The token and column of a lane's vector of N numbers, when the warp takes those of a slice from number `first` on.
// The constant part is kept apart, where the compiler can fold it into an address.
template <int N>
inline int2 place_of(int first) {
  constexpr int VECTORS = SLICE_WIDTH / N;
  const int within = first % VECTORS + lane();
  return {first / VECTORS + within / VECTORS, within % VECTORS * N};
}

// A warp's slice of a KV tile in shared memory, which it fetches and unpacks. Only tokens `first` to `last` of it are
// taken, and the others become zeros: they may hold NaN, which a weight of zero would not cancel.
struct KvBuffer {
  SharedTile<SLICE_WIDTH> tile;
#if SM_75  // whose copies pass through registers anyway, and are unpacked there
  void fetch(const KvTile& source, int first, int last) {
    UNROLLED for (int i = 0; i < TILE_TOKENS * SLICE_WIDTH / 8; i += LANES) {
      const auto [token, column] = place_of<8>(i);
      const bool is_seen = first <= token && token <= last;
      const int from = first_column() + column;
      float values[8];
#if CACHE_BITS == 16
      const uint4 read = read_or_zero(&source.values[token][from], is_seen);
      const u32 pairs[4] = {read.x, read.y, read.z, read.w};
      UNROLLED for (int j = 0; j < 8; j++) values[j] = (j % 2 ? high_of : low_of)(pairs[j / 2]) / HEADROOM;
#else
      const float scale = source.scales[token][from / CACHE_GROUP];
      widen(values, &source.codes[token][from], is_seen ? scale / HEADROOM : 0);
#endif
      store(&tile.rows[token][column], values);
    }
  }

  void unpack(int, int) {}
#elif CACHE_BITS == 16
  void fetch(const KvTile& source, int first, int last) {
    UNROLLED for (int i = 0; i < TILE_TOKENS * SLICE_WIDTH / 8; i += LANES) {
      const auto [token, column] = place_of<8>(i);
      const bool is_seen = first <= token && token <= last;
      copy_or_zero(&tile.rows[token][column], &source.values[token][first_column() + column], is_seen);
    }
  }

  void unpack(int, int) {}
#else
  unsigned char codes[TILE_TOKENS][SLICE_WIDTH];
  bf16 scales[TILE_TOKENS][WIDTH / CACHE_GROUP];  // of every slice, since one's are too few for a copy

  void fetch(const KvTile& source, int, int) {
    UNROLLED for (int i = 0; i < TILE_TOKENS * SLICE_WIDTH / 16; i += LANES) {
      const auto [token, column] = place_of<16>(i);
      copy_if(&codes[token][column], &source.codes[token][first_column() + column], true);
    }
    copy_if(scales[0] + 8 * lane(), source.scales[0] + 8 * lane(), lane() < sizeof(scales) / 16);
  }

  void unpack(int first, int last) {
    __syncwarp();
    UNROLLED for (int i = 0; i < TILE_TOKENS * SLICE_WIDTH / 8; i += LANES) {
      const auto [token, column] = place_of<8>(i);
      const bool is_seen = first <= token && token <= last;
      const float scale = is_seen ? float(scales[token][(first_column() + column) / CACHE_GROUP]) : 0;
      float values[8];
      widen(values, &codes[token][column], scale);
      store(&tile.rows[token][column], values);
    }
  }
#endif
};
