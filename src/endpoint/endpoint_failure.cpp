// The part of Connection that notices a lost peer, and ends what was meant for it.
#include "base/error.hpp"
#include "endpoint/engine.hpp"

namespace ib_rma {

void Endpoint::throw_failure() const {
    throw Error(reason());
}

// Anything posted is as good as a probe.
uint64_t Endpoint::activity() const {
    return posted_ + queued_received_ + (ring_ != nullptr ? ring_->reader.position() : 0);
}

// The peer's adapter answers an empty write by itself, whatever its process is doing.
void Endpoint::probe() {
    if (signals_ != 0 || room() == 0) {
        return;
    }
    ibv_send_wr request{};
    request.wr_id = Engine::send_id(index_, posted_ + 1);
    request.opcode = IBV_WR_RDMA_WRITE;
    signal(request, 1);
    ibv_send_wr* refused = nullptr;
    if (const int error = ibv_post_send(qp_, &request, &refused); error != 0) {
        refuse(error);
    }
    last_probe_ = ++posted_;
    ++counters().probes;
    update_quick_limit();
}

void Endpoint::watch() {
    const EngineGuard guard(handover());
    if (has_failed() || std::exchange(watched_in_, state_.reviews) == state_.reviews) {
        return;
    }
    if (activity() == watched_activity_) {
        probe();
    }
    watched_activity_ = activity();
}

bool Endpoint::was_used() const {
    const EngineGuard guard(handover());
    return is_probed_ || activity() != 0 || !backlog_.empty();
}

bool Endpoint::flush() {
    const EngineGuard guard(handover());
    if (has_failed() || (backlog_.empty() && completed_ == posted_)) {
        return true;
    }
    if (backlog_.empty()) {
        probe();
    }
    return false;
}

void Endpoint::sever() {
    if (!std::exchange(is_severed_, true)) {
        engine_.adapter().disconnect(qp_);
    }
    probe();
}

// The entries of a failed endpoint stay its own until it is known that no more will be flushed.
void Endpoint::return_idle_quota() {
    if (has_quota_ && outstanding() == 0) {
        has_quota_ = false;
        engine_.budget_.return_quota();
    }
}

void Endpoint::fail(const LostPeer& cause) {
    const bool was_ready = is_ready();
    failure_ = &cause;
    watched_in_ = UINT64_MAX;
    // Without a largest frame it is never ready, and so has no room.
    max_frame_ = eager_limit_ = 0;
    quick_limit_ = credit_ = 0;
    credit_due_ = false;
    return_idle_quota();
    // Or a peer that comes back would retry for ever.
    if (was_ready && connection_.keepalive) {
        connection_.keepalive->stop();
    }
    while (!completions_.empty()) {
        Completion& completion = completions_.front();
        completions_.pop_front();
        completion.fail(*this);
    }
    while (!backlog_.empty()) {
        Operation& operation = backlog_.front();
        pop_backlog();
        operation.fail(*this);
    }
}

const char* Endpoint::operation_at(uint32_t sequence) const {
    if (sequence == static_cast<uint32_t>(last_probe_)) {
        return "a check that the awaited peer is alive";
    }
    for (const Completion& completion : completions_) {
        if (static_cast<uint32_t>(completion.sequence_) == sequence) {
            return completion.operation();
        }
    }
    return connection_.remote_vci == kServiceVci ? "a one-sided operation" : "a send";
}

}  // namespace ib_rma
