// Number types, their order, and sums across threads.
#pragma once
#include "ptx.cuh"

// For loops that index registers, which only a constant can do.
#define UNROLLED _Pragma("unroll")
// For long loops whose code would otherwise outgrow the instruction cache.
#define ROLLED _Pragma("unroll 1")
#define NEGATIVE_INFINITY __uint_as_float(0xff800000)

constexpr float LOG2_E = 1.4426950409f;
constexpr int LANES = 32;
constexpr u32 ALL_LANES = 0xffffffff;

inline int lane() { return threadIdx.x % LANES; }
inline int warp() { return threadIdx.x / LANES; }
constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

// Activations are bfloat16, because real models overflow float16.
struct bf16 {
  unsigned short bits;
  bf16() = default;
  explicit bf16(float value) : bits(pair(value, 0)) {}
  operator float() const { return __uint_as_float(u32(bits) << 16); }
  static u32 pair(float low, float high) { return pair_of(low, high); }
  static u32 fma(u32 a, u32 b, u32 c) { return pair_fma(a, b, c); }
};

struct fp16 {
  unsigned short bits;
  fp16() = default;
  explicit fp16(float value) : bits(pair(value, 0)) {}
  operator float() const { return half_to_float(bits); }
  static u32 pair(float low, float high) { return halves_of(low, high); }
  static u32 fma(u32 a, u32 b, u32 c) { return halves_fma(a, b, c); }
};

// What `mma` multiplies. Where that is float16, activations must be scaled into its range on their way in.
#if SM_75
using Operand = fp16;
#else
using Operand = bf16;
#endif

// N numbers that are moved by as few instructions as can be.
template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T at[N];
};

template <int N, typename T>
inline Vector<T, N> load(const T* source) {
  return *reinterpret_cast<const Vector<T, N>*>(source);
}

template <int N>
inline void store(float* target, const float (&values)[N]) {
  Vector<float, N> vector;
  UNROLLED for (int i = 0; i < N; i++) vector.at[i] = values[i];
  *reinterpret_cast<Vector<float, N>*>(target) = vector;
}

template <int N, typename T>
inline void store(T* target, const float (&values)[N]) {
  if constexpr (N == 1) {
    *target = T(values[0]);
  } else {
    Vector<u32, N / 2> pairs;
    UNROLLED for (int i = 0; i < N / 2; i++) pairs.at[i] = T::pair(values[2 * i], values[2 * i + 1]);
    *reinterpret_cast<Vector<u32, N / 2>*>(target) = pairs;
  }
}

// x * sigmoid(argument)
inline float times_sigmoid(float x, float argument) { return __fdividef(x, 1 + fast_exp2(-LOG2_E * argument)); }

// Bits that are in the same order as the numbers.
inline u32 sortable(float value) {
  const u32 bits = __float_as_uint(value + 0.f);  // the sum makes -0 into 0
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

inline float from_sortable(u32 bits) { return __uint_as_float(bits >> 31 ? bits ^ 1u << 31 : ~bits); }

// Higher for a higher value, and among equals for a lower index. Never zero, even for NaN.
inline u64 rank_of(float value, int index) { return u64(sortable(value)) << 32 | ~u32(index); }
inline int index_in(u64 rank) { return ~u32(rank); }

struct Sum {
  template <typename T>
  static T of(T a, T b) { return a + b; }
};

struct Max {
  template <typename T>
  static T of(T a, T b) { return max(a, b); }
};

// Every lane gets the result for its run of WIDTH lanes.
template <typename Operation, int WIDTH = LANES, typename T>
inline T across_lanes(T value) {
  UNROLLED for (int gap = WIDTH / 2; gap; gap /= 2) {
    value = Operation::of(value, __shfl_xor_sync(ALL_LANES, value, gap));
  }
  return value;
}

// Every thread gets the result. Zero must change nothing under the operation.
template <typename Operation, typename T>
inline T across_block(T value) {
  __shared__ T of_warp[LANES];
  value = across_lanes<Operation>(value);
  if (lane() == 0) of_warp[warp()] = value;
  __syncthreads();
  value = across_lanes<Operation>(lane() < blockDim.x / LANES ? of_warp[lane()] : T(0));
  __syncthreads();
  return value;
}
