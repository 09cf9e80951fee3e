// How a tile stores the scales and offsets of its groups: a weight is scale * level + offset.
//
// They form a stream of BITS-wide fields, [g][group][scale, offset][row g, row g + 8].
#pragma once
#include "numbers.cuh"

// `sub` is a small integer, which multiplies a float16 super-scale that two tiles share, as in K-quants.
// `block` is a float32 that eight rows share, as in FP8 checkpoints; g is then always 0.
enum class Scale { none, float16, float32, block, e8m0, e4m3, sub };

struct Factors {
  float scale, offset;
};

// With SPLIT, each of the four lanes that hold a row decodes only the groups in its own quarter of the tile's columns.
// A sub-scale is (SLOPE * field + INTERCEPT) / 8.
template <Scale KIND, int BITS, int GROUP_COLUMNS, bool HAS_OFFSETS, bool IS_SPLIT, int SLOPE = 8, int INTERCEPT = 0>
class Scales {
 public:
  static constexpr bool PRESENT = KIND != Scale::none, OFFSETS = HAS_OFFSETS, SPLIT = IS_SPLIT;
  static constexpr int GROUP_SLICES = GROUP_COLUMNS / 16, GROUPS = 128 / GROUP_COLUMNS;
  static constexpr int OWN_GROUPS = SPLIT ? ceil_div(GROUPS, 4) : GROUPS;
  static constexpr int GROUP_BITS = 2 * BITS * (1 + OFFSETS);
  static constexpr int BYTES = KIND == Scale::block ? 16 : GROUPS * GROUP_BITS;
  static constexpr int SUPER_BYTES = KIND == Scale::sub ? 8 * 4 * (1 + OFFSETS) : 0;

  void read(const char* stream, const char* super_scales, int lane) {
    constexpr int READERS = GROUPS / OWN_GROUPS;
    const u32 first = KIND == Scale::block ? 0 : lane * READERS / 4 * OWN_BITS;
    const u32* from = reinterpret_cast<const u32*>(stream) + first / 32;
    if constexpr (OWN_BITS >= 32) {
      fields = load<OWN_BITS / 32>(from);
    } else if constexpr (OWN_BITS > 0) {
      fields.at[0] = __funnelshift_r(from[0], 32 % OWN_BITS ? from[1] : 0, first);
    }
    if constexpr (SUPER_BYTES > 0) {
      supers = load<1 + OFFSETS>(reinterpret_cast<const u32*>(super_scales) + lane / 4 * (1 + OFFSETS));
    }
  }

  // Of one of this lane's own groups, for row g + 8r.
  Factors own(int group, int r) const {
    const int first = group * GROUP_BITS + r * BITS;
    if constexpr (KIND == Scale::none) return {1, 0};
    if constexpr (KIND != Scale::sub) return {number(first), OFFSETS ? number(first + 2 * BITS) : 0};
    const float scale = half_to_float(supers.at[0] >> 16 * r), offset = half_to_float(supers.at[OFFSETS] >> 16 * r);
    if constexpr (BITS == 0) return {scale, 0};
    return {scale * (SLOPE / 8.f) * integer(first, float(INTERCEPT) / SLOPE),
            OFFSETS ? -offset * integer(first + 2 * BITS, 0) : 0};
  }

  // A 32-bit function of any group's factors, which the lane that owns them computes. The whole warp must call it.
  template <typename Function>
  auto of_group(int group, int r, Function function) const {
    const auto value = function(own(group % OWN_GROUPS, r));
    return SPLIT ? __shfl_sync(ALL_LANES, value, group * 4 / GROUPS, 4) : value;
  }

 private:
  static constexpr int OWN_BITS = OWN_GROUPS * GROUP_BITS;

  // The two 8-bit formats are halved, since FP4's levels are doubled to make them whole.
  float number(int first) const {
    const u32 field = fields.at[first / 32] >> first % 32;
    if (KIND == Scale::float16) return half_to_float(field);
    if (KIND == Scale::e8m0) return 0.5f * __uint_as_float(max((field & 255) << 23, 1u << 22));
    if (KIND == Scale::e4m3) return (field & 127) == 127 ? 0 : 128 * half_to_float((field & 127) << 7);
    return __uint_as_float(field);
  }

  // A field plus a constant. Left in place under the right exponent, it needs no shift or conversion.
  float integer(int first, float plus) const {
    const int shift = first + BITS > 23 ? first : 0, place = first - shift;
    const float unit = 1 << 23 - place;
    const u32 bits = mask_and_set(fields.at[0] >> shift, (1 << BITS) - 1 << place, __float_as_uint(unit));
    return __uint_as_float(bits) - (unit - plus);
  }

  Vector<u32, OWN_BITS < 32 ? 1 : OWN_BITS / 32> fields;
  Vector<u32, 1 + OFFSETS> supers;
};
