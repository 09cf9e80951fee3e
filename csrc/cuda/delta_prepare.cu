// The first kernel of `delta_chunk.cuh`. A block takes one value head (blockIdx.x) of one chunk.
#include "delta_chunk.cuh"

using Square = float[CHUNK][CHUNK + 4];

struct Shared {
  KeyChunk inputs;
  Square kk, qk;  // products of the chunk's keys and queries
};
static_assert(sizeof(Shared) == SHARED_BYTES && THREADS == 4 * CHUNK && THREADS >= KEY_SIZE && THREADS >= VALUE_SIZE);

// One of a head's inputs for the whole chunk, after the convolution and SiLU. Past the end, the last row is read again.
inline void convolve_chunk(const Recurrence& params, int chunk_row, int input, float (&outputs)[CHUNK]) {
  const int head = blockIdx.x, column = column_of(head, input), source = params.state_reads[params.first_row];
  const auto input_at = [&](int row) { return float(params.x_row(min(row, params.end_row - 1))[column]); };
  UNROLLED for (int i = 0; i < CHUNK; i++) outputs[i] = input_at(chunk_row + i);
  Filter filter;
  filter.read(params.conv, column);
  History history;
  if (chunk_row > params.first_row) history = history.moved_on(0, chunk_row, input_at);
  else if (source >= 0) history.read(history_of(params, source, head, input), HEAD_INPUTS);
  UNROLLED for (int i = 0; i < CHUNK; i++) {
    const float sum = filter.convolve(history, outputs[i]);
    outputs[i] = times_sigmoid(sum, sum);
  }
}

// It is copied with the row, and the sanitizer objects to reads of what was never written.
inline void clear_padding(ChunkRow& row) { store<8>(row + CHUNK, {}); }

// The L2 norms of sixteen rows, with two lanes to a row.
inline void normalize_rows(KeyRows& rows, int first, bool are_keys) {
  fp16* own = &rows[first + lane() % 16][lane() / 16 * 8];
  float values[KEY_SIZE / 16][8], squares = 0;
  UNROLLED for (int i = 0; i < KEY_SIZE / 16; i++) {
    const Vector<fp16, 8> halves = load<8>(own + 16 * i);
    UNROLLED for (int j = 0; j < 8; j++) values[i][j] = halves.at[j], squares += values[i][j] * values[i][j];
  }
  squares += __shfl_xor_sync(ALL_LANES, squares, 16);
  const float factor = are_keys ? key_factor(squares) : query_factor(squares);
  UNROLLED for (int i = 0; i < KEY_SIZE / 16; i++) {
    UNROLLED for (int j = 0; j < 8; j++) values[i][j] *= factor;
    store(own + 16 * i, values[i]);
  }
}

// Sixteen rows of left @ right.T, as far as the diagonal.
inline void multiply_rows(const KeyRows& left, const KeyRows& right, int first, Square& out) {
  for (int other = 0; other <= first; other += 16) {
    float sums[2][4] = {};
    UNROLLED for (int column = 0; column < KEY_SIZE; column += 16) {
      u32 a[4], b[4];
      load_matrices(a, &left[first + lane() % 16][column + lane() / 16 * 8]);
      load_operands(b, right + other, column);
      mma_halves(sums[0], a, b[0], b[1]), mma_halves(sums[1], a, b[2], b[3]);
    }
    UNROLLED for (int i = 0; i < 8; i++) {
      out[first + i % 4 / 2 * 8 + lane() / 4][other + i / 4 * 8 + lane() % 4 * 2 + i % 2] = sums[i / 4][i % 4];
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 6)
delta_prepare(const Recurrence params, const float* rates, const float* dt_biases, Chunk* chunks) {
  auto& shared = shared_memory<Shared>();
  const int head = blockIdx.x, chunk_row = params.first_row + blockIdx.y * CHUNK;
  Chunk& chunk = chunks[blockIdx.y];
  Coefficients& out = chunk.coefficients[head];
  await_inputs();

  // In every warp, lane j has token j. Tokens past the end neither decay the matrix nor write to it.
  const bool exists = chunk_row + lane() < params.end_row;
  const bf16* own_row = params.x_row(params.nearest_row(chunk_row + lane()));
  const float raw_beta = own_row[BETA_COLUMN + head], alpha = own_row[ALPHA_COLUMN + head];

  float outputs[CHUNK];
  ROLLED for (int part = 0; part < 2 && threadIdx.x < KEY_SIZE; part++) {
    convolve_chunk(params, chunk_row, part * KEY_SIZE + threadIdx.x, outputs);
    KeyRows& rows = part ? shared.inputs.keys : shared.inputs.queries;
    UNROLLED for (int i = 0; i < CHUNK; i++) rows[i][threadIdx.x] = fp16(outputs[i]);
  }
  if (threadIdx.x < VALUE_SIZE) {
    convolve_chunk(params, chunk_row, 2 * KEY_SIZE + threadIdx.x, outputs);
    store(chunk.values[head][threadIdx.x], outputs);
    clear_padding(chunk.values[head][threadIdx.x]);
  }
  if (warp() == 0) clear_padding(out.solver[lane()]), clear_padding(out.scores[lane()]);
  __syncthreads();

  KeyChunk& inputs = shared.inputs;
  const bool takes_keys = warp() < 2;
  KeyRows& own_rows = takes_keys ? inputs.keys : inputs.queries;
  normalize_rows(own_rows, warp() % 2 * 16, takes_keys);
  __syncthreads();
  multiply_rows(own_rows, inputs.keys, warp() % 2 * 16, takes_keys ? shared.kk : shared.qk);
  if (TILED_HEADS ? head < KEY_HEADS : head % GROUP_HEADS == 0) {  // one head of each group stores what they share
    auto* to = reinterpret_cast<uint4*>(&chunk.key_heads[key_head_of(head)]);
    auto* from = reinterpret_cast<const uint4*>(&inputs);
    for (int i = threadIdx.x; i < sizeof(KeyChunk) / 16; i += THREADS) to[i] = from[i];
  }
  const float beta = exists ? times_sigmoid(1, raw_beta) : 0;
  float decay = exists ? log2_decay(rates[head], alpha + dt_biases[head]) : 0;
  UNROLLED for (int gap = 1; gap < CHUNK; gap *= 2) {
    const float before = __shfl_up_sync(ALL_LANES, decay, gap);
    if (lane() >= gap) decay += before;
  }
  __syncthreads();

  // Below its diagonal, `kk` becomes A: how much of token j's delta the key of token i recalls, times beta[i].
  UNROLLED for (int step = 0; step < CHUNK; step += WARPS) {
    const int i = step + warp();
    const float between = fast_exp2(__shfl_sync(ALL_LANES, decay, i) - decay);
    const float its_beta = __shfl_sync(ALL_LANES, beta, i);
    if (lane() < i) shared.kk[i][lane()] *= its_beta * between;
    out.scores[i][lane()] = fp16(lane() <= i ? shared.qk[i][lane()] * between : 0);
  }
  __syncthreads();
  if (warp() > 0) return;

  out.decays[lane()] = fast_exp2(decay), out.log2_decays[lane()] = decay;
  out.state_writes[lane()] = exists ? params.state_writes[chunk_row + lane()] : -1;
  // Forward substitution, in which lane j finds column j of (1 + A)^-1 * beta.
  float column[CHUNK];
  UNROLLED for (int i = 0; i < CHUNK; i++) {
    column[i] = i == lane() ? beta : 0;
    UNROLLED for (int j = 0; j < i; j++) column[i] -= shared.kk[i][j] * column[j];
    out.solver[i][lane()] = fp16(column[i]);
  }
}
