// The gated delta net. For each token, a value head's matrix S [key][value] becomes
//
//   S = decay * S + k * delta, where delta = beta * (v - decay * k @ S), and the output is q @ S.
//
// A head's state is its matrix, and then the convolution's inputs as [tap][q, k, v].
//
// Compiled with KEY_HEADS, VALUE_HEADS, KEY_SIZE, VALUE_SIZE, TILED_HEADS, and VECTOR: 4 where x and out are aligned
// for that many numbers, or else 1.
#pragma once
#include "recurrent.cuh"

constexpr int THREADS = WARPS * LANES;
constexpr int HEAD_INPUTS = 2 * KEY_SIZE + VALUE_SIZE;
constexpr int MATRIX_FLOATS = KEY_SIZE * VALUE_SIZE;
constexpr int GROUP_HEADS = VALUE_HEADS / KEY_HEADS;
constexpr int BETA_COLUMN = CHANNELS + VALUE_HEADS * VALUE_SIZE, ALPHA_COLUMN = BETA_COLUMN + VALUE_HEADS;

inline int key_head_of(int head) { return TILED_HEADS ? head % KEY_HEADS : head / GROUP_HEADS; }

// The column of x that has one of a head's inputs, which are its query, its key and its value, and after those its z.
inline int column_of(int head, u32 input) {
  const int of_key_head = (input / KEY_SIZE * KEY_HEADS + key_head_of(head)) * KEY_SIZE + input % KEY_SIZE;
  const int of_value = 2 * (KEY_HEADS - 1) * KEY_SIZE + head * VALUE_SIZE + input;
  const int of_z = of_value + (VALUE_HEADS - 1) * VALUE_SIZE;
  return input < 2 * KEY_SIZE ? of_key_head : input < HEAD_INPUTS ? of_value : of_z;
}

inline float* matrix_of(const Recurrence& params, int entry, int head) {
  return params.entry(entry) + head * (STATE_FLOATS / VALUE_HEADS);
}

inline float* history_of(const Recurrence& params, int entry, int head, int input) {
  return matrix_of(params, entry, head) + MATRIX_FLOATS + input;
}

// rate * softplus(biased_alpha), in powers of 2. The floor changes no result, and keeps sums over a chunk precise.
inline float log2_decay(float rate, float biased_alpha) {
  const float small = __expf(-fabsf(biased_alpha));
  const float log_1_plus = small < 0.01f ? small - small * small / 2 : __logf(1 + small);
  return max(LOG2_E * rate * (max(biased_alpha, 0.f) + log_1_plus), -64.f);
}

// The L2 norms' factors, given the sums of squares.
inline float key_factor(float squares) { return rsqrtf(squares + 1e-6f); }
inline float query_factor(float squares) { return key_factor(squares) * rsqrtf(KEY_SIZE); }

// Where a warp has a head's output, a lane has four neighbouring columns of it.
inline bool has_columns() { return 4 * lane() < VALUE_SIZE; }

template <int N, typename T>
inline Vector<float, 4> read_columns(const T* head) {
  Vector<float, 4> columns = {};
  UNROLLED for (int i = 0; i < 4 && has_columns(); i += N) {
    const auto some = load<N>(head + 4 * lane() + i);
    UNROLLED for (int j = 0; j < N; j++) columns.at[i + j] = some.at[j];
  }
  return columns;
}

// `gates` are the norm's weights times silu(z).
inline void write_gated_norm(const Vector<float, 4>& output, const Vector<float, 4>& gates, float epsilon, bf16* out) {
  float squares = 0;
  UNROLLED for (int i = 0; i < 4; i++) squares += output.at[i] * output.at[i];
  const float inverse_rms = rsqrtf(across_lanes<Sum>(squares) / VALUE_SIZE + epsilon);
  UNROLLED for (int i = 0; i < 4 && has_columns(); i += VECTOR) {
    float results[VECTOR];
    UNROLLED for (int j = i; j < i + VECTOR; j++) results[j - i] = output.at[j] * inverse_rms * gates.at[j];
    store(out + 4 * lane() + i, results);
  }
}
