#include "softhca/transfer.hpp"

#include <sched.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <numeric>

namespace softhca {
namespace {

constexpr uint64_t kWord = 8;

void consume(std::span<iovec>& ranges, size_t bytes) {
    while (!ranges.empty() && ranges.front().iov_len <= bytes) {
        bytes -= ranges.front().iov_len;
        ranges = ranges.subspan(1);
    }
    if (!ranges.empty()) {
        ranges.front().iov_base = static_cast<char*>(ranges.front().iov_base) + bytes;
        ranges.front().iov_len -= bytes;
    }
}

}  // namespace

void Transfer::add(Direction direction, std::span<const iovec> local, size_t offset,
                   uint64_t remote, size_t bytes) {
    if (direction != direction_ || local_.room() < local.size() || remote_.room() == 0) {
        run();
        direction_ = direction;
    }
    local_.add_part(local, offset, bytes);
    remote_.add(remote, bytes);
    added_ += bytes;
}

void Transfer::add_in_order(std::span<const iovec> local, uint64_t remote, size_t bytes) {
    // The kernel copies one range in any order, but finishes it before it looks up the next.
    const uint64_t last_word = std::max(remote, (remote + bytes - 1) / kWord * kWord);
    const size_t body = last_word - remote;
    add(Direction::Out, local, 0, remote, body);
    add(Direction::Out, local, body, last_word, bytes - body);
}

void Transfer::add_scattered(std::span<const iovec> local, uint64_t remote, size_t bytes,
                             Random& random) {
    constexpr size_t kMaxPieces = 32;
    const uint64_t base = remote / kWord * kWord;
    const uint64_t words = (remote + bytes - base + kWord - 1) / kWord;
    const size_t pieces = std::min<uint64_t>(words, kMaxPieces);
    // The first and the last word, where protocols keep their flags, are always pieces of their
    // own.
    const auto start_of = [&](size_t piece) -> uint64_t {
        if (piece == 0 || piece == pieces) {
            return piece == 0 ? remote : remote + bytes;
        }
        return base + kWord * (piece == 1 ? 1 : 1 + (piece - 1) * (words - 2) / (pieces - 2));
    };
    std::array<uint8_t, kMaxPieces> storage{};
    const std::span order(storage.data(), pieces);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random.engine());
    // A reader that shares this CPU sees a half-written message only if the writer steps aside.
    const size_t pause_before = random.chance(0.125) ? random.below(pieces) : 0;
    for (size_t step = 0; step < pieces; ++step) {
        if (step > 0 && step == pause_before) {
            run();
            sched_yield();
        }
        const uint64_t start = start_of(order[step]);
        add(Direction::Out, local, start - remote, start, start_of(order[step] + 1) - start);
    }
}

void Transfer::run() {
    std::span<iovec> local = local_.all();
    std::span<iovec> remote = remote_.all();
    while (!remote.empty() && error_ == 0) {
        // Not through libc, where sanitizers would take an adapter's accesses for the caller's.
        const long bytes =
            syscall(direction_ == Direction::Out ? SYS_process_vm_writev : SYS_process_vm_readv,
                    peer_, local.data(), local.size(), remote.data(), remote.size(), 0UL);
        context_.count(context_.counters().copies);
        if (bytes <= 0) {
            error_ = bytes == 0 ? EFAULT : errno;
            break;
        }
        copied_ += bytes;
        consume(local, bytes);
        consume(remote, bytes);
    }
    local_.clear();
    remote_.clear();
}

}  // namespace softhca
