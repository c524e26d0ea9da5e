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

// Whether the kernel might copy an aligned word of the remote range in two steps.
bool would_tear(Transfer::Direction direction, std::span<const iovec> local, uint64_t remote) {
    constexpr uint64_t kAliasPeriod = 4096;
    for (const iovec& range : local) {
        // AMD's string copy goes byte by byte when its destination is just ahead of its source.
        const uint64_t ahead = remote - reinterpret_cast<uintptr_t>(range.iov_base);
        const uint64_t distance =
            (direction == Transfer::Direction::Out ? ahead : -ahead) % kAliasPeriod;
        const bool splits_a_word = &range != local.data() && remote % kWord != 0;
        if ((distance > 0 && distance < 32) || splits_a_word) {
            return true;
        }
        remote += range.iov_len;
    }
    return false;
}

}  // namespace

void Transfer::make_room(Direction direction, size_t local_ranges) {
    if (direction != direction_ || remote_.room() == 0 ||
        std::min(local_.room(), staged_for_.room()) < local_ranges) {
        run();
        direction_ = direction;
    }
}

void Transfer::add(Direction direction, std::span<const iovec> local, size_t offset,
                   uint64_t remote, size_t bytes) {
    make_room(direction, local.size());
    local_.add_part(local, offset, bytes);
    remote_.add(remote, bytes);
    added_ += bytes;
}

void Transfer::add_words(Direction direction, std::span<const iovec> local, size_t offset,
                         uint64_t remote, size_t bytes) {
    Buffers part;
    part.add_part(local, offset, bytes);
    if (bytes > kMostStaged || !would_tear(direction, part.all(), remote)) {
        add(direction, part.all(), 0, remote, bytes);
        return;
    }
    if (stage_used_ + bytes > kMostStaged) {
        run();
    }
    make_room(direction, part.all().size());
    stage_used_ += (remote - stage_used_) % kCacheLine;  // aligned as the remote range is
    const iovec stage{&stage_[stage_used_], bytes};
    stage_used_ += bytes;
    add(direction, {&stage, 1}, 0, remote, bytes);
    staged_.add_part({&stage, 1}, 0, bytes);
    staged_for_.add_part(part.all(), 0, bytes);
}

void Transfer::add_in_order(std::span<const iovec> local, uint64_t remote, size_t bytes) {
    // The kernel copies one range in any order, but finishes it before it looks up the next.
    const uint64_t last_word = std::max(remote, (remote + bytes - 1) / kWord * kWord);
    const size_t body = last_word - remote;
    add_words(Direction::Out, local, 0, remote, body);
    add_words(Direction::Out, local, body, last_word, bytes - body);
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
        add_words(Direction::Out, local, start - remote, start, start_of(order[step] + 1) - start);
    }
}

void Transfer::run() {
    const bool outwards = direction_ == Direction::Out;
    if (!outwards || copy_stage()) {
        const uint64_t bytes = copy(peer_, local_.all(), remote_.all());
        copied_ += outwards || copy_stage() ? bytes : 0;
    }
    local_.clear();
    remote_.clear();
    staged_.clear();
    staged_for_.clear();
    stage_used_ = 0;
}

// By the kernel too, so that a buffer which is no longer mapped gives an error and not a crash.
bool Transfer::copy_stage() {
    if (stage_used_ == 0) {
        return true;
    }
    if (error_ == 0) {
        copy(getpid(), staged_for_.all(), staged_.all());
        failed_locally_ = error_ != 0;
    }
    return error_ == 0;
}

uint64_t Transfer::copy(pid_t process, std::span<iovec> local, std::span<iovec> remote) {
    uint64_t total = 0;
    while (!remote.empty() && error_ == 0) {
        // Not through libc, where sanitizers would take an adapter's accesses for the caller's.
        const long bytes =
            syscall(direction_ == Direction::Out ? SYS_process_vm_writev : SYS_process_vm_readv,
                    process, local.data(), local.size(), remote.data(), remote.size(), 0UL);
        context_.count(context_.counters().copies);
        if (bytes <= 0) {
            error_ = bytes == 0 ? EFAULT : errno;
            break;
        }
        total += bytes;
        consume(local, bytes);
        consume(remote, bytes);
    }
    return total;
}

}  // namespace softhca
