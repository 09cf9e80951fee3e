// Products whose matrix differs from row to row, for experts and adapters.
//
// The rows that chose a matrix are dealt into groups of up to ROWS, and blockIdx.x is a group. `members` holds ROWS
// places for each, filled from the first with row numbers and then with -1. Without it, each row is a group.
#pragma once
#include "numbers.cuh"

// A matrix that can be chosen. One of another layout has no records here, and is left to another launch.
struct Candidate {
  const void* records;
  const float* bias;
  const unsigned short* columns;
};

inline int member_at(const int* members, int place) {
  return members ? members[blockIdx.x * ROWS + place] : place ? -1 : int(blockIdx.x);
}

inline Candidate choice_of(const Candidate* candidates, const int* choices, int member) {
  return member < 0 || choices[member] < 0 ? Candidate{} : candidates[choices[member]];
}
