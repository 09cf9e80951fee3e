// The main loop of gemm.cu in signed bytes, which an RTX card multiplies four times as fast as 16-bit numbers with
// float32 sums.
//
// Scaling the integer sums costs about as much as making them. So weights are rounded again, to one scale for each row
// of a tile, and a sum needs three multiplications in 128 columns whatever the format's groups are.
//
// Compiled with LEVELS, the format's lowest and highest.
#pragma once
#include "gemm.cuh"
#include "int8_inputs.cuh"

using InputTile = Int8Inputs[ROWS];

// The input is [k_tile][row], and its stride is the number of rows.
class InputLoader {
 public:
  InputLoader(u32 end, const void* x, int x_stride, const BlockRows& rows)
      : own_input(static_cast<const uint4*>(x) + (GROUPED ? 0 : rows.first * ROW_VECTORS + threadIdx.x)),
        end(end),
        tile_vectors(x_stride * ROW_VECTORS),
        vectors_left(min(rows.count, ROWS) * ROW_VECTORS - threadIdx.x) {
    UNROLLED for (int i = 0; i < PASSES && GROUPED; i++) {
      const int vector = i * THREADS + threadIdx.x, row = vector / ROW_VECTORS;
      const int member = row < ROWS ? rows.out_row(row) : -1;
      gathered[i] = member < 0 ? -1 : rows.in_row(member) * ROW_VECTORS + vector % ROW_VECTORS;
    }
  }

  void fetch(InputTile& stage, u32 k_tile, int quarter) const {
    uint4* target = reinterpret_cast<uint4*>(stage) + threadIdx.x;
    const uint4* source = own_input + k_tile * tile_vectors;
    UNROLLED for (int i = 0; i < PASSES; i++) {
      const bool exists = k_tile < end && (GROUPED ? gathered[i] >= 0 : i * THREADS < vectors_left);
      const uint4* from = source + (GROUPED ? gathered[i] : i * THREADS);
      if (quarter == 0) copy_if(target + i * THREADS, from, exists);
    }
  }

 private:
  static constexpr int ROW_VECTORS = sizeof(Int8Inputs) / sizeof(uint4), PASSES = ceil_div(ROWS * ROW_VECTORS, THREADS);
  const uint4* own_input;
  const u32 end, tile_vectors;
  const int vectors_left;
  int gathered[PASSES];  // where each of this thread's vectors is among a tile's, or -1
};

// One lane's part of a tile, for a format whose levels lie from LOWEST to HIGHEST and have a bias.
template <int LOWEST, int HIGHEST>
struct Int8Weights {
  using Codes = L::Codes;
  using Scales = L::Scales;
  u32 operands[SLICES / 2][4];
  float scales[2];  // of rows g and g + 8

  // The bits of a biased level rise evenly with it. So one integer product takes a word's two levels to two weights in
  // 256ths of the new scale, whose upper bytes are what is wanted. The lower one's borrow is too small to matter.
  void round(const Fragment<L>& fragment) {
    UNROLLED for (int r = 0; r < 2; r++) {
      const float largest = largest_weight(fragment.scales, r);
      const float inverse = 127 * 256 * fast_inverse(largest);
      const u32 zero = constant_pair(Codes::bias(r));
      const int step = int(constant_pair(Codes::bias(r) + 1) & 0xffff) - int(zero & 0xffff);
      scales[r] = largest * (1.f / 127);
      u32 times, plus;
      UNROLLED for (int slice = 0; slice < SLICES; slice++) {
        if (slice % Scales::GROUP_SLICES == 0) {
          const auto of_group = [&](auto f) { return fragment.scales.of_group(slice / Scales::GROUP_SLICES, r, f); };
          const auto its_times = [=](Factors its) { return __float2int_rn(its.scale * (inverse * (1.f / step))); };
          const auto its_plus = [=](Factors its) {
            return (128 + __float2int_rn(its.offset * inverse)) * BOTH_HALVES - its_times(its) * zero;
          };
          times = of_group(its_times);
          plus = Scales::OFFSETS ? of_group(its_plus) : 128 * BOTH_HALVES - times * zero;
        }
        u32 planes[Codes::PLANES][4];
        fragment.codes.operands(planes, slice, L::codebook());
        operands[slice / 2][slice % 2 * 2 + r] =
            permute_bytes(planes[0][r] * times + plus, planes[0][2 + r] * times + plus, 0x7531);
      }
    }
  }

 private:
  static float largest_weight(const Scales& scales, int r) {
    float largest = 1e-30f;
    UNROLLED for (int group = 0; group < Scales::OWN_GROUPS; group++) {
      const Factors its = scales.own(group, r);
      largest = max(largest, max(fabsf(LOWEST * its.scale + its.offset), fabsf(HIGHEST * its.scale + its.offset)));
    }
    return Scales::SPLIT ? across_lanes<Max, 4>(largest) : largest;
  }
};

inline void multiply_eight(Sums& sums, const Int8Weights<LEVELS> (&weights)[WARP_TILES], InputTile& input, int eight,
                           const int (&starts)[4]) {
  u32 x[2][4];
  Int8Scales scales[2];
  UNROLLED for (int i = 0; i < 2; i++) {
    load_matrices(x[i], &input[8 * eight + lane() % 8].slices[4 * i + lane() / 8]);
    scales[i] = input[8 * eight + lane() % 4 * 2 + i].scales;
  }
  UNROLLED for (int tile = 0; tile < WARP_TILES; tile++) {
    float scaled[4] = {scales[0].lowered, scales[1].lowered, scales[0].lowered, scales[1].lowered};
    UNROLLED for (int block = 0; block < 2; block++) {
      int products[4] = {starts[0], starts[1], starts[2], starts[3]};
      UNROLLED for (int i = 0; i < 2; i++) {
        mma_bytes(products, weights[tile].operands[2 * block + i], x[block][2 * i], x[block][2 * i + 1]);
      }
      UNROLLED for (int i = 0; i < 4; i++) scaled[i] += __int_as_float(products[i]) * scales[i % 2].of_block[block];
    }
    UNROLLED for (int i = 0; i < 4; i++) sums[tile][eight][i] += scaled[i] * weights[tile].scales[i / 2];
  }
}

template <typename Pipeline>
inline void multiply(Sums& sums, const Pipeline& pipeline, u32 begin, u32 end) {
  const int rows = pipeline.count_rows();
  // All are RAISED. If the assembler knew it, it would fill four registers anew for every product.
  int starts[4];
  UNROLLED for (int i = 0; i < 4; i++) starts[i] = __shfl_sync(ALL_LANES, __float_as_int(RAISED) + lane() - i, i);
  if (L::Codes::CODEBOOK_BYTES) await_copies<LOOKAHEAD - 1>(), __syncthreads();
  ROLLED for (u32 k_tile = begin; k_tile < end; k_tile++) {
    // A warp's tiles are its own, so it rounds them while others may still keep the tensor cores busy.
    await_copies<LOOKAHEAD - 1>();
    __syncwarp();
    Int8Weights<LEVELS> weights[WARP_TILES];
    UNROLLED for (int i = 0; i < WARP_TILES; i++) {
      Fragment<L> fragment;
      fragment.read(pipeline.weights(k_tile, i), k_tile, lane());
      weights[i].round(fragment);
    }
    __syncthreads();
    UNROLLED for (int quarter = 0; quarter < 4; quarter++) {
      pipeline.fetch_input(k_tile + LOOKAHEAD, quarter);
      pipeline.fetch_weights(k_tile + LOOKAHEAD, quarter);
    }
    commit_copies();
    UNROLLED for (int eight = 0; eight < ROWS / 8; eight++) {
      // Groups are seldom full. The branch also stops the assembler putting off sums until it runs out of registers.
      if (eight % 2 == 0 && eight > 0 && 8 * eight >= rows) break;
      multiply_eight(sums, weights, pipeline.input(k_tile), eight, starts);
    }
  }
}
