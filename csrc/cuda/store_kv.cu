// Puts the keys and values of a batch into the cache, before rows attend to one another. A warp takes a head.
#include "attention.cuh"

extern "C" __global__ void __launch_bounds__(WARPS * LANES) store_kv(const Params params) {
  const int row = blockIdx.x, kv_head = blockIdx.y * WARPS + warp(), position = params.positions[row];
  Page& page = params.pages[params.pages_of(row)[position / PAGE_TOKENS]];
  Rotation rotation;
  rotation.read(params.rotations, params.query_scales, row, position);
  await_inputs();
  if (kv_head >= KV_HEADS) return;

  Head key, value;
  key.read(params.qkv_head(row, Params::kv_index(kv_head, KEYS)), false);
  value.read(params.qkv_head(row, Params::kv_index(kv_head, VALUES)), true);
  params.write_cached(key, rotation, page, kv_head, position, KEYS);
  params.write_cached(value, rotation, page, kv_head, position, VALUES);
}
