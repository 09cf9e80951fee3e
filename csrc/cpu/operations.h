// The library's C interface. fireside/kernels/cpu/operations.py mirrors these structures field for field, and
// fireside/kernels/interface.py says what each operation computes. Strides count elements.
#pragma once

#include <cstdint>

namespace fireside {

enum class Kind : int64_t {
    pack, embed, linear, gate, add_normalized, attend, soft_cap, grouped_gemm, route, add_weighted,
    delta_net, short_conv, quantize, previous_rows, await_flag, raise_flag
};
enum class Format : int64_t { int4, int8, float16, bfloat16, float8, blocks };
enum class ScaleFormat : int64_t { float16, e8m0, e4m3 };
enum class Activation : int64_t { none, silu, gelu_tanh, swiglu_clamped };
enum class Status : int64_t { ok, out_of_memory, bad_index };

constexpr int64_t kMostRecordBytes = 288;  // of one output, packed or not

// strips.h and unpack.cpp say how the bits lie.
struct Shape {
    Activation gate;
    int64_t outputs, inputs;
    int64_t columns;                       // as stored: the inputs, unless there is an order
    Format format;
    int64_t record_columns, record_bytes;  // of one output
    int64_t group_size, has_offsets;       // no group size means no scales

    // The rest is for Format::blocks.
    ScaleFormat scale_format;
    int64_t sub_scale_bits, code_bits, index_bits, sign_bits, ternary, has_levels;
    int64_t zero, top;  // an unpacked code is its level plus `zero`, and at most `top`
    float sub_scale_step, first_sub_scale;
    int8_t levels[16];

    bool operator==(const Shape&) const = default;
};

// Packs consecutive rows of one matrix, or of several that lie end to end.
struct Pack {
    Kind kind;
    Shape shape;
    const uint32_t* moves;  // see repack.h
    const uint8_t *values, *scales, *offsets;
    uint8_t* packed;
    int64_t first_row, rows;
    int64_t row_bytes[3], block_bytes[3];  // in each of the three arrays
};

struct Embed {
    Kind kind;
    Shape shape;
    const uint8_t* table;
    const uint32_t* moves;
    const uint16_t* grid;
    const float* row_scales;
    const int32_t *slots, *positions, *token_table;
    float* out;
    int64_t rows, row_bytes, table_slots, table_positions, table_stride, out_stride;
    float scale;
};

struct Linear {
    Kind kind;
    Shape shape;
    const uint8_t* packed;
    const uint16_t* grid;
    const int32_t* order;
    const float *row_scales, *bias, *norm, *x;
    float* out;
    int64_t rows, x_stride, out_stride, add;
    float epsilon;
};

struct Gate {
    Kind kind;
    Activation activation;
    const float *gate, *up;
    float* out;
    int64_t rows, width, gate_stride, up_stride, out_stride;
};

struct AddNormalized {
    Kind kind;
    const float *x, *norm;
    float* out;
    int64_t rows, width, x_stride, out_stride, add;
    float epsilon, scale;
};

struct Attend {
    Kind kind;
    float *qkv, *out;
    uint8_t* cache;
    const int32_t *slots, *positions, *block_table;
    const float *rotations, *query_norm, *key_norm, *value_norm, *sinks, *query_scales;
    int64_t rows, heads, kv_heads, head_size, window, cache_bits, cache_pages, page_stride_bytes, context;
    int64_t table_slots, table_stride, qkv_stride, out_stride, rotated_pairs, values_from_keys, shared_kv;
    int64_t rotations_by_row;
    int64_t gate_column;  // of qkv
    float scale, soft_cap, query_epsilon, key_epsilon, value_epsilon;  // a window, cap or gate column of 0 is none
};

struct SoftCap {
    Kind kind;
    float* x;
    int64_t rows, width, x_stride;
    float cap;
};

struct GroupedGemm {
    Kind kind;
    const Linear* const* matrices;  // with only their shapes, weights, orders and biases filled in
    const int32_t* choices;
    const float *norm, *x;
    float* out;
    int64_t count, rows, repeats, width, x_stride, out_stride, add;
    float epsilon;
};

struct Route {
    Kind kind;
    const float *scores, *scales;
    int32_t* choices;
    float* weights;
    int64_t rows, experts, chosen, renormalize;
};

struct AddWeighted {
    Kind kind;
    const float *x, *weights;
    float* out;
    int64_t rows, parts, width, x_stride, out_stride, sigmoid, add;
};

struct Recurrence {
    Kind kind;
    const float *x, *conv;
    float *state, *out;
    const int32_t *slots, *state_reads, *state_writes;
    int64_t rows, entries, taps, channels, x_stride, out_stride;
};

struct DeltaNet : Recurrence {
    const float *decay, *dt_bias, *norm;
    int64_t key_heads, value_heads, key_size, value_size, tiled_heads;
    float epsilon;
};

struct ShortConv : Recurrence {
    const float* bias;
};

struct PreviousRows : Recurrence {};

struct Quantize {
    Kind kind;
    Format format;
    const uint16_t* values;
    const float *importance, *column_scales, *row_scales,
        *reaches;  // without importance, nothing is scaled or searched
    uint8_t* codes;
    float* scales;  // as precise as float16
    int64_t outputs, columns, bits, reach_count;
};

// Waits until a GPU has raised the flag, and lowers it. Whichever side loses patience first sets `abandoned`.
struct AwaitFlag {
    Kind kind;
    int32_t *flag, *abandoned;
    float patience_seconds;
};

struct RaiseFlag {
    Kind kind;
    int32_t* flag;
};

class Workspace;

#pragma GCC visibility push(default)
extern "C" {
// Whether this processor runs the build of that name. Ask the portable build, which is safe to load anywhere.
bool fireside_supports(const char* instruction_set);

// Both sizes are the same in every build.
int64_t fireside_packed_bytes(const Shape* shape);
int64_t fireside_page_bytes(int64_t kv_heads, int64_t head_size, int64_t bits);

// Null if the threads cannot be started.
Workspace* fireside_open(int64_t threads);
void fireside_close(Workspace* workspace);

// Runs operations in order. Each pointer is to the `kind` of one of the structures above.
Status fireside_run(Workspace* workspace, const Kind* const* operations, int64_t count);
}
#pragma GCC visibility pop

void run(const Pack&, Workspace&);
void run(const Embed&, Workspace&);
void run(const Linear&, Workspace&);
void run(const Gate&, Workspace&);
void run(const AddNormalized&, Workspace&);
void run(const Attend&, Workspace&);
void run(const SoftCap&, Workspace&);
void run(const GroupedGemm&, Workspace&);
void run(const Route&, Workspace&);
void run(const AddWeighted&, Workspace&);
void run(const DeltaNet&, Workspace&);
void run(const ShortConv&, Workspace&);
void run(const PreviousRows&, Workspace&);
void run(const Quantize&, Workspace&);
void run(const AwaitFlag&, Workspace&);
void run(const RaiseFlag&, Workspace&);

}  // namespace fireside
