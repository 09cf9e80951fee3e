// How a matrix lies in memory: [tile of 16 outputs][step of 128 columns] of Record. `packing.py` writes it.
//
// A record is already in the order in which tensor cores take their A operand, so a lane reads its share
// 16 bytes at a time and no weight ever moves between lanes. A gated tile has 8 gate rows, then their up rows.
//
// Compiled with BITS (4, 8, or 16 for bfloat16), GROUP_SIZE, OFFSETS, TILES and STEPS.
#pragma once
#include "numbers.cuh"

constexpr int TILE_OUTPUTS = 16;
constexpr int STEP_COLUMNS = 128;
constexpr int SLICES = STEP_COLUMNS / 16;  // a slice is the columns of one mma
constexpr int GROUPS = STEP_COLUMNS / GROUP_SIZE;
constexpr int GROUP_SLICES = SLICES / GROUPS;
constexpr int SLICE_WORDS = BITS / 4;
constexpr int LANE_VECTORS = SLICES * SLICE_WORDS / 4;
constexpr bool QUANTIZED = BITS < 16;

// Codes become numbers without arithmetic: a nibble put in the mantissa of 128.0 gives 128 + nibble, and in that
// of 2048.0 gives 2048 + 16 * nibble. 8-bit codes are stored as two such planes, low nibbles and then high.
constexpr u32 LOW_PLANE = 0x43004300, HIGH_PLANE = 0x45004500;
// How far the sum of the planes lies above code - 2^(BITS - 1).
constexpr float EXCESS = BITS == 4 ? 128 + 8 : 128 + 2048 + 128;

// For lanes 4g to 4g + 3: float16 [group][scale, offset][row g, row g + 8].
using Factors = Vector<u32, GROUPS * (1 + OFFSETS)>;

struct Record {
  Vector<u32, 4> words[LANE_VECTORS][LANES];
#if BITS < 16
  Factors factors[8];
#endif
};

constexpr int RECORD_VECTORS = sizeof(Record) / sizeof(uint4);

// Where this lane's copies of a record begin. Those of other records are a constant away, which costs nothing.
inline const uint4* lane_start(const Record* record) { return reinterpret_cast<const uint4*>(record) + lane(); }

// A warp starts to copy a record into shared memory, if it exists.
template <bool READ_ONCE>
inline void fetch_record(Record& target, const uint4* source, bool exists) {
  uint4* to = reinterpret_cast<uint4*>(&target) + lane();
  const u32 whole = max(shared_address(to), u32(lane()));  // always the address, but no longer a sum; see `stream_if`
  UNROLLED for (int i = 0; i < RECORD_VECTORS; i += LANES) {
    const bool active = exists && (i + LANES <= RECORD_VECTORS || lane() < RECORD_VECTORS - i);
    READ_ONCE ? stream_if(whole + i * sizeof(uint4), source + i, active) : copy_if(to + i, source + i, active);
  }
}

// One lane's part of a record, in registers.
struct Share {
  Vector<u32, 4> words[LANE_VECTORS];
  Factors factors;

  void read(const Record& record) {
    UNROLLED for (int i = 0; i < LANE_VECTORS; i++) words[i] = record.words[i][lane()];
#if BITS < 16
    factors = record.factors[lane() / 4];
#endif
  }

  u32 word(int index) const { return words[index / 4].at[index % 4]; }
  float scale(int group, int half) const { return factor(group * (1 + OFFSETS), half); }
  float offset(int group, int half) const { return OFFSETS ? factor(group * 2 + 1, half) : 0; }

  // A slice of a dense matrix, or one plane of a quantised one.
  void operand(u32 (&a)[4], int slice, int plane = 0) const {
    const u32 exponents = plane ? HIGH_PLANE : LOW_PLANE;
    UNROLLED for (int i = 0; i < 4; i++) {
      a[i] = QUANTIZED ? mask_and_set(word(slice * SLICE_WORDS + plane) >> 4 * i, 0x000f000f, exponents)
                       : word(slice * SLICE_WORDS + i);
    }
  }

  // A slice's true values, rounded to bfloat16.
  void expand(u32 (&a)[4], int slice) const {
    operand(a, slice);
    if constexpr (QUANTIZED) {
      const u32 ones = pair_of(1, 1), group = slice / GROUP_SLICES;
      u32 rest[4];  // what centres the low plane; each sum is a small integer, so nothing is rounded yet
      if (BITS == 8) operand(rest, slice, 1);
      UNROLLED for (int i = 0; i < 4; i++) {
        rest[i] = BITS == 8 ? pair_fma(rest[i], ones, pair_of(-EXCESS, -EXCESS)) : pair_of(-EXCESS, -EXCESS);
        const float times = scale(group, i % 2), plus = offset(group, i % 2);
        a[i] = pair_fma(pair_fma(a[i], ones, rest[i]), pair_of(times, times), pair_of(plus, plus));
      }
    }
  }

 private:
  float factor(int index, int half) const { return half_to_float(factors.at[index] >> 16 * half); }
};
