#pragma once

#include <sys/uio.h>

#include <array>
#include <cstdint>
#include <span>

#include "softhca/context.hpp"
#include "softhca/random.hpp"

namespace softhca {

// Address ranges that together hold one stream of bytes.
template <size_t kCapacity>
class Ranges {
public:
    void add(uint64_t address, size_t bytes) {
        if (bytes > 0) {
            ranges_[count_++] = {reinterpret_cast<void*>(address), bytes};
        }
    }

    // Adds the ranges that hold `bytes` of another stream, from `offset` on.
    void add_part(std::span<const iovec> stream, size_t offset, size_t bytes) {
        for (const iovec& range : stream) {
            const size_t skipped = std::min(offset, range.iov_len);
            const size_t taken = std::min(bytes, range.iov_len - skipped);
            add(reinterpret_cast<uintptr_t>(range.iov_base) + skipped, taken);
            offset -= skipped;
            bytes -= taken;
        }
    }

    std::span<iovec> all() { return {ranges_.data(), count_}; }
    size_t room() const { return kCapacity - count_; }
    void clear() { count_ = 0; }

private:
    std::array<iovec, kCapacity> ranges_;
    size_t count_ = 0;
};

using Buffers = Ranges<kMaxSge + 1>;  // one request's; a datagram adds its routing header

// Copies between this process and another, as many pieces in a system call as possible. Pieces
// take effect in the order in which they are added. After a failure nothing more is copied.
class Transfer {
public:
    enum class Direction { Out, In };

    Transfer(Context& context, pid_t peer) : context_(context), peer_(peer) {}

    // Copies between `bytes` of the local stream, from `offset` on, and one remote range.
    void add(Direction direction, std::span<const iovec> local, size_t offset, uint64_t remote,
             size_t bytes);
    // The same, but the other process never sees an aligned word half written, nor is one read so.
    void add_words(Direction direction, std::span<const iovec> local, size_t offset,
                   uint64_t remote, size_t bytes);
    // Writes so that the last word becomes visible after all the others.
    void add_in_order(std::span<const iovec> local, uint64_t remote, size_t bytes);
    // Writes aligned words, or runs of them, in a random order.
    void add_scattered(std::span<const iovec> local, uint64_t remote, size_t bytes, Random& random);
    void run();

    uint64_t bytes_added() const { return added_; }
    uint64_t bytes_copied() const { return copied_; }
    int error() const { return error_; }
    // Whether the error is known to lie in this process's memory.
    bool failed_locally() const { return failed_locally_; }

private:
    static constexpr size_t kCapacity = 256;
    static constexpr size_t kMostStaged = 8192;

    void make_room(Direction direction, size_t local_ranges);
    uint64_t copy(pid_t process, std::span<iovec> local, std::span<iovec> remote);
    bool copy_stage();

    Context& context_;
    pid_t peer_;
    Direction direction_ = Direction::Out;
    uint64_t added_ = 0;
    uint64_t copied_ = 0;
    int error_ = 0;
    Ranges<kCapacity> local_;
    Ranges<kCapacity> remote_;

    // Pieces that the kernel would tear pass through here, at the cost of one more system call.
    alignas(kCacheLine) std::array<char, kMostStaged + kCacheLine> stage_;
    size_t stage_used_ = 0;
    Ranges<kCapacity> staged_;
    Ranges<kCapacity> staged_for_;
    bool failed_locally_ = false;
};

}  // namespace softhca
