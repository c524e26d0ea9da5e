// Which of a target's bytes an operation touches, and by which path.
#pragma once

#include <cstdint>
#include <numeric>

#include "base/layout.hpp"

namespace ib_rma::rma {

// The paths, as bits of a set. What is served travels as an active message to the target's CPU.
using Paths = uint32_t;
inline constexpr Paths kReadPath = 1;
inline constexpr Paths kWritePath = 2;  // and atomics of one step
// Changes that the queue pair's later work does not follow: stripes, and a loop's next try.
inline constexpr Paths kSidePath = 4;
inline constexpr Paths kServedReadPath = 8;
inline constexpr Paths kServedWritePath = 16;

// What an operation must wait for where they overlap. A queue pair keeps a read or an atomic
// behind writes and atomics, and a service VCI keeps its requests in order. Nothing else is sure:
// under adaptive routing a write overtakes even a write.
inline constexpr Paths kBeforeRead = kSidePath | kServedWritePath;
inline constexpr Paths kBeforeAtomic = kBeforeRead | kReadPath | kServedReadPath;
inline constexpr Paths kBeforeWrite = kBeforeAtomic | kWritePath;
inline constexpr Paths kBeforeSideRead = kBeforeRead | kWritePath;  // a stripe or a CPU's copy
inline constexpr Paths kBeforeServedRead = kWritePath | kSidePath;
inline constexpr Paths kBeforeServedWrite = kBeforeServedRead | kReadPath;

// Bounds all operations since none was pending. It tells at a glance, as for ascending addresses,
// that a new one overlaps none.
struct Watermark {
    bool reaches(uint64_t address, Paths by) const { return address < end && (paths & by) != 0; }
    void raise(uint64_t to, Paths path) {
        end = std::max(end, to);
        paths |= path;
    }

    uint64_t end = 0;
    Paths paths = 0;
};

// Between `begin` and `end`, the first `length` of every `stride` bytes; all, if that is 0.
// For blocks that are not evenly spaced it has some of the gaps too.
struct Footprint {
    explicit Footprint(Block block)
        : begin(block.address), end(block.address + block.length), length(block.length) {}
    explicit Footprint(const Buffer& buffer) : Footprint(buffer.span()) {
        if (buffer.layout != nullptr) {
            find_stride(*buffer.layout, buffer.size > buffer.layout->size());
        }
    }

    bool overlaps(const Footprint& other) const {
        if (end <= other.begin || other.end <= begin) {
            return false;
        }
        const uint64_t period = std::gcd(stride, other.stride);
        if (period == 0) {
            return true;
        }
        const uint64_t shift = (other.begin % period + period - begin % period) % period;
        return shift < length || shift + other.length > period;
    }

    uint64_t begin;
    uint64_t end;
    uint64_t length;
    uint64_t stride = 0;

private:
    void find_stride(const Layout& layout, bool repeats) {
        int64_t period = repeats ? layout.extent() : 0;
        uint64_t longest = 0;
        for (const Run& run : layout.runs()) {
            period = std::gcd(period, run.offset - layout.low());
            period = std::gcd(period, run.count > 1 ? run.stride : 0);
            longest = std::max(longest, run.length);
            if (period != 0 && static_cast<uint64_t>(period) <= longest) {
                return;
            }
        }
        length = longest;
        stride = period;
    }
};

}  // namespace ib_rma::rma
