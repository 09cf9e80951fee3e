// Hopper's matrix instruction. Four warps multiply their A operands, as `mma` takes them, by rows that stay in
// shared memory, and go on to other work meanwhile.
#pragma once
#include "numbers.cuh"

// Lets the tensor cores see what this thread has copied into shared memory.
inline void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving work on a register across the calls above.
inline void fence_operand(float& value) { asm volatile("" : "+f"(value)::"memory"); }
inline void fence_operand(u32& value) { asm volatile("" : "+r"(value)::"memory"); }

// Describes rows of 128 bytes under the 128-byte swizzle, from a 1,024-byte boundary plus an offset in the row.
inline u64 matrix_descriptor(const void* first) {
  constexpr u64 SWIZZLE_128 = 1ull << 62, EIGHT_ROWS_APART = 1024ull / 16 << 32;
  return SWIZZLE_128 | EIGHT_ROWS_APART | shared_address(first) % (1 << 18) / 16;
}

#define SUMS_1(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define SUMS_4(i) SUMS_1(i), SUMS_1(i + 1), SUMS_1(i + 2), SUMS_1(i + 3)
#define FIRST_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define FIRST_16 FIRST_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define FIRST_32 FIRST_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FIRST_48 FIRST_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define FIRST_64 FIRST_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

// Starts c += a * rows, for N rows.
#define DEFINE_WGMMA(N, SUMS, OPERANDS, ...)                                            \
  inline void wgmma(float (&c)[N / 8][4], const u32 (&a)[4], u64 rows) {                \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32.bf16.bf16 {" SUMS "}," \
                 OPERANDS ", 1, 1, 1, 0;"                                               \
                 : __VA_ARGS__                                                          \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(rows));              \
  }

DEFINE_WGMMA(16, FIRST_8, "{%8, %9, %10, %11}, %12", SUMS_1(0), SUMS_1(1))
DEFINE_WGMMA(32, FIRST_16, "{%16, %17, %18, %19}, %20", SUMS_4(0))
DEFINE_WGMMA(64, FIRST_32, "{%32, %33, %34, %35}, %36", SUMS_4(0), SUMS_4(4))
DEFINE_WGMMA(128, FIRST_64, "{%64, %65, %66, %67}, %68", SUMS_4(0), SUMS_4(4), SUMS_4(8), SUMS_4(12))
