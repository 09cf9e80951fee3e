// Threads that share out the tasks of one job at a time.
//
// A decode step is hundreds of jobs of some microseconds each, so threads spin between jobs, and sleep soon after
// the last. There is no barrier: a job ends when its tasks are done, whoever did them, so a thread that the system
// has put aside delays nobody unless it was in the middle of a task.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace fireside {

class Pool {
public:
    explicit Pool(int threads);  // the caller of `run` is one of them
    ~Pool();

    int threads() const { return int(shares_.size()); }

    // Calls body(task, thread) for each task below `count`, and returns when all are done.
    template <class Body>
    void run(int64_t count, const Body& body) {
        run_after(count, false, [body](int64_t task, int thread, int64_t) { body(task, thread); });
    }

    // The same, with a third argument: the task of this job that the thread did last, or -1.
    // Tasks that `are_even` take about equally long, so a thread may claim several at once.
    template <class Body>
    void run_after(int64_t count, bool are_even, const Body& body) {
        run(count, are_even, &body, [](const void* erased, int64_t task, int thread, int64_t previous) {
            (*static_cast<const Body*>(erased))(task, thread, previous);
        });
    }

private:
    using Call = void (*)(const void* body, int64_t task, int thread, int64_t previous);

    // A thread starts on consecutive tasks of its own, which keeps its reads in one stream, and then helps with
    // the others' shares from their ends, which leaves their streams whole. Where the next thread has not begun, as
    // when another program has its core, it reads straight on into that share.
    // The end is in the high half of a range, and the next task in the low.
    struct alignas(128) Share {
        std::atomic<uint64_t> range{0};
    };

    // Where threads sleep. Waking costs a system call only when one does.
    class Sleepers {
    public:
        template <class Ready>
        void sleep_until(Ready ready);
        void wake();

    private:
        std::atomic<int> count_{0};
        std::mutex mutex_;
        std::condition_variable woken_;
    };

    void run(int64_t count, bool are_even, const void* body, Call call);
    int64_t take_tasks(int thread);
    void serve(int thread);
    void stop();

    std::vector<Share> shares_;
    std::vector<std::thread> workers_;

    alignas(128) std::atomic<uint64_t> jobs_{0};
    const void* body_ = nullptr;  // read only while holding a task, which keeps the job from ending
    Call call_ = nullptr;
    std::atomic<bool> are_even_{false};
    std::atomic<bool> stopping_{false};

    alignas(128) std::atomic<int64_t> unfinished_{0};
    alignas(128) Sleepers idle_workers_;
    Sleepers waiting_caller_;
};

}  // namespace fireside
