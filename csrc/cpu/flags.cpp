// The CPU's side of a handover with a GPU, whose side is csrc/cuda/handover.cuh.
#include <atomic>
#include <chrono>
#include <thread>

#include "operations.h"

namespace fireside {
namespace {

using namespace std::chrono_literals;

// Longer than a GPU takes between two layers of a decode step.
constexpr auto kSpin = 500us;

static_assert(std::atomic<int32_t>::is_always_lock_free);
std::atomic<int32_t>& shared(int32_t* flag) { return *reinterpret_cast<std::atomic<int32_t>*>(flag); }

}  // namespace

void run(const AwaitFlag& op, Workspace&) {
    const auto began = std::chrono::steady_clock::now();
    // The time is read before the flag, so that a process that was paused here still sees what came meanwhile.
    for (auto now = began; !shared(op.flag) && !shared(op.abandoned); now = std::chrono::steady_clock::now()) {
        if (now - began > std::chrono::duration<float>(op.patience_seconds)) shared(op.abandoned) = 1;
        if (now - began > kSpin) std::this_thread::yield();
    }
    shared(op.flag) = 0;
}

void run(const RaiseFlag& op, Workspace&) { shared(op.flag) = 1; }

}  // namespace fireside
