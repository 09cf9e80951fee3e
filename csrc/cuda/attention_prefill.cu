// Attention for consecutive rows of one sequence, as in a prompt, whose keys and values are already in the cache.
//
// A block takes one head (blockIdx.x) of a run of rows. Its teams have different queries and share the KV tiles:
// the values arrive while the keys are scored, and the next keys while the values are summed.
//
// Compiled with WARPS, QUERY_TILES (of 16 queries) and KV_TILES (taken at a time).
#include "attention.cuh"

constexpr int WARP_ROWS = 16 * QUERY_TILES;
constexpr int BLOCK_ROWS = TEAMS * WARP_ROWS;
constexpr int ROUND_TOKENS = KV_TILES * TILE_TOKENS;
using WarpSoftmax = OnlineSoftmax<QUERY_TILES, KV_TILES>;

struct Shared {
  KvBuffer buffers[2][SLICES][KV_TILES];
  QueryTile queries[TEAMS][QUERY_TILES];
  ScoreExchange<QUERY_TILES, KV_TILES> exchange;
};
static_assert(sizeof(Shared) == SHARED_BYTES && KV_TILES <= TEAMS);

// Reads several rows before it uses any, since each read is a wait. Past `last_row`, that row is taken again.
inline void prepare_queries(const Params& params, QueryTile* tiles, int first_row, int last_row, int row_to_position) {
  constexpr int AT_ONCE = WIDTH > 256 ? 4 : 8;
  ROLLED for (int done = slice() * AT_ONCE; done < WARP_ROWS; done += SLICES * AT_ONCE) {
    Head heads[AT_ONCE];
    Rotation rotations[AT_ONCE];
    UNROLLED for (int i = 0; i < AT_ONCE; i++) {
      const int row = min(first_row + done + i, last_row);
      heads[i].read(params.qkv_head(row, blockIdx.x), false);
      rotations[i].read(params.rotations, params.query_scales, row, row + row_to_position);
    }
    UNROLLED for (int i = 0; i < AT_ONCE; i++) {
      params.write_query(heads[i], rotations[i], tiles[done / 16].rows[done % 16 + i]);
    }
  }
}

// Apart from `write_rows`, since the compiler would move no read of a gate past a store.
inline void apply_gates(const Params& params, WarpSoftmax& softmax, int first_row, int last_row) {
  UNROLLED for (int tile = 0; tile < QUERY_TILES; tile++) {
    UNROLLED for (int i = 0; i < SLICE_WIDTH / 2; i++) {
      const int row = min(first_row + 16 * tile + i % 4 / 2 * 8 + lane() / 4, last_row);
      const int column = min(first_column() + i / 4 * 8 + lane() % 4 * 2 + i % 2, HEAD_SIZE - 1);
      float& sum = softmax.sums[tile][i / 4][i % 4];
      sum = params.gated(sum, row, blockIdx.x, column);
    }
  }
}

inline void write_rows(const Params& params, const WarpSoftmax& softmax, int first_row, int last_row) {
  UNROLLED for (int i = 0; i < 2 * QUERY_TILES; i++) {
    const int tile = i / 2, half = i % 2, row = first_row + 8 * i + lane() / 4;
    const float share = 1 / params.with_sink(softmax.total(tile, half), softmax.maxima[tile][half], blockIdx.x);
    bf16* out = params.out_head(row, blockIdx.x);
    UNROLLED for (int eight = 0; eight < SLICE_WIDTH / 8; eight++) {
      const int column = first_column() + 8 * eight + lane() % 4 * 2;
      const float(&sums)[4] = softmax.sums[tile][eight];
      const float pair[2] = {sums[2 * half] * share, sums[2 * half + 1] * share};
      if (row <= last_row && column < HEAD_SIZE) store(out + column, pair);
    }
  }
}

// Two tiles of 128 take every register. CUDA 13.0 spills sums in the loop on sm_90 without a bound, and on others with.
constexpr int FEWEST_BLOCKS = __CUDA_ARCH__ == 900 && QUERY_TILES * WIDTH > 128;

extern "C" __global__ void __launch_bounds__(WARPS * LANES, FEWEST_BLOCKS)
attention_prefill(const Params params, int span_row, int span_position, int span_length) {
  auto& shared = shared_memory<Shared>();
  // The last rows have the most keys, so they start first.
  const int block_row = span_row + (gridDim.y - 1 - blockIdx.y) * BLOCK_ROWS;
  const int last_row = min(block_row + BLOCK_ROWS, span_row + span_length) - 1;
  const int row_to_position = span_position - span_row, last_position = last_row + row_to_position;
  const int warp_row = block_row + team() * WARP_ROWS, warp_position = warp_row + row_to_position;
  const int window_start = params.window_start(block_row + row_to_position), kv_head = blockIdx.x / GROUP_HEADS;

  // Each of the first KV_TILES teams brings one KV tile of a round.
  const int* pages = params.pages_of(span_row);
  const auto buffers = [&](int part) { return shared.buffers[part][slice()]; };
  const auto own_token = [&](int start) { return start + team() * TILE_TOKENS; };
  const auto page_at = [&](int start) {
    return params.pages + pages[min(max(own_token(start), window_start), last_position) / PAGE_TOKENS];
  };
  const auto fetch = [&](Page* page, int start, int part) {
    const int token = own_token(start);
    if (team() < KV_TILES) {
      buffers(part)[team()].fetch(page->at(kv_head, token, part), window_start - token, last_position - token);
    }
    commit_copies();
  };
  const auto receive = [&](int start, int part) {
    await_copies<0>();
    const int token = own_token(start);
    if (team() < KV_TILES) buffers(part)[team()].unpack(window_start - token, last_position - token);
    __syncthreads();
  };

  int start = window_start / ROUND_TOKENS * ROUND_TOKENS;
  Page* page = page_at(start);
  await_inputs();
  fetch(page, start, KEYS);
  prepare_queries(params, shared.queries[team()], warp_row, last_row, row_to_position);

  WarpSoftmax softmax;
  ROLLED for (; start <= last_position; start += ROUND_TOKENS) {
    receive(start, KEYS);
    fetch(page, start, VALUES);
    page = page_at(start + ROUND_TOKENS);
    softmax.score(shared.queries[team()], buffers(KEYS), shared.exchange);

    receive(start, VALUES);
    if (start + ROUND_TOKENS <= last_position) fetch(page, start + ROUND_TOKENS, KEYS);
    softmax.complete_scores(shared.exchange, params);
    const int gap = warp_position - start;  // from the round's first key to the warp's first query
    if (gap < ROUND_TOKENS - 1 || gap + WARP_ROWS > params.window) {
      softmax.mask([&](int query, int key) { return u32(gap + query - key) < u32(params.window); });
    }
    softmax.exponentiate(params);
    softmax.add(buffers(VALUES));
  }
  if (OUTPUT_GATE) apply_gates(params, softmax, warp_row, last_row);
  write_rows(params, softmax, warp_row, last_row);
}
