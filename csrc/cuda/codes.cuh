// The ways in which a tile stores its 16 x 128 codes, and how each becomes A operands. `formats.py` writes them.
//
// A lane holds 64 codes: for each of 8 slices of 16 columns, rows g + 8r at columns 8c + 2t + e, where the lane is
// 4g + t and r, c and e are 0 or 1. Word 2c + r of an operand has e = 0 in its low half.
//
// `operands` gives bfloat16 planes whose sum is exactly level + bias(r). The bias is what lets a code become a number
// with no arithmetic: put in the mantissa of 128.0, it gives 128 + code.
#pragma once
#include "numbers.cuh"

constexpr u32 BOTH_HALVES = 0x00010001, EVERY_BYTE = 0x01010101, PAIR_OF_128 = 0x43004300;

// For constants that bfloat16 holds exactly.
inline u32 constant_pair(float value) { return (__float_as_uint(value) >> 16) * BOTH_HALVES; }

// The bits that each of OWNERS lanes reads, interleaved in the widest vectors that fit. The first bits come first, so
// that the last tile of a row can be cut short.
template <int BITS, int OWNERS = LANES>
struct LaneBits {
  static constexpr int BYTES = BITS / 8 * OWNERS, WORDS = BITS / 32;
  u32 words[ceil_div(BITS, 32)];

  void read(const char* from, int owner) {
    if constexpr (WORDS & 2) read_words<2>(from, owner, 0);
    if constexpr (WORDS & 1) read_words<1>(from, owner, WORDS & 2);
    UNROLLED for (int i = WORDS % 4; i < WORDS; i += 4) read_words<4>(from, owner, i);
    const auto* rest = reinterpret_cast<const unsigned char*>(from) + 4 * WORDS * OWNERS;
    if constexpr (BITS % 32 == 16) words[WORDS] = reinterpret_cast<const unsigned short*>(rest)[owner];
    if constexpr (BITS % 32 == 8) words[WORDS] = rest[owner];
  }

  // `width` bits from `first` on, shifted left by a few `places`.
  u32 field(int first, int width, int places = 0) const {
    const int word = first / 32, shift = first % 32 - places;
    const u32 moved = first % 32 + width > 32 ? __funnelshift_r(words[word], words[word + 1], shift)
                      : shift < 0             ? words[word] << -shift
                                              : words[word] >> shift;
    return moved & ((1 << width) - 1) << places;
  }

 private:
  template <int N>
  void read_words(const char* from, int owner, int first) {
    const auto vector = load<N>(reinterpret_cast<const u32*>(from) + first * OWNERS + N * owner);
    UNROLLED for (int i = 0; i < N; i++) words[first + i] = vector.at[i];
  }
};

// Four bytes, numbered 2c + e, as the two words of row r. Those below 128 need one plane, and get a bias of 128.
inline void spread_bytes(u32 (&a)[1][4], int r, u32 bytes) {
  UNROLLED for (int c = 0; c < 2; c++) a[0][2 * c + r] = permute_bytes(bytes, 0x43, c ? 0x4342 : 0x4140);
}

// The planes add up to -128 - byte. Its top bit falls in the exponent and doubles the rest, which the second undoes.
inline void spread_bytes(u32 (&a)[2][4], int r, u32 bytes) {
  UNROLLED for (int c = 0; c < 2; c++) {
    a[0][2 * c + r] = permute_bytes(bytes, 0xc3, c ? 0x4342 : 0x4140);
    a[1][2 * c + r] = pair_fma_relu(a[0][2 * c + r], constant_pair(-0.5f), constant_pair(-128));
  }
}

// What most formats have in common.
template <int LANE_BITS, int BIAS = 0, int PLANE_COUNT = 1>
struct BasicCodes : LaneBits<LANE_BITS> {
  static constexpr int PLANES = PLANE_COUNT, CODEBOOK_BYTES = 0;
  static constexpr int MIDDLE = 0;  // of the levels
  static constexpr int bias(int) { return BIAS; }
  static int column(int t, int c) { return 8 * c + 2 * t; }
};

struct Bfloat16Codes : BasicCodes<64 * 16> {
  void operands(u32 (&a)[1][4], int slice, const char*) const {
    UNROLLED for (int i = 0; i < 4; i++) a[0][i] = words[4 * slice + i];
  }
};

// E4M3. Its bits are put where bfloat16 has them, and a product corrects the exponent's bias.
struct Float8Codes : BasicCodes<64 * 8> {
  void operands(u32 (&a)[1][4], int slice, const char*) const {
    UNROLLED for (int i = 0; i < 4; i++) {
      const u32 odd_bytes = words[2 * slice + i % 2] << i / 2 * 8;
      a[0][i] = pair_fma(mask_and_set(odd_bytes, 0x80008000, odd_bytes >> 4 & 0x07f007f0), constant_pair(0x1p120f), 0);
    }
  }
};

// level = code - ZERO, in up to 6 bits. The low halves of a lane's words are one stream of codes, the high another.
template <int BITS, int ZERO>
struct IntegerCodes : BasicCodes<64 * BITS> {
  static constexpr int MIDDLE = (1 << BITS) / 2 - ZERO;
  static constexpr int bias(int r) { return (128 >> place(r)) + ZERO; }

  void operands(u32 (&a)[1][4], int slice, const char*) const {
    UNROLLED for (int i = 0; i < 4; i++) {
      const int first = (4 * slice + i) * BITS - place(i % 2), word = first / 16, left = 16 - first % 16;
      u32 bits = this->words[word] >> first % 16;
      if (left < BITS + place(1)) {
        bits = select_bits(((1 << left) - 1) * BOTH_HALVES, bits, this->words[word + 1] << left);
      }
      a[0][i] = mask_and_set(bits, ((1 << BITS) - 1 << place(i % 2)) * BOTH_HALVES, constant_pair(128 >> place(i % 2)));
    }
  }

 private:
  // Where two codes fit in a mantissa they share a shift, and the second stays above the first.
  static constexpr int place(int r) { return BITS <= 3 ? r * BITS : 0; }
};

// level = 127 - code.
struct ByteCodes : BasicCodes<64 * 8, -255, 2> {
  void operands(u32 (&a)[2][4], int slice, const char*) const {
    UNROLLED for (int r = 0; r < 2; r++) spread_bytes(a, r, words[2 * slice + r]);
  }
};

// level = 1 or -1, by a sign bit.
struct SignCodes : BasicCodes<64> {
  void operands(u32 (&a)[1][4], int slice, const char*) const {
    UNROLLED for (int i = 0; i < 4; i++) {
      a[0][i] = mask_and_set(words[slice / 4] << 15 - slice % 4 * 4 - i, 0x80008000, constant_pair(1));
    }
  }
};

// level = digit - 1. A byte is a fraction with five digits in base 3, and the last byte holds four in 2 bits each.
struct TernaryCodes : BasicCodes<104, 129> {
  void operands(u32 (&a)[1][4], int slice, const char*) const {
    UNROLLED for (int i = 0; i < 4; i++) {
      const int digit = 2 * slice + i / 2, r = i % 2, power = 0x511b090301 >> digit % 5 * 8 & 255;
      const u32 fractions = (words[digit / 5] >> 8 * r & 0x00ff00ff) * power & 0x00ff00ff, last = words[3] >> 2 * r;
      a[0][i] = digit < 15 ? permute_bytes(3 * fractions, 0x43, 0x4341)
                           : mask_and_set(last | last << 12, 3 * BOTH_HALVES, PAIR_OF_128);
    }
  }
};

// 4-bit codes that choose among the bytes of POSITIVE, or from 8 on among those of NEGATIVE, which are magnitudes.
// WIDE is for levels that span more than 7 bits.
template <u64 POSITIVE, u64 NEGATIVE, bool WIDE>
struct LookupCodes : BasicCodes<64 * 4, WIDE ? -255 : 192, 1 + WIDE> {
  void operands(u32 (&a)[1 + WIDE][4], int slice, const char*) const {
    UNROLLED for (int r = 0; r < 2; r++) {
      // A selector with its top bit set copies the sign of the byte, and so gives zero.
      const u32 positive = permute_bytes(u32(POSITIVE), POSITIVE >> 32, this->words[slice] >> 16 * r);
      const u32 negative = permute_bytes(u32(NEGATIVE), NEGATIVE >> 32, (this->words[slice] ^ 0x88888888) >> 16 * r);
      spread_bytes(a, r, WIDE ? 127 * EVERY_BYTE - positive + negative : 64 * EVERY_BYTE + positive - negative);
    }
  }
};

// The signs of a codebook's values. `apply` takes and gives four bytes of 64 + level, for lookup 2 * slice + r.
struct PlainSigns : LaneBits<64> {
  u32 apply(u32 bytes, int lookup) const {
    const u32 negated = permute_bytes(words[lookup / 8] << 7 - lookup % 8, 0, 0xba98);
    return bytes - 2 * common_bits(bytes, negated, 63 * EVERY_BYTE);
  }
};

// Two lanes share eight values, whose last sign makes the count of negative ones even.
struct ParitySigns : PlainSigns {
  using Stored = LaneBits<112, LANES / 2>;
  static constexpr int BYTES = Stored::BYTES;

  void read(const char* from, int lane) {
    Stored stored;
    stored.read(from, lane / 2);
    UNROLLED for (int i = 0; i < 2; i++) {
      const u32 three = stored.field(64 + 24 * i, 24);
      u32 parity = stored.words[i] ^ three;
      parity ^= parity >> 16, parity ^= parity >> 8;
      words[i] = lane % 2 ? three | parity << 24 : stored.words[i];
    }
  }
};

// IQ1's: one bit lowers a RUN of 8 or 32 levels by 2.
template <int RUN>
struct DeltaSigns {
  using Stored = LaneBits<RUN == 8 ? 16 : 8, RUN == 8 ? LANES / 2 : LANES / 4>;
  static constexpr int BYTES = Stored::BYTES;
  Stored stored;

  void read(const char* from, int lane) { stored.read(from, RUN == 8 ? lane / 2 : lane / 4); }
  u32 apply(u32 bytes, int lookup) const {
    return bytes - 2 * EVERY_BYTE * stored.field(RUN == 8 ? lookup : lookup / 4 * 2 + lookup % 2, 1);
  }
};

// An index chooses 4 or 8 consecutive values in a codebook. A lane takes four with one read, so its columns are
// 4t + 2c + e, and the input is reordered to match.
template <int INDEX_BITS, int VALUES, typename Signs>
struct CodebookCodes {
  using Indices = LaneBits<16 * INDEX_BITS, LANES * 4 / VALUES>;
  static constexpr int BYTES = Signs::BYTES + Indices::BYTES, CODEBOOK_BYTES = VALUES << INDEX_BITS;
  static constexpr int PLANES = 1, MIDDLE = 0;
  static constexpr int bias(int) { return 192; }
  static int column(int t, int c) { return 4 * t + 2 * c; }

  void read(const char* from, int lane) {
    signs.read(from, lane);
    indices.read(from + Signs::BYTES, lane * 4 / VALUES);
    part = lane * 4 % VALUES;
  }

  void operands(u32 (&a)[1][4], int slice, const char* codebook) const {
    UNROLLED for (int r = 0; r < 2; r++) {
      const u32 entry = indices.field((2 * slice + r) * INDEX_BITS, INDEX_BITS, VALUES == 8 ? 3 : 2);
      spread_bytes(a, r, signs.apply(*reinterpret_cast<const u32*>(codebook + (entry | part)), 2 * slice + r));
    }
  }

 private:
  Signs signs;
  Indices indices;
  u32 part;  // of an entry, in bytes
};
