// What operations borrow while they run: threads and scratch memory.
#pragma once

#include <memory>
#include <mutex>
#include <new>
#include <stdexcept>

#include "integers.h"
#include "pool.h"

namespace fireside {

// Memory that is kept between operations and only ever grows.
class Scratch {
public:
    template <class T>
    T* take(int64_t count) {
        const int64_t bytes = count * int64_t(sizeof(T));
        if (bytes > capacity_) {
            memory_.reset(::operator new(bytes, std::align_val_t(kLineBytes)));
            capacity_ = bytes;
        }
        return static_cast<T*>(memory_.get());
    }

private:
    struct Free {
        void operator()(void* memory) const { ::operator delete(memory, std::align_val_t(kLineBytes)); }
    };
    std::unique_ptr<void, Free> memory_;
    int64_t capacity_ = 0;
};

// An array of floats for each thread.
struct ThreadFloats {
    float* first;
    int64_t stride;

    float* operator[](int thread) const { return first + thread * stride; }
};

class Workspace {
public:
    explicit Workspace(int threads) : pool(threads) {}

    ThreadFloats thread_floats(int64_t count) {
        const int64_t stride = round_up(count, 1024);  // a page apart, as hardware prefetches within a page
        return {per_thread_.take<float>(stride * pool.threads()), stride};
    }

    std::mutex callers;  // held for a whole run
    Pool pool;
    Scratch shared;

private:
    Scratch per_thread_;
};

// For indices that are read from tensors, which Python cannot check when a step is replayed.
// Call it outside the pool's tasks.
inline int64_t checked(int64_t index, int64_t size) {
    if (index < 0 || index >= size) throw std::out_of_range("index");
    return index;
}

}  // namespace fireside
