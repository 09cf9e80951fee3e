// Compiled with GATE: one of the names below.
#pragma once
#include "numbers.cuh"

enum class Gate { none, silu, gelu_tanh, swiglu_clamped };
constexpr bool GATED = Gate::GATE != Gate::none;

inline float gated(float gate, float up) {
  if (Gate::GATE == Gate::silu) return times_sigmoid(gate, gate) * up;
  constexpr float SQRT_8_OVER_PI = 1.5957691216f;  // (1 + tanh(z)) / 2 = sigmoid(2z)
  if (Gate::GATE == Gate::gelu_tanh) {
    return times_sigmoid(gate, SQRT_8_OVER_PI * (gate + 0.044715f * gate * gate * gate)) * up;
  }
  const float held = min(gate, 7.f);
  return times_sigmoid(held, 1.702f * held) * (max(min(up, 7.f), -7.f) + 1);
}
