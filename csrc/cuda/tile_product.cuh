// Tiles times a few rows, with the weights exactly as they are stored.
//
// Compiled with ROWS.
#pragma once
#include "tile.cuh"

constexpr int ROW_TILES = ceil_div(ROWS, 8);

// 128 columns of the input as B operands: [8 rows][two slices][two words of each].
using Operands = u32[ROW_TILES][SLICES / 2][4];
using Sums = float[ROW_TILES][4];

// The same columns on their way from rows to operands. The padding puts each row in other banks.
struct Window {
  bf16 rows[ROWS][TILE_COLUMNS + 8];

  void read(Operands& x) const {
    UNROLLED for (int i = 0; i < ROW_TILES; i++) {
      UNROLLED for (int j = 0; j < SLICES / 2; j++) {
        load_matrices(x[i][j], &rows[8 * i + lane() % 8][32 * j + lane() / 8 * 8]);
      }
    }
  }
};

template <typename L>
class TileProduct {
  using Codes = typename L::Codes;
  using Scales = typename L::Scales;

 public:
  // Codes are multiplied with their bias, which is taken off by starting each group's sum at minus its product.
  explicit TileProduct(const Operands& x) : x(x) {
    UNROLLED for (int slice = 0; slice < SLICES && Codes::bias(0); slice++) {
      u32 a[4];
      negated_bias(a);
      add_slice(starts[slice / Scales::GROUP_SLICES], a, x, slice);
    }
  }

  void add_tile(Sums& totals, const Fragment<L>& fragment) const {
    UNROLLED for (int group = 0; group < Scales::GROUPS; group++) add_group(totals, fragment, group);
  }

  static void negated_bias(u32 (&a)[4]) {
    UNROLLED for (int i = 0; i < 4; i++) a[i] = constant_operands(-Codes::bias(i % 2));
  }

  // Turns a start into the sum of its inputs.
  static float over_bias(float start) { return start * (Scales::OFFSETS ? -1.f / Codes::bias(0) : 0); }

  static void sum_slices(Sums& sums, const Sums& start, const Fragment<L>& fragment, int first, int count,
                         const Operands& x) {
    UNROLLED for (int i = 0; i < 4 * ROW_TILES; i++) sums[i / 4][i % 4] = start[i / 4][i % 4];
    UNROLLED for (int slice = first; slice < first + count; slice++) {
      u32 planes[Fragment<L>::PLANES][4];
      fragment.operands(planes, slice);
      UNROLLED for (const auto& plane : planes) add_slice(sums, plane, x, slice);
    }
  }

 private:
  static void add_slice(Sums& sums, const u32 (&a)[4], const Operands& x, int slice) {
    UNROLLED for (int i = 0; i < ROW_TILES; i++) {
      mma(sums[i], a, x[i][slice / 2][slice % 2 * 2], x[i][slice / 2][slice % 2 * 2 + 1]);
    }
  }

  // Scales and offsets apply to a group's sum, in float32, so the weights are never rounded.
  void add_group(Sums& totals, const Fragment<L>& fragment, int group) const {
    // Where one lane can do it for four, the bias is taken off with the offset, which leaves half of `start` unused.
    constexpr bool MERGED = Scales::SPLIT && Scales::OFFSETS;
    const Sums zeros = {}, &start = starts[group];
    Sums sums;
    sum_slices(sums, MERGED ? zeros : start, fragment, group * Scales::GROUP_SLICES, Scales::GROUP_SLICES, x);
    UNROLLED for (int r = 0; r < 2; r++) {
      const float scale = fragment.scales.of_group(group, r, [](Factors its) { return its.scale; });
      const float offset = !Scales::OFFSETS ? 0 : fragment.scales.of_group(group, r, [=](Factors its) {
        return MERGED ? over_bias(its.offset - Codes::bias(r) * its.scale) : its.offset;
      });
      UNROLLED for (int i = 0; i < 2 * ROW_TILES; i++) {
        float& total = totals[i / 2][2 * r + i % 2];
        total += sums[i / 2][2 * r + i % 2] * scale;
        if (Scales::OFFSETS) total += (MERGED ? start[i / 2][i % 2] : over_bias(start[i / 2][i % 2])) * offset;
      }
    }
  }

  const Operands& x;
  Sums starts[Scales::GROUPS] = {};
};
