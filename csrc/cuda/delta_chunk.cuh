// The chunked form of the delta net, for prefill. Within a chunk that starts from the matrix S,
//
//   U = solver @ (V - decay * K @ S)                           each token's delta
//   output = decay * Q @ S + scores @ U
//   S after token t = decay[t] * S + the sum over j <= t of (decay[t] / decay[j]) * K[j] * U[j]
//
// where decay[t] runs from the chunk's start. `delta_prepare` makes what does not depend on S, for all chunks at once;
// `delta_scan` carries S through them; and `delta_norm` applies the gated norm.
//
// The operands are float16. With bfloat16, the errors of a token that repeats add up to several percent, and range is
// not needed: Q, K and the triangles are about 1 at most, and the rest are the size of the values.
#pragma once
#include "delta_net.cuh"

constexpr int CHUNK = LANES;  // tokens

// These lie in scratch as they will in shared memory, where the padding puts each row in other banks.
using ChunkRow = fp16[CHUNK + 8];
using KeyRows = fp16[CHUNK][KEY_SIZE + 8];

struct alignas(16) KeyChunk {
  KeyRows queries, keys;
};

struct alignas(16) Coefficients {
  ChunkRow solver[CHUNK], scores[CHUNK];  // both are lower triangular
  float decays[CHUNK], log2_decays[CHUNK];
  int state_writes[CHUNK];
};

struct alignas(16) Chunk {
  KeyChunk key_heads[KEY_HEADS];
  Coefficients coefficients[VALUE_HEADS];
  ChunkRow values[VALUE_HEADS][VALUE_SIZE];  // transposed
};
static_assert(sizeof(Chunk) == CHUNK_BYTES);

// The B operands of two products, from 16 rows whose columns from `column` on are the shared dimension.
template <int STRIDE>
inline void load_operands(u32 (&out)[4], const fp16 (*rows)[STRIDE], int column) {
  load_matrices(out, &rows[lane() / 16 * 8 + lane() % 8][column + lane() / 8 % 2 * 8]);
}
