// The flags in host memory by which a GPU and the CPU take turns inside a step; see kernels/offload/handover.py.
#pragma once
#include "numbers.cuh"

struct Flags {
  volatile int sent;  // the CPU lowers it again
  int other_line[31];
  volatile int answered;
  volatile int abandoned;  // by either side. Then nobody waits any more, and the step's results are thrown away

  // One read, as each crosses the bus.
  bool is_settled() const { return *reinterpret_cast<const volatile u64*>(&answered); }
};

// In the GPU's memory. Reads of one line of the host's wait for each other, so one block polls and tells the others.
enum Relay { unclaimed, polling, settled };
