#include "rma/lock.hpp"

#include <algorithm>
#include <chrono>

namespace ib_rma::rma {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Four fields of 16 bits. Writers queue by ticket. A writer has the lock if it adds its claim in
// its turn and finds no reader; a reader, if it has added itself and then finds no claim.
constexpr uint64_t kReader = 1;
constexpr uint64_t kClaim = uint64_t{1} << 16;
constexpr uint64_t kTurn = uint64_t{1} << 32;
constexpr uint64_t kTicket = uint64_t{1} << 48;

// Readers that each hold one lock and queue behind a writer for another could wait for each other
// for ever. So such a reader passes waiting writers after this long, and after twice as long each
// further time that it finds the same one, so that the writer does not starve.
constexpr Clock::duration kPatience = 50ms;
constexpr uint32_t kMostDoublings = 24;

uint16_t field(uint64_t word, uint64_t unit) {
    return static_cast<uint16_t>(word / unit);
}

uint16_t writers(uint64_t word) {
    return field(word, kTicket) - field(word, kTurn);
}

// Looks ever more rarely, since each look occupies the adapter that the holder needs.
template <class Done>
void watch(LockWord& word, Done done) {
    for (Clock::duration pause = 1us; !done(word.add(0));
         pause = std::min<Clock::duration>(2 * pause, 64us)) {
        const Clock::time_point until = Clock::now() + pause;
        do {
            word.idle();
        } while (Clock::now() < until);
    }
}

}  // namespace

uint64_t lock_exclusive(LockWord& word) {
    uint64_t seen = word.add(kTicket + kClaim);
    const uint16_t ticket = field(seen, kTicket);
    const auto is_free = [ticket](uint64_t now) {
        return field(now, kTurn) == ticket && field(now, kReader) == 0;
    };
    while (!is_free(seen)) {
        word.add(-kClaim);
        watch(word, is_free);
        seen = word.add(kClaim);
    }
    // When the turn wraps around, its carry must not reach the tickets.
    return kTurn - kClaim - (ticket == UINT16_MAX ? kTicket : 0);
}

uint64_t lock_shared(LockWord& word, bool holds_others, uint32_t& history) {
    const uint64_t first = word.add(kReader);
    if (writers(first) != 0) {
        // Gives way to the writers that came earlier, and to no others.
        word.add(-kReader);
        const uint16_t turn = field(first, kTurn);
        const uint32_t meetings = static_cast<uint16_t>(history) == turn ? history >> 16 : 0;
        history = std::min(meetings + 1, kMostDoublings) << 16 | turn;
        const Clock::time_point deadline = Clock::now() + kPatience * (1 << meetings);
        watch(word, [&](uint64_t now) {
            const uint16_t served = field(now, kTurn) - turn;
            return served >= writers(first) || writers(now) == 0 ||
                   (holds_others && Clock::now() > deadline);
        });
        if (field(word.add(kReader), kClaim) != 0) {
            watch(word, [](uint64_t now) { return field(now, kClaim) == 0; });
        }
    }
    return -kReader;
}

}  // namespace ib_rma::rma
