// The instructions that have no built-in function, so that no kernel needs the CUDA toolkit's headers.
//
// Compiled with OVERLAP: whether a kernel may start before the one ahead of it has ended (sm_90 and later).
//
// RTX 20 and GTX 16 cards (sm_75) lack several of them, and get stand-ins here.
#pragma once

#define SM_75 (__CUDA_ARCH__ < 800)

using u32 = unsigned;
using u64 = unsigned long long;

template <typename Layout>
inline Layout& shared_memory() {
  extern __shared__ __align__(1024) char bytes[];
  return *reinterpret_cast<Layout*>(bytes);
}

inline u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// In a recorded step a kernel starts as soon as there is room for it, and waits here for the one before to end.
// Until then it may read only what the step does not write (weights, settings, a batch's positions and pages, and
// older tokens), and may write nothing. What it fetches meanwhile keeps the memory bus busy between the two.
//
// With HOLD_NEXT, later kernels start only after this wait, so they may also read at once what this one waited for.
template <bool HOLD_NEXT = false>
inline void await_inputs() {
#if OVERLAP
  if (!HOLD_NEXT) asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if (HOLD_NEXT) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Keeps the compiler from working out ahead of time what follows from a pointer.
inline void hide_value(const char*& pointer) { asm volatile("" : "+l"(pointer)); }

inline void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

#if SM_75
// Copies go through registers, and are complete on return. The assembler puts a run of reads ahead of their writes.
inline uint4 read_or_zero(const void* source, bool exists) {
  uint4 out = {};
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.cg.v4.u32 {%0,%1,%2,%3}, [%4]; }"
               : "+r"(out.x), "+r"(out.y), "+r"(out.z), "+r"(out.w)
               : "l"(source), "r"(int(exists))
               : "memory");
  return out;
}

inline void copy_or_zero(void* target, const void* source, bool exists) {
  *static_cast<uint4*>(target) = read_or_zero(source, exists);
}

inline void stream_if(u32 target, const void* source, bool exists) {
  const uint4 bytes = read_or_zero(source, exists);
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; @p st.shared.v4.u32 [%4], {%0,%1,%2,%3}; }"
               :
               : "r"(bytes.x), "r"(bytes.y), "r"(bytes.z), "r"(bytes.w), "r"(target), "r"(int(exists))
               : "memory");
}

inline void copy_if(void* target, const void* source, bool exists) {
  stream_if(shared_address(target), source, exists);
}

inline void commit_copies() {}
template <int PENDING>
inline void await_copies() {}
#else
// Each of these starts to copy 16 bytes into shared memory. None is a branch, which would fence in the scheduler.
inline void copy_or_zero(void* target, const void* source, bool exists) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(target)), "l"(source), "r"(exists ? 16 : 0)
               : "memory");
}

inline void copy_if(void* target, const void* source, bool exists) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }"
               :
               : "r"(shared_address(target)), "l"(source), "r"(int(exists))
               : "memory");
}

// For bytes that are read once, and should not push activations and code out of L2. `target` is a shared address.
// The assembler must not be able to split it into a lane's part and a uniform one: with a cache hint, that of CUDA 13.0
// then emits an illegal instruction.
inline void stream_if(u32 target, const void* source, bool exists) {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %3; }"
               :
               : "r"(target), "l"(source), "r"(int(exists)), "l"(policy)
               : "memory");
}

inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's copies but those of its last PENDING commits.
template <int PENDING>
inline void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
#endif

// Loads four 8x8 matrices of 16-bit numbers from shared memory. Lane l names row l % 8 of matrix l / 8,
// and gets elements 2 * (l % 4) and the next from row l / 4 of each.
inline void load_matrices(u32 (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}

inline void load_transposed_matrices(u32 (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(shared_address(row))
               : "memory");
}

// c[16x8] += a[16x16] * b[16x8] in float16. With g = lane / 4 and t = lane % 4, a lane holds
//   a: rows g, g + 8, g, g + 8, at columns 2t and 2t + 1 in the first two words and 8 further on in the others;
//   b: column g, at the same places along the shared dimension;
//   c: (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1).
inline void mma_halves(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if SM_75
  for (int i = 0; i < 2; i++) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(i ? b1 : b0));
  }
#else
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

// The same in the type that numbers.cuh calls Operand.
inline void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if SM_75
  mma_halves(c, a, b0, b1);
#else
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

// The same for a[16x32] * b[32x8] in signed bytes. A word holds columns 4t to 4t + 3, or 16 further on.
inline void mma_bytes(int (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if SM_75
  for (int i = 0; i < 4; i++) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+r"(c[i % 2 * 2]), "+r"(c[i % 2 * 2 + 1])
        : "r"(a[i]), "r"(i / 2 ? b1 : b0));
  }
#else
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

// Any bitwise function of three words, by its truth table. The compiler would often spend two instructions.
template <int TABLE>
inline u32 lop3(u32 a, u32 b, u32 c) {
  u32 out;
  asm("lop3.b32 %0, %1, %2, %3, %4;" : "=r"(out) : "r"(a), "r"(b), "r"(c), "n"(TABLE));
  return out;
}

inline u32 mask_and_set(u32 word, u32 mask, u32 bits) { return lop3<0xea>(word, mask, bits); }
inline u32 select_bits(u32 mask, u32 ones, u32 zeros) { return lop3<0xca>(mask, ones, zeros); }
inline u32 common_bits(u32 a, u32 b, u32 c) { return lop3<0x80>(a, b, c); }

// Each of the four low nibbles of `selector` chooses one of the eight bytes, or with its top bit set, that byte's sign.
inline u32 permute_bytes(u32 low, u32 high, u32 selector) {
  u32 out;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(out) : "r"(low), "r"(high), "r"(selector));
  return out;
}

// One half of a word, twice. Written so, it becomes a modifier of the instruction that uses it.
inline u32 repeat_half(u32 word, int half) {
  u32 out;
  asm("mov.b32 %0, {%1, %1};" : "=r"(out) : "h"(static_cast<unsigned short>(word >> 16 * half)));
  return out;
}

// Every lane gets the highest of the warp's values.
inline u32 warp_maximum(u32 value) {
#if __CUDA_ARCH__ >= 800
  asm volatile("redux.sync.max.u32 %0, %0, 0xffffffff;" : "+r"(value));
#else
  for (int gap = 16; gap; gap /= 2) value = max(value, __shfl_xor_sync(0xffffffff, value, gap));
#endif
  return value;
}

// The two numbers of a word of bfloat16.
inline float low_of(u32 pair) { return __uint_as_float(pair << 16); }
inline float high_of(u32 pair) { return __uint_as_float(pair & 0xffff0000); }

#if SM_75
inline u32 pair_of(float low, float high) {
  const auto rounded = [](float value) {
    const u32 bits = __float_as_uint(value);
    return value == value ? bits + 0x7fff + (bits >> 16 & 1) : 0x7fffffff;
  };
  return permute_bytes(rounded(low), rounded(high), 0x7632);
}

inline u32 halves_of(float low, float high) {
  const auto finite = [](float value) { return fabsf(value) > 65504 ? copysignf(65504, value) : value; };
  u32 out;
  asm("{ .reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
      : "=r"(out)
      : "f"(finite(low)), "f"(finite(high)));
  return out;
}

inline u32 pair_fma(u32 a, u32 b, u32 c) {
  return pair_of(low_of(a) * low_of(b) + low_of(c), high_of(a) * high_of(b) + high_of(c));
}

inline u32 pair_fma_relu(u32 a, u32 b, u32 c) {
  return pair_of(max(low_of(a) * low_of(b) + low_of(c), 0.f), max(high_of(a) * high_of(b) + high_of(c), 0.f));
}
#else
// Two bfloat16 in a word.
inline u32 pair_of(float low, float high) {
  u32 out;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(out) : "f"(high), "f"(low));
  return out;
}

// Two float16 in a word. What is too large becomes the largest finite number.
inline u32 halves_of(float low, float high) {
  u32 out;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(out) : "f"(high), "f"(low));
  return out;
}

inline u32 pair_fma(u32 a, u32 b, u32 c) {
  u32 out;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(out) : "r"(a), "r"(b), "r"(c));
  return out;
}

inline u32 pair_fma_relu(u32 a, u32 b, u32 c) {
  u32 out;
  asm("fma.rn.relu.bf16x2 %0, %1, %2, %3;" : "=r"(out) : "r"(a), "r"(b), "r"(c));
  return out;
}
#endif

inline u32 halves_fma(u32 a, u32 b, u32 c) {
  u32 out;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(out) : "r"(a), "r"(b), "r"(c));
  return out;
}

inline float half_to_float(unsigned short bits) {
  float out;
  asm("cvt.f32.f16 %0, %1;" : "=f"(out) : "h"(bits));
  return out;
}

inline float fast_inverse(float x) {
  float out;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(out) : "f"(x));
  return out;
}

inline float fast_exp2(float x) {
  float out;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(out) : "f"(x));
  return out;
}

// Adds without waiting for a read. `target` is aligned to the whole vector.
template <int N>
inline void add_in_memory(float* target, const float (&values)[N]) {
#if __CUDA_ARCH__ >= 900
  if constexpr (N == 4) {
    asm volatile("red.global.add.v4.f32 [%0], {%1,%2,%3,%4};" ::"l"(target), "f"(values[0]), "f"(values[1]),
                 "f"(values[2]), "f"(values[3])
                 : "memory");
  } else
#endif
    for (int i = 0; i < N; i++) atomicAdd(target + i, values[i]);
}
