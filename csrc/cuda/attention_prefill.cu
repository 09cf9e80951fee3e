// Attention for consecutive rows of one sequence, as in a prompt, whose keys and values are already in the cache.
//
// A block takes one head (blockIdx.x) of a run of rows. Its warps have different queries and share the KV tiles:
// the values arrive while the keys are scored, and the next keys while the values are summed.
//
// Compiled with WARPS, QUERY_TILES (of 16 queries) and KV_TILES (taken at a time).
#include "attention.cuh"

constexpr int WARP_ROWS = 16 * QUERY_TILES;
constexpr int BLOCK_ROWS = WARPS * WARP_ROWS;
constexpr int ROUND_TOKENS = KV_TILES * TILE_TOKENS;
using WarpSoftmax = OnlineSoftmax<QUERY_TILES, KV_TILES>;

struct Shared {
  KvBuffer buffers[2][KV_TILES];
  SharedTile queries[WARPS][QUERY_TILES];
};
static_assert(sizeof(Shared) == SHARED_BYTES && KV_TILES <= WARPS);

// Reads several rows before it uses any, since each read is a wait. Past `last_row`, that row is taken again.
inline void prepare_queries(const Params& params, SharedTile* tiles, int first_row, int last_row, int row_to_position) {
  constexpr int AT_ONCE = 8;
  ROLLED for (int done = 0; done < WARP_ROWS; done += AT_ONCE) {
    Head heads[AT_ONCE];
    Rotation rotations[AT_ONCE];
    UNROLLED for (int i = 0; i < AT_ONCE; i++) {
      const int row = min(first_row + done + i, last_row);
      heads[i].read(params.qkv_row(row), blockIdx.x);
      rotations[i].read(params.rotations, row + row_to_position);
    }
    UNROLLED for (int i = 0; i < AT_ONCE; i++) {
      params.write_query(heads[i], rotations[i], tiles[done / 16].rows[done % 16 + i]);
    }
  }
}

inline void write_rows(const Params& params, const WarpSoftmax& softmax, int first_row, int last_row) {
  UNROLLED for (int i = 0; i < 2 * QUERY_TILES; i++) {
    const int tile = i / 2, half = i % 2, row = first_row + 8 * i + lane() / 4;
    const float share = 1 / softmax.total(tile, half);
    bf16* out = params.out_head(row, blockIdx.x);
    UNROLLED for (int eight = 0; eight < WIDTH / 8; eight++) {
      const int column = 8 * eight + lane() % 4 * 2;
      const float(&sums)[4] = softmax.sums[tile][eight];
      const float pair[2] = {sums[2 * half] * share, sums[2 * half + 1] * share};
      if (row <= last_row && column < HEAD_SIZE) store(out + column, pair);
    }
  }
}

extern "C" __global__ void __launch_bounds__(WARPS * LANES)
attention_prefill(const Params params, int span_row, int span_position, int span_length) {
  auto& shared = shared_memory<Shared>();
  // The last rows have the most keys, so they start first.
  const int block_row = span_row + (gridDim.y - 1 - blockIdx.y) * BLOCK_ROWS;
  const int last_row = min(block_row + BLOCK_ROWS, span_row + span_length) - 1;
  const int row_to_position = span_position - span_row, last_position = last_row + row_to_position;
  const int warp_row = block_row + warp() * WARP_ROWS, warp_position = warp_row + row_to_position;
  const int window_start = params.window_start(block_row + row_to_position), kv_head = blockIdx.x / GROUP_HEADS;

  // Each of the first KV_TILES warps brings one KV tile of a round.
  const int* pages = params.pages_of(span_row);
  const auto own_token = [&](int start) { return start + warp() * TILE_TOKENS; };
  const auto page_at = [&](int start) {
    return params.pages + pages[min(max(own_token(start), window_start), last_position) / PAGE_TOKENS];
  };
  const auto fetch = [&](Page* page, int start, int part) {
    const int token = own_token(start);
    if (warp() < KV_TILES) {
      shared.buffers[part][warp()].fetch(page->at(kv_head, token, part), window_start - token, last_position - token);
    }
    commit_copies();
  };
  const auto receive = [&](int start, int part) {
    await_copies<0>();
    const int token = own_token(start);
    if (warp() < KV_TILES) shared.buffers[part][warp()].unpack(window_start - token, last_position - token);
    __syncthreads();
  };

  int start = window_start / ROUND_TOKENS * ROUND_TOKENS;
  Page* page = page_at(start);
  await_inputs();
  fetch(page, start, KEYS);
  prepare_queries(params, shared.queries[warp()], warp_row, last_row, row_to_position);

  WarpSoftmax softmax;
  ROLLED for (; start <= last_position; start += ROUND_TOKENS) {
    receive(start, KEYS);
    fetch(page, start, VALUES);
    page = page_at(start + ROUND_TOKENS);
    softmax.score(shared.queries[warp()], shared.buffers[KEYS], params);

    receive(start, VALUES);
    if (start + ROUND_TOKENS <= last_position) fetch(page, start + ROUND_TOKENS, KEYS);
    const int gap = warp_position - start;  // from the round's first key to the warp's first query
    if (gap < ROUND_TOKENS - 1 || gap + WARP_ROWS > params.window) {
      softmax.mask([&](int query, int key) { return u32(gap + query - key) < u32(params.window); });
    }
    softmax.exponentiate(params);
    softmax.add(shared.buffers[VALUES]);
  }
  write_rows(params, softmax, warp_row, last_row);
}
