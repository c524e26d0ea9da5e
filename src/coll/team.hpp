#pragma once

#include <span>

#include "coll/mailbox.hpp"
#include "ib_rma/coll.h"

namespace ib_rma {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

// The ranks of one call, as an algorithm talks to them: through mailboxes where it is given them
// and the adapter reaches the rank, and otherwise by the host's messages.
class Team {
public:
    // A transfer that finish() must follow. Its data must not be touched until then.
    struct Pending {
        void* request = nullptr;
        size_t expected = kUnchecked;
    };

    Team(ib_rma_coll_call& call, Mailboxes* mailboxes) : call_(call), mailboxes_(mailboxes) {}

    const ib_rma_coll_call& call() const { return call_; }
    int rank() const { return call_.rank; }
    int size() const { return call_.ranks; }
    // The rank that is `offset` places on in a circle. The offset is within -size() to size().
    int rank_from(int origin, int64_t offset) const {
        const int64_t rank = origin + offset + (offset < 0 ? size() : 0);
        return static_cast<int>(rank < size() ? rank : rank - size());
    }
    int neighbour(int64_t offset) const { return rank_from(rank(), offset); }
    uint64_t rounds() const { return rounds_; }

    // Each of these three is a round.
    void send(int to, ConstBytes data) {
        begin_round();
        finish(start_send(to, data));
    }
    void receive(int from, Bytes data) {
        begin_round();
        finish(start_receive(from, data));
    }
    void exchange(int to, ConstBytes outgoing, int from, Bytes incoming) {
        begin_round();
        const Pending sending = start_send(to, outgoing);
        finish(start_receive(from, incoming));
        finish(sending);
    }

    // For a round of several transfers. Through a mailbox, each is over when it returns.
    void begin_round() { ++rounds_; }
    Pending start_send(int to, ConstBytes data) {
        Mailbox* mailbox = mailbox_of(to);
        if (mailbox == nullptr) {
            return {call_.host->start_send(&call_, to, data.data(), data.size())};
        }
        while (!mailbox->try_send(call_.context, call_.failed, data)) {
            mailbox->endpoint().await();
            call_.host->progress(&call_);
        }
        return {};
    }
    Pending start_receive(int from, Bytes data) {
        Mailbox* mailbox = mailbox_of(from);
        if (mailbox == nullptr) {
            return {call_.host->start_receive(&call_, from, data.data(), data.size()), data.size()};
        }
        std::optional<Mailbox::Arrival> arrival;
        while (!(arrival = mailbox->try_receive(call_.context, data))) {
            mailbox->endpoint().await();
            call_.host->progress(&call_);
        }
        call_.failed |= arrival->failed;
        check_size(arrival->size, data.size());
        return {};
    }
    void finish(const Pending& transfer) {
        if (transfer.request != nullptr) {
            const size_t size = call_.host->finish(&call_, transfer.request);
            if (transfer.expected != kUnchecked) {
                check_size(size, transfer.expected);
            }
        }
    }

    // right = left op right
    void combine(ConstBytes left, Bytes right) {
        call_.host->combine(&call_, left.data(), right.data(), right.size());
    }
    void check_size(size_t found, size_t expected) {
        if (found != expected) [[unlikely]] {
            call_.host->wrong_size(&call_, found, expected);
        }
    }

private:
    static constexpr size_t kUnchecked = SIZE_MAX;

    Mailbox* mailbox_of(int rank) {
        return mailboxes_ == nullptr || rank == recent_rank_ ? recent_mailbox_ : find_mailbox(rank);
    }
    [[gnu::noinline]] Mailbox* find_mailbox(int rank) {
        auto* peer = reinterpret_cast<Endpoint*>(call_.host->peer(&call_, rank));
        recent_rank_ = rank;
        return recent_mailbox_ = peer != nullptr ? &mailboxes_->of(*peer) : nullptr;
    }

    ib_rma_coll_call& call_;
    Mailboxes* mailboxes_;
    int recent_rank_ = -1;
    Mailbox* recent_mailbox_ = nullptr;
    uint64_t rounds_ = 0;
};

}  // namespace ib_rma
