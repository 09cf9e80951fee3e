// Moves the bits of kLanes blocks into one record of a strip. The same code serves every format, because it follows
// a list of moves that fireside/kernels/cpu/layouts.py derives from the format's description.
#pragma once

#include "operations.h"
#include "simd.h"

namespace fireside {

class Repacker {
public:
    explicit Repacker(const uint32_t* moves) : moves_(moves) {}

    // Puts a block in a lane's words from `word` on. Only `available` bytes may be read, and zeros stand for the rest.
    INLINE void gather(int lane, int word, const uint8_t* block, int64_t bytes, int64_t available) {
        for (int64_t at = 0; at < bytes; at += 4, ++word) {
            uint32_t value = 0;
            if (at + 4 <= available) [[likely]]
                value = load<uint32_t>(block + at);
            else if (at < available)
                std::memcpy(&value, block + at, available - at);
            words_[word][lane] = value;
        }
    }

    // Writes the lanes from `first` to before `end`. For each vector of the record, the list has the bytes in a lane,
    // the bits to invert, and a count of moves; a move is a word to take, its left rotation, and a mask.
    void write(uint8_t* to, int first, int end) const {
        for (const uint32_t* next = moves_; *next;) {
            const uint32_t bytes = next[0], *const last = next + 3 + 3 * next[2];
            Words bits = Words(splat(int32_t(next[1])));
            for (next += 3; next < last; next += 3) {
                const Words word = load<Words>(words_[next[0]]);
                bits ^= (word << next[1] | word >> (-next[1] & 31)) & next[2];
            }
            if (end - first < kLanes) {
                for (int lane = first; lane < end; ++lane) {
                    const uint32_t value = bits[lane];
                    std::memcpy(to + lane * bytes, &value, bytes);
                }
            } else if (bytes == 4) {
                store(to, bits);
            } else if (bytes == 2) {
                store_narrow(reinterpret_cast<int16_t*>(to), Ints(bits << 16) >> 16);
            } else {
                store_narrow(reinterpret_cast<int8_t*>(to), Ints(bits << 24) >> 24);
            }
            to += bytes * kLanes;
        }
    }

private:
    const uint32_t* moves_;
    alignas(kLineBytes) uint32_t words_[kMostRecordBytes / 4][kLanes] = {};
};

}  // namespace fireside
