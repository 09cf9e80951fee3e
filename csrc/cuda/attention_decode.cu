// Attention for rows that each stand alone, as in a decode step, whose time is that of reading the cache.
//
// The query heads that share a key head are the rows of one matrix product, so the cache is read once for all of
// them. A context is dealt out in KV tiles to the teams of several blocks (split-KV), and the last block to
// finish merges their results. A recorded step has a fixed grid, so blocks that a short context does not need exit.
//
// Compiled with WARPS and STORE: whether to put the row's own key and value into the cache, which saves a launch
// when no other row needs them.
#include "attention.cuh"

constexpr int THREADS = WARPS * LANES;
constexpr int QUERIES = GROUP_HEADS < 16 ? GROUP_HEADS : 16;
constexpr int QUERY_BLOCKS = ceil_div(GROUP_HEADS, QUERIES);

// Columns that a thread merges at a time: as many as leave work for every thread.
constexpr int THREAD_COLUMNS = QUERIES * HEAD_SIZE / THREADS;
constexpr int MERGED = THREAD_COLUMNS >= 4 && HEAD_SIZE % 4 == 0 ? 4 : THREAD_COLUMNS >= 2 ? 2 : 1;

// One query's attention to some of the keys.
struct alignas(16) Partial {
  float sums[WIDTH];
  float maximum, total;
};

union TeamMemory {
  KvBuffer buffers[SLICES][2];
  Partial partials[QUERIES];
};

struct Shared {
  TeamMemory teams[TEAMS];
  QueryTile queries;
  ScoreExchange<1, 1> exchange;
};
static_assert(sizeof(Shared) == SHARED_BYTES);

struct Merged {
  float sums[MERGED] = {}, maximum = -1e30f, total = 0;

  void add(const Partial& partial, int column, bool counts = true) {
    const auto more = load<MERGED>(partial.sums + column);
    const float stored_maximum = partial.maximum, its_maximum = counts ? stored_maximum : NEGATIVE_INFINITY;
    const float its_total = partial.total, higher = max(maximum, its_maximum);
    const float old_share = fast_exp2(maximum - higher), new_share = fast_exp2(its_maximum - higher);
    UNROLLED for (int i = 0; i < MERGED; i++) sums[i] = sums[i] * old_share + more.at[i] * new_share;
    total = total * old_share + its_total * new_share;
    maximum = higher;
  }

  void write(const Params& params, int row, int head, int column) {
    const float denominator = params.with_sink(total, maximum, head);
    UNROLLED for (int i = 0; i < MERGED; i++) sums[i] = params.gated(sums[i] / denominator, row, head, column + i);
    UNROLLED for (int i = 0; i < MERGED; i++) params.out_head(row, head)[column + i] = bf16(sums[i]);
  }
};

inline void write_partials(const OnlineSoftmax<1, 1>& softmax, Partial* partials) {
  UNROLLED for (int half = 0; half < ceil_div(QUERIES, 8); half++) {
    const int query = 8 * half + lane() / 4;
    const float total = softmax.total(0, half);
    if (query >= QUERIES) break;
    Partial& partial = partials[query];
    UNROLLED for (int i = 0; i < SLICE_WIDTH / 4; i++) {
      partial.sums[first_column() + i / 2 * 8 + lane() % 4 * 2 + i % 2] = softmax.sums[0][i / 2][2 * half + i % 2];
    }
    if (lane() % 4 == 0 && slice() == 0) partial.maximum = softmax.maxima[0][half], partial.total = total;
  }
}

// Teams of several warps share the block's barrier, so all of them take every round that one does.
inline void sync_team() {
  if (SLICES > 1) __syncthreads();
  else __syncwarp();
}

// Whether all the other blocks have been here, in which case what they wrote can be read. Leaves the count at zero.
inline bool arrives_last(u32* arrivals, int blocks) {
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicInc(arrivals, blocks - 1) == blocks - 1;
    __threadfence();
  }
  return __syncthreads_or(last);
}

// The bound leaves a thread 128 registers if its sums fit in them, so that a multiprocessor holds 16 warps.
extern "C" __global__ void __launch_bounds__(THREADS, SLICE_WIDTH <= 128 ? 512 / THREADS : 1)
attention_decode(const Params params, int first_row, Partial* all_partials, u32* all_arrivals) {
  auto& shared = shared_memory<Shared>();
  const int row = first_row + blockIdx.z, kv_head = blockIdx.y / QUERY_BLOCKS;
  const int first_head = kv_head * GROUP_HEADS + blockIdx.y % QUERY_BLOCKS * QUERIES;
  const int queries = min(QUERIES, (kv_head + 1) * GROUP_HEADS - first_head);
  const int position = params.positions[row], window_start = params.window_start(position);
  const int first_tile = window_start / TILE_TOKENS, last_tile = position / TILE_TOKENS;
  const int blocks = min(int(gridDim.x), ceil_div(last_tile + 1 - first_tile, TEAMS));
  if (blockIdx.x >= blocks) return;

  // `start` is the first token of the team's KV tile. Its page is looked up a round before it is needed.
  const int stride = blocks * TEAMS * TILE_TOKENS;
  int start = (first_tile + blockIdx.x * TEAMS + team()) * TILE_TOKENS;
  const int last_start = position + (SLICES > 1 ? team() * TILE_TOKENS : 0);  // see `sync_team`
  const int* pages = params.pages_of(row);
  const auto page_at = [&](int token) { return params.pages + pages[min(token, position) / PAGE_TOKENS]; };
  Page *page = page_at(start), *next_page = page_at(start + stride), *newest_page = page_at(position);
  KvBuffer(&buffers)[2] = shared.teams[team()].buffers[slice()];
  const auto fetch = [&](Page* from, int token, int part) {
    if (token <= last_start) {
      buffers[part].fetch(from->at(kv_head, token, part), window_start - token, position - token);
    }
    commit_copies();
  };
  Rotation rotation;
  rotation.read(params.rotations, params.query_scales, row, position);
  // A tile this far back is from an earlier step, so no kernel that is still running writes it.
  const bool is_old = OVERLAP && STORE && start / TILE_TOKENS < last_tile - 1;
  if (is_old) fetch(page, start, KEYS), fetch(page, start, VALUES);
  await_inputs();

  const bool awaits_store = STORE && start / TILE_TOKENS == last_tile;
  if (!awaits_store && !is_old) fetch(page, start, KEYS), fetch(page, start, VALUES);
  const bool stores = STORE && (last_tile - first_tile) / TEAMS % blocks == blockIdx.x;
  for (int i = warp(); i < queries + (stores ? 2 : 0); i += WARPS) {
    const int part = i - queries;
    Head head;
    head.read(params.qkv_head(row, part < 0 ? first_head + i : Params::kv_index(kv_head, part)), part == VALUES);
    if (part < 0) params.write_query(head, rotation, shared.queries.rows[i]);
    else params.write_cached(head, rotation, *newest_page, kv_head, position, part);
  }
  __syncthreads();
  if (awaits_store) fetch(page, start, KEYS), fetch(page, start, VALUES);

  // Rows of the query tile past `queries` hold anything; a matrix product keeps them apart from the others.
  OnlineSoftmax<1, 1> softmax;
  const auto receive = [&](int part) {
    await_copies<1>();
    buffers[part].unpack(window_start - start, position - start);
    __syncwarp();
  };
  for (; start <= last_start; start += stride) {
    page = next_page, next_page = page_at(start + 2 * stride);
    receive(KEYS);
    softmax.score(&shared.queries, &buffers[KEYS], shared.exchange);
    sync_team();
    fetch(page, start + stride, KEYS);
    softmax.complete_scores(shared.exchange, params);
    softmax.mask([&](int, int key) { return window_start <= start + key && start + key <= position; });
    softmax.exponentiate(params);
    receive(VALUES);
    softmax.add(&buffers[VALUES]);
    sync_team();
    fetch(page, start + stride, VALUES);
  }
  write_partials(softmax, shared.teams[team()].partials);
  __syncthreads();

  const int group = blockIdx.z * gridDim.y + blockIdx.y;
  Partial* partials = all_partials + size_t(group) * gridDim.x * QUERIES;  // [block][query]
  for (int i = threadIdx.x * MERGED; i < queries * HEAD_SIZE; i += THREADS * MERGED) {
    const int query = i / HEAD_SIZE, column = i % HEAD_SIZE;
    Merged merged;
    UNROLLED for (int other = 0; other < TEAMS; other++) merged.add(shared.teams[other].partials[query], column);
    if (blocks == 1) {
      merged.write(params, row, first_head + query, column);
    } else {
      Partial& partial = partials[blockIdx.x * QUERIES + query];
      store(partial.sums + column, merged.sums);
      if (column == 0) partial.maximum = merged.maximum, partial.total = merged.total;
    }
  }
  if (blocks == 1 || !arrives_last(all_arrivals + group, blocks)) return;

  for (int i = threadIdx.x * MERGED; i < queries * HEAD_SIZE; i += THREADS * MERGED) {
    const int query = i / HEAD_SIZE, column = i % HEAD_SIZE;
    Merged merged;
    int first = 0;
    ROLLED for (; first + 16 <= blocks; first += 16) {
      UNROLLED for (int j = 0; j < 16; j++) merged.add(partials[(first + j) * QUERIES + query], column);
    }
    // The rest in whole batches too: with a branch between them, each load would wait for the one before.
    ROLLED for (; first < blocks; first += 8) {
      UNROLLED for (int other = first; other < first + 8; other++) {
        merged.add(partials[min(other, blocks - 1) * QUERIES + query], column, other < blocks);
      }
    }
    merged.write(params, row, first_head + query, column);
  }
}
