// Compiled with GATE: one of the names below.
#pragma once
#include "numbers.cuh"

enum class Gate { none, silu, gelu_tanh };
constexpr bool GATED = Gate::GATE != Gate::none;

// Both activations are x * sigmoid(something), since (1 + tanh(z)) / 2 = sigmoid(2z).
inline float gated(float gate, float up) {
  constexpr float SQRT_8_OVER_PI = 1.5957691216f;
  const float z = Gate::GATE == Gate::silu ? gate : SQRT_8_OVER_PI * (gate + 0.044715f * gate * gate * gate);
  return __fdividef(gate, 1 + fast_exp2(-LOG2_E * z)) * up;
}
