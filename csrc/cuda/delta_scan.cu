// The second kernel of `delta_chunk.cuh`, which leaves the outputs before their norm.
//
// The columns of S are independent, so a warp takes 16 of them through every chunk, and a block takes some warps' worth
// (blockIdx.y) of one value head (blockIdx.x). Everything is computed transposed: each result is then the A operand of
// the next product, and S never leaves the registers.
//
// Compiled with STAGES, the chunks that shared memory holds.
#include "delta_chunk.cuh"

constexpr int BLOCK_COLUMNS = 16 * WARPS;
constexpr int HEAD_THREADS = VALUE_SIZE / BLOCK_COLUMNS * THREADS;
constexpr int THREAD_INPUTS = ceil_div(HEAD_INPUTS, HEAD_THREADS);

struct Stage {
  KeyChunk inputs;
  Coefficients coefficients;
  ChunkRow values[BLOCK_COLUMNS];
};
static_assert(STAGES * sizeof(Stage) == SHARED_BYTES);

// A warp's 16 columns of S, or of the values, by N keys or tokens, as C operands.
template <int N>
struct Fragments {
  float at[N / 8][4] = {};

  float& operator[](int i) { return at[i / 4][i % 4]; }
  static int column(int i) { return i % 4 / 2 * 8 + lane() / 4; }
  static int index(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }  // of the key or token
  static constexpr int SIZE = N / 2;

  // Two C operands side by side are laid out as one A operand.
  void as_operand(u32 (&out)[4], int first) const {
    UNROLLED for (int i = 0; i < 4; i++) {
      out[i] = halves_of(at[first / 8 + i / 2][i % 2 * 2], at[first / 8 + i / 2][i % 2 * 2 + 1]);
    }
  }

  void add_product(int first, const u32 (&a)[4], const u32 (&b)[4]) {
    mma_halves(at[first / 8], a, b[0], b[1]), mma_halves(at[first / 8 + 1], a, b[2], b[3]);
  }
};
using Matrix = Fragments<KEY_SIZE>;
using Tokens = Fragments<CHUNK>;

template <int BYTES>
inline void fetch(void* target, const void* source) {
  UNROLLED for (int done = 0; done < BYTES; done += 16 * THREADS) {
    const int at = done + 16 * threadIdx.x;
    copy_if(static_cast<char*>(target) + at, static_cast<const char*>(source) + at, at < BYTES);
  }
}

// sums += triangle @ tokens
inline void add_triangle(Tokens& sums, const ChunkRow* triangle, const Tokens& tokens) {
  UNROLLED for (int j = 0; j < CHUNK; j += 16) {
    u32 a[4], b[4];
    tokens.as_operand(a, j);
    UNROLLED for (int i = j; i < CHUNK; i += 16) load_operands(b, triangle + i, j), sums.add_product(i, a, b);
  }
}

// What `matrix` has become after the chunk's token `last`.
inline Matrix matrix_after(int last, Matrix matrix, Tokens deltas, const Stage& stage) {
  const float* decays = stage.coefficients.log2_decays;
  UNROLLED for (int i = 0; i < Tokens::SIZE; i++) {
    const int token = Tokens::index(i);
    deltas[i] = token <= last ? deltas[i] * fast_exp2(decays[last] - decays[token]) : 0;
  }
  UNROLLED for (int i = 0; i < Matrix::SIZE; i++) matrix[i] *= fast_exp2(decays[last]);
  UNROLLED for (int token = 0; token < CHUNK; token += 16) {
    u32 a[4], b[4];
    deltas.as_operand(a, token);
    UNROLLED for (int key = 0; key < KEY_SIZE; key += 16) {
      load_transposed_matrices(b, &stage.inputs.keys[token + lane() % 16][key + lane() / 16 * 8]);
      matrix.add_product(key, a, b);
    }
  }
  return matrix;
}

extern "C" __global__ void __launch_bounds__(THREADS) delta_scan(const Recurrence params, const Chunk* chunks) {
  auto& stages = shared_memory<Stage[STAGES]>();
  const int head = blockIdx.x, block_column = blockIdx.y * BLOCK_COLUMNS, first_column = block_column + 16 * warp();
  const int count = ceil_div(params.end_row - params.first_row, CHUNK), source = params.state_reads[params.first_row];
  const auto element = [&](int entry, int i) -> float& {
    return matrix_of(params, entry, head)[Matrix::index(i) * VALUE_SIZE + first_column + Matrix::column(i)];
  };
  const auto own_input = [](int i) { return i * HEAD_THREADS + blockIdx.y * THREADS + threadIdx.x; };
  const auto fetch_chunk = [&](int number) {
    if (number < count) {
      Stage& stage = stages[number % STAGES];
      fetch<sizeof(KeyChunk)>(&stage.inputs, &chunks[number].key_heads[key_head_of(head)]);
      fetch<sizeof(Coefficients)>(&stage.coefficients, &chunks[number].coefficients[head]);
      fetch<sizeof(stage.values)>(stage.values, chunks[number].values[head][block_column]);
    }
    commit_copies();
  };

  // Each part of the state is read and written by one thread, so an entry can be both.
  Matrix matrix;
  History histories[THREAD_INPUTS];
  if (source >= 0) {
    UNROLLED for (int i = 0; i < Matrix::SIZE; i++) matrix[i] = element(source, i);
    UNROLLED for (int i = 0; i < THREAD_INPUTS && own_input(i) < HEAD_INPUTS; i++) {
      histories[i].read(history_of(params, source, head, own_input(i)), HEAD_INPUTS);
    }
  }
  await_inputs();
  for (int number = 0; number < STAGES - 1; number++) fetch_chunk(number);

  ROLLED for (int number = 0; number < count; number++) {
    await_copies<STAGES - 2>();
    __syncthreads();
    fetch_chunk(number + STAGES - 1);
    const Stage& stage = stages[number % STAGES];
    const Coefficients& coefficients = stage.coefficients;
    const int chunk_row = params.first_row + number * CHUNK;

    Tokens errors, outputs, deltas;
    UNROLLED for (int key = 0; key < KEY_SIZE; key += 16) {
      u32 a[4], b[4];
      matrix.as_operand(a, key);
      UNROLLED for (int token = 0; token < CHUNK; token += 16) {
        load_operands(b, stage.inputs.keys + token, key), errors.add_product(token, a, b);
        load_operands(b, stage.inputs.queries + token, key), outputs.add_product(token, a, b);
      }
    }
    UNROLLED for (int i = 0; i < Tokens::SIZE; i += 2) {
      const int token = Tokens::index(i);
      const auto values = load<2>(&stage.values[16 * warp() + Tokens::column(i)][token]);
      UNROLLED for (int j = 0; j < 2; j++) {
        errors[i + j] = values.at[j] - coefficients.decays[token + j] * errors[i + j];
        outputs[i + j] *= coefficients.decays[token + j];
      }
    }
    add_triangle(deltas, coefficients.solver, errors);
    add_triangle(outputs, coefficients.scores, deltas);

    // A delta does not depend on later tokens, so a snapshot within the chunk costs just one more product.
    for_chosen_lanes(coefficients.state_writes[lane()] >= 0, [&](int token) {
      const int target = coefficients.state_writes[token];
      Matrix snapshot = matrix_after(token, matrix, deltas, stage);
      UNROLLED for (int i = 0; i < Matrix::SIZE; i++) element(target, i) = snapshot[i];
      UNROLLED for (int i = 0; i < THREAD_INPUTS && own_input(i) < HEAD_INPUTS; i++) {
        const auto input_at = [&](int row) { return float(params.x_row(row)[column_of(head, own_input(i))]); };
        const History history = histories[i].moved_on(params.first_row, chunk_row + token + 1, input_at);
        history.write(history_of(params, target, head, own_input(i)), HEAD_INPUTS);
      }
    });
    matrix = matrix_after(CHUNK - 1, matrix, deltas, stage);
    UNROLLED for (int i = 0; i < Tokens::SIZE; i++) {
      const int row = chunk_row + Tokens::index(i), column = head * VALUE_SIZE + first_column + Tokens::column(i);
      if (row < params.end_row) params.out_row(row)[column] = bf16(outputs[i]);
    }
  }
}
