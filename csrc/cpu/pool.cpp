#include "pool.h"

#include <chrono>

namespace fireside {
namespace {

using namespace std::chrono_literals;

// Longer than a task of a decode step. A wait beyond it means that the other thread has lost its core,
// and sleeping lets the system hand it ours.
constexpr auto kCallerSpin = 50us;
// Covers the gap between two jobs of a step.
constexpr auto kWorkerSpin = 10us;
// Covers the gap between two steps, while offering the core to whoever else wants it. A thread that slept
// there would be slow to wake, and might be woken on the caller's core.
constexpr auto kWorkerYield = 3ms;
// Each claim is an atomic operation, so even tasks are claimed many at first, and singly near a share's end.
constexpr int64_t kClaimDivisor = 8;

void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
}

template <class Ready>
bool poll(Ready ready, std::chrono::microseconds patience, void (*between)()) {
    if (ready()) return true;
    const auto deadline = std::chrono::steady_clock::now() + patience;
    do {
        between();
        if (ready()) return true;
    } while (std::chrono::steady_clock::now() < deadline);
    return false;
}

bool has_task(uint64_t range) { return uint32_t(range) < range >> 32; }

}  // namespace

template <class Ready>
void Pool::Sleepers::sleep_until(Ready ready) {
    std::unique_lock lock(mutex_);
    ++count_;  // before `ready` is read, so that whoever makes it true afterwards sees a sleeper
    woken_.wait(lock, ready);
    --count_;
}

void Pool::Sleepers::wake() {
    if (count_ == 0) return;
    { const std::lock_guard until_asleep(mutex_); }
    woken_.notify_all();
}

Pool::Pool(int threads) : shares_(threads) {
    try {
        for (int thread = 1; thread < threads; ++thread) workers_.emplace_back(&Pool::serve, this, thread);
    } catch (...) {
        stop();
        throw;
    }
}

Pool::~Pool() { stop(); }

void Pool::stop() {
    stopping_ = true;
    ++jobs_;
    idle_workers_.wake();
    for (std::thread& worker : workers_) worker.join();
}

void Pool::run(int64_t count, bool are_even, const void* body, Call call) {
    if (count <= 1 || threads() == 1) {
        for (int64_t task = 0; task < count; ++task) call(body, task, 0, task - 1);
        return;
    }
    body_ = body;
    call_ = call;
    are_even_.store(are_even, std::memory_order_relaxed);
    unfinished_.store(count, std::memory_order_relaxed);
    for (int thread = 0; thread < threads(); ++thread) {
        const uint64_t first = count * thread / threads(), end = count * (thread + 1) / threads();
        shares_[thread].range.store(end << 32 | first, std::memory_order_release);
    }
    ++jobs_;
    idle_workers_.wake();

    unfinished_ -= take_tasks(0);
    const auto finished = [&] { return unfinished_ == 0; };
    if (!poll(finished, kCallerSpin, relax)) waiting_caller_.sleep_until(finished);
}

// Works until no task is left to claim, and returns how many it did.
int64_t Pool::take_tasks(int thread) {
    int64_t done = 0, previous = -1;
    for (int step = 0; step < threads(); ++step) {
        std::atomic<uint64_t>& range = shares_[(thread + step) % threads()].range;
        for (uint64_t left = range.load(std::memory_order_relaxed); has_task(left);) {
            const int64_t next = uint32_t(left), end = left >> 32;
            const int64_t count = 1 + (are_even_.load(std::memory_order_relaxed) ? (end - next) / kClaimDivisor : 0);
            const bool from_start = step == 0 || next == previous + 1;
            const uint64_t rest = from_start ? left + count : left - (count << 32);
            if (!range.compare_exchange_weak(left, rest, std::memory_order_acquire, std::memory_order_relaxed))
                continue;
            const int64_t first = from_start ? next : end - count;
            for (int64_t task = first; task < first + count; previous = task++) call_(body_, task, thread, previous);
            done += count, left = range.load(std::memory_order_relaxed);
        }
    }
    return done;
}

void Pool::serve(int thread) {
    uint64_t seen = 0;
    const auto posted = [&] { return jobs_ != seen; };
    while (true) {
        if (!poll(posted, kWorkerSpin, relax) && !poll(posted, kWorkerYield, [] { std::this_thread::yield(); }))
            idle_workers_.sleep_until(posted);
        seen = jobs_;
        if (stopping_) return;
        const int64_t done = take_tasks(thread);
        if (done && (unfinished_ -= done) == 0) waiting_caller_.wake();
    }
}

}  // namespace fireside
