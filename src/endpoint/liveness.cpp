#include "endpoint/liveness.hpp"

#include <ctime>

#include "endpoint/engine.hpp"

namespace ib_rma {
namespace {

// These bound what one review costs, however many peers are awaited.
constexpr uint32_t kContactsPerReview = 16;
constexpr size_t kWatchesPerReview = 1024;

// A few nanoseconds, where the precise clock takes tens.
int64_t coarse_milliseconds() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

void Liveness::attend() {
    const EngineGuard guard(engine_.handover());
    engine_.catch_up();
    if (engine_.connector_.lost_peers().count() != noticed_ || !unsettled_.empty()) [[unlikely]] {
        settle();
    }
    const int64_t now = coarse_milliseconds();
    if (now >= review_at_) [[unlikely]] {
        const int64_t interval = engine_.config().probe_interval.count();
        const bool is_first = review_at_ == 0;
        review_at_ = interval != 0 ? now + interval : INT64_MAX;
        if (!is_first) {
            review();
        }
    }
    roll_call_.attend(now);
}

bool Liveness::attend_roll_call() {
    roll_call_.attend(coarse_milliseconds());
    return roll_call_.has_work();
}

void Liveness::review() {
    const uint64_t arrivals = engine_.counters().ring_received + engine_.receives_;
    is_idle_ = std::exchange(reviewed_arrivals_, arrivals) == arrivals;
    contacts_left_ = is_idle_ ? kContactsPerReview : 1;
    watches_left_ = std::min(engine_.endpoints_.size(), kWatchesPerReview);
    ++engine_.state_.reviews;
    for (const auto& listener : on_review) {
        listener();
    }
}

void Liveness::watch(const ProcessAddress& peer, int rank, uint8_t remote_vci) {
    if (const auto found = engine_.by_peer_.find({peer.key, remote_vci});
        found != engine_.by_peer_.end()) {
        found->second->watch();
    } else if (contacts_left_ != 0 && loss_of(peer.key) == nullptr) {
        --contacts_left_;
        engine_.connect(peer, rank, remote_vci).watch();
    }
}

void Liveness::watch_all() {
    for (; watches_left_ != 0; --watches_left_) {
        // One for RMA outlives its windows, and gets no goodbye. Those in use are the RMA layer's.
        Endpoint& next = *engine_.endpoints_[next_watched_++ % engine_.endpoints_.size()];
        if (next.connection().remote_vci != kServiceVci) {
            next.watch();
        }
    }
}

const LostPeer* Liveness::loss_of(uint64_t key) const {
    const auto found = lost_.find(key);
    return found != lost_.end() ? found->second : nullptr;
}

void Liveness::break_off(Endpoint& endpoint, std::string reason) {
    LostPeers& lost_peers = engine_.config().rail != 0 ? own_ : engine_.connector_.lost_peers();
    const Connection& connection = endpoint.connection();
    fail(endpoint, lost_peers.add({connection.peer, connection.rank, std::move(reason), false}));
}

void Liveness::fail(Endpoint& endpoint, const LostPeer& cause) {
    if (endpoint.ring_ != nullptr) {
        engine_.drain_ring(*endpoint.ring_, SIZE_MAX);
    }
    endpoint.fail(cause);
    if (endpoint.ring_ != nullptr) {
        engine_.rings_.take_back(endpoint);
    }
    for (const auto& listener : on_broken) {
        listener(endpoint);
    }
}

void Liveness::settle() {
    LostPeers& lost_peers = engine_.connector_.lost_peers();
    while (noticed_ != lost_peers.count()) {
        unsettled_.push_back(&lost_peers.at(noticed_++));
        engine_.poll_all_arrived();
    }
    for (size_t index = 0; index < unsettled_.size();) {
        const LostPeer& loss = *unsettled_[index];
        bool is_settled = true;
        for (const auto& endpoint : engine_.endpoints_) {
            if (endpoint->connection().peer.key != loss.address.key || endpoint->has_failed()) {
                continue;
            }
            if ((loss.has_left && endpoint->completions_.empty()) || !endpoint->is_ready()) {
                fail(*endpoint, loss);
            } else {
                // It may still be moving data. The adapter's flush will show that it has stopped.
                endpoint->sever();
                is_settled = false;
            }
        }
        if (!is_settled) {
            ++index;
            continue;
        }
        unsettled_.erase(unsettled_.begin() + static_cast<ptrdiff_t>(index));
        lost_[loss.address.key] = &loss;
        engine_.counters().peers_lost += loss.has_left ? 0 : 1;
        if (on_lost) {
            on_lost(loss);
        }
    }
}

}  // namespace ib_rma
