// The whole delta net for a few rows of each sequence, token by token.
//
// A block takes one value head (blockIdx.x) of the sequence that begins at its row, if one does. S stays in registers:
// a warp has some of its rows, and a lane four columns. It is fetched while the kernel before this one still runs.
//
// Compiled with ROWS, the rows whose inputs it reads at once, since a read takes microseconds while the next weights
// stream. It is 1 only if no sequence has more.
#include "delta_net.cuh"

constexpr int WARP_KEYS = KEY_SIZE / WARPS;
constexpr int INPUTS = HEAD_INPUTS + VALUE_SIZE;  // with z
constexpr int THREAD_INPUTS = ceil_div(INPUTS, THREADS);

struct Shared {
  Vector<float, 4> key_products[WARPS][LANES], query_products[WARPS][LANES];  // each warp's part of k @ S and q @ S
  float inputs[ROWS][INPUTS];                                                 // after SiLU
};
static_assert(sizeof(Shared) == SHARED_BYTES && ROWS <= WARPS);

inline int own_input(int i) { return i * THREADS + threadIdx.x; }

// The sequence's rows from `first` on. A lane has the target of one.
struct Rows {
  int first, target;
  bool is_own;

  Rows(const Recurrence& params, int first, int own_row)
      : first(first), target(params.state_writes[params.nearest_row(first + lane())]),
        is_own(params.same_sequence(own_row, first + lane()) & (lane() <= ROWS)) {}

  int left() const { return __ffs(~__ballot_sync(ALL_LANES, is_own)) - 1; }  // at most one more than ROWS
};

inline Vector<float, 4> across_warps(const Vector<float, 4> (&parts)[WARPS][LANES]) {
  Vector<float, 4> sum = {};
  UNROLLED for (int other = 0; other < WARPS; other++) {
    const Vector<float, 4> part = parts[other][lane()];
    UNROLLED for (int j = 0; j < 4; j++) sum.at[j] += part.at[j];
  }
  return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2)
delta_decode(const Recurrence params, const float* rates, const float* dt_biases, const float* norm, float epsilon) {
  auto& shared = shared_memory<Shared>();
  const int head = blockIdx.x, first_row = params.first_row + blockIdx.y, first_key = warp() * WARP_KEYS;
  // Read together, and ahead of the state, behind which they would queue.
  const int source = params.state_reads[first_row];
  Rows rows(params, first_row, first_row);
  if (params.same_sequence(first_row, first_row - 1)) return;

  Vector<float, 4> matrix[WARP_KEYS] = {};
  UNROLLED for (int i = 0; i < WARP_KEYS && source >= 0; i++) {
    matrix[i] = read_columns<4>(matrix_of(params, source, head) + (first_key + i) * VALUE_SIZE);
  }
  Filter filters[THREAD_INPUTS];
  History histories[THREAD_INPUTS];
  float weights[THREAD_INPUTS];  // the norm's, which go with z
  UNROLLED for (int i = 0; i < THREAD_INPUTS; i++) {
    const int input = own_input(i);
    weights[i] = HEAD_INPUTS <= input && input < INPUTS ? norm[input - HEAD_INPUTS] : 1;
    if (input >= HEAD_INPUTS) continue;
    filters[i].read(params.conv, column_of(head, input));
    if (source >= 0) histories[i].read(history_of(params, source, head, input), HEAD_INPUTS);
  }
  const float rate = rates[head], dt_bias = dt_biases[head];
  await_inputs();

  while (true) {
    const int left = ROWS == 1 ? 1 : rows.left(), count = min(left, ROWS);
    bf16 x[ROWS][THREAD_INPUTS];
    UNROLLED for (int r = 0; r < ROWS; r++) {
      UNROLLED for (int i = 0; i < THREAD_INPUTS; i++) {
        x[r][i] = params.x_row(rows.first + min(r, count - 1))[column_of(head, min(own_input(i), INPUTS - 1))];
      }
    }
    const bf16* own_x = params.x_row(rows.first + min(lane(), count - 1));
    const float own_beta = times_sigmoid(1, own_x[BETA_COLUMN + head]);
    const float own_decay = fast_exp2(log2_decay(rate, own_x[ALPHA_COLUMN + head] + dt_bias));
    UNROLLED for (int r = 0; r < ROWS; r++) {
      if (r >= count) break;
      const int target = __shfl_sync(ALL_LANES, rows.target, r);
      UNROLLED for (int i = 0; i < THREAD_INPUTS && own_input(i) < INPUTS; i++) {
        float input = x[r][i];
        if (own_input(i) < HEAD_INPUTS) {
          input = filters[i].convolve(histories[i], input);
          if (target >= 0) histories[i].write(history_of(params, target, head, own_input(i)), HEAD_INPUTS);
        }
        shared.inputs[r][own_input(i)] = times_sigmoid(input, input) * weights[i];
      }
    }

    Vector<float, 4> output;  // a warp has that of one row
    ROLLED for (int r = 0; r < count; r++) {
      const float beta = __shfl_sync(ALL_LANES, own_beta, r), decay = __shfl_sync(ALL_LANES, own_decay, r);
      const int target = __shfl_sync(ALL_LANES, rows.target, r);
      __syncthreads();

      // The norms are applied after the products, so that neither waits for the other.
      const float *query = shared.inputs[r], *key = query + KEY_SIZE;
      Vector<float, 4> key_product = {}, query_product = {};
      UNROLLED for (int i = 0; i < WARP_KEYS; i++) {
        const float q = query[first_key + i], k = key[first_key + i];
        UNROLLED for (int j = 0; j < 4; j++) {
          key_product.at[j] += k * matrix[i].at[j], query_product.at[j] += q * matrix[i].at[j];
        }
      }
      shared.key_products[warp()][lane()] = key_product, shared.query_products[warp()][lane()] = query_product;
      float qq = 0, qk = 0, kk = 0;
      UNROLLED for (int i = 0; i < KEY_SIZE && i + lane() < KEY_SIZE; i += LANES) {
        const float q = query[i + lane()], k = key[i + lane()];
        qq += q * q, qk += q * k, kk += k * k;
      }
      qq = across_lanes<Sum>(qq), qk = across_lanes<Sum>(qk), kk = across_lanes<Sum>(kk);
      __syncthreads();

      Vector<float, 4> delta = read_columns<4>(key + KEY_SIZE);
      key_product = across_warps(shared.key_products);
      UNROLLED for (int j = 0; j < 4; j++) {
        delta.at[j] = (delta.at[j] - decay * key_factor(kk) * key_product.at[j]) * beta * key_factor(kk);
      }
      if (warp() == r) {
        output = across_warps(shared.query_products);
        UNROLLED for (int j = 0; j < 4; j++) {
          output.at[j] = (decay * output.at[j] + qk * delta.at[j]) * query_factor(qq);
        }
      }
      UNROLLED for (int i = 0; i < WARP_KEYS; i++) {
        const float k = key[first_key + i];
        UNROLLED for (int j = 0; j < 4; j++) matrix[i].at[j] = decay * matrix[i].at[j] + k * delta.at[j];
      }
      if (target >= 0 && has_columns()) {
        float* to = matrix_of(params, target, head) + first_key * VALUE_SIZE + 4 * lane();
        UNROLLED for (int i = 0; i < WARP_KEYS; i++) store(to + i * VALUE_SIZE, matrix[i].at);
      }
    }
    if (warp() < count) {
      const Vector<float, 4> gates = read_columns<4>(shared.inputs[warp()] + HEAD_INPUTS);
      write_gated_norm(output, gates, epsilon, params.out_row(rows.first + warp()) + head * VALUE_SIZE);
    }
    if (left <= ROWS) return;
    rows = Rows(params, rows.first + ROWS, first_row);
    __syncthreads();
  }
}
