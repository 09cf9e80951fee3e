// Sizes, and turning a run-time count into a compile-time one.
#pragma once

#include <cstdint>
#include <type_traits>

// For loops over arrays that must live in registers, which needs every index to be a constant.
#define UNROLL _Pragma("GCC unroll 16")
#define INLINE inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))  // gives a hot loop all the registers

namespace fireside {

constexpr int64_t kLineBytes = 64;

constexpr int64_t divide_up(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }
constexpr int64_t round_up(int64_t count, int64_t unit) { return divide_up(count, unit) * unit; }

// Calls body(n) with `count`, which is from 1 to Most, as a constant.
template <int Most, class Body>
INLINE void with_constant(int64_t count, Body&& body) {
    if (count == Most) return body(std::integral_constant<int, Most>());
    if constexpr (Most > 1) with_constant<Most - 1>(count, body);
}

}  // namespace fireside
