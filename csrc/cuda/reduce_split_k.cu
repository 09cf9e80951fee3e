// Adds up the partial sums of gemm.cu in a fixed order, and runs the epilogue. blockIdx.x is a row.
//
// Compiled with LAYOUT, SPLITS, OUT_VECTOR and NORM.
#include "epilogue.cuh"

using L = LAYOUT;

extern "C" __global__ void reduce_split_k(const float* partial, const float* row_factors, const float* inverse_rms,
                                          OUT_TYPE* out, int out_stride) {
  constexpr size_t WIDTH = L::N_TILES * TILE_OUTPUTS;
  const int row = blockIdx.x, result = (blockIdx.y * blockDim.x + threadIdx.x) * OUT_VECTOR;
  await_inputs();
  const auto sums_at = [&](int output) {
    Vector<float, OUT_VECTOR> sums = {};
    UNROLLED for (int split = 0; split < SPLITS; split++) {
      const auto part = load<OUT_VECTOR>(partial + (split * gridDim.x + row) * WIDTH + output);
      UNROLLED for (int i = 0; i < OUT_VECTOR; i++) sums.at[i] += part.at[i];
    }
    return sums;
  };
  write_results<L, OUT_VECTOR>(out + size_t(row) * out_stride, 0, result, NORM ? inverse_rms[row] : 1, row_factors,
                               sums_at);
}
