// The last kernel of `delta_chunk.cuh`: the gated norm, in place. A warp takes one head of one row (blockIdx.x).
#include "delta_net.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
delta_norm(const Recurrence params, const float* norm, float epsilon) {
  const int row = params.first_row + blockIdx.x, head = blockIdx.y * WARPS + warp();
  Vector<float, 4> gates = read_columns<1>(norm);
  await_inputs();
  if (head >= VALUE_HEADS) return;
  bf16* out = params.out_row(row) + head * VALUE_SIZE;
  const Vector<float, 4> z = read_columns<VECTOR>(params.x_row(row) + column_of(head, HEAD_INPUTS));
  UNROLLED for (int i = 0; i < 4; i++) gates.at[i] *= times_sigmoid(z.at[i], z.at[i]);
  write_gated_norm(read_columns<VECTOR>(out), gates, epsilon, out);
}
