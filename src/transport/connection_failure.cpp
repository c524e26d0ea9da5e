// The part of Connection that notices a lost peer, and ends what was meant for it.
#include "base/error.hpp"
#include "transport/engine.hpp"

namespace ib_rma {

void Connection::throw_failure() const {
    throw Error(story());
}

// Anything posted is as good as a probe.
uint64_t Connection::activity() const {
    return posted_ + queued_received_ + (ring_ != nullptr ? ring_->reader.position() : 0);
}

// The peer's adapter answers an empty write by itself, whatever its process is doing.
void Connection::probe() {
    if (signals_ != 0 || free_slots() == 0) {
        return;
    }
    ibv_send_wr request{};
    request.wr_id = Engine::send_id(index_, posted_ + 1);
    request.opcode = IBV_WR_RDMA_WRITE;
    request.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* refused = nullptr;
    if (const int error = ibv_post_send(qp_, &request, &refused); error != 0) {
        refuse(error);
    }
    last_probe_ = signalled_ = ++posted_;
    ++signals_;
    --engine_.completion_room_;
    ++counters().probes;
    update_quick_limit();
}

void Connection::watch() {
    if (has_failed() || std::exchange(watched_in_, state_.reviews) == state_.reviews) {
        return;
    }
    // An open batch has been promised the next slot, and leaves at the next poll.
    if (activity() == watched_activity_ && batch_ == nullptr) {
        probe();
    }
    watched_activity_ = activity();
}

bool Connection::flush() {
    if (has_failed() || (!is_waiting() && completed_ == posted_)) {
        return true;
    }
    if (!is_waiting()) {
        probe();
    }
    return false;
}

void Connection::sever() {
    if (!std::exchange(is_severed_, true)) {
        send_held();
        engine_.adapter().disconnect(qp_);
    }
    if (batch_ == nullptr) {
        probe();
    }
}

void Connection::fail(const Casualty& cause) {
    failure_ = &cause;
    watched_in_ = UINT64_MAX;
    // Without a largest frame it is never ready, and so has no room.
    max_frame_ = eager_limit_ = 0;
    quick_limit_ = credit_ = batch_room_ = 0;
    credit_due_ = false;
    engine_.completion_room_ += std::exchange(signals_, 0);
    if (batch_ != nullptr) {
        ++engine_.completion_room_;
        std::exchange(batch_, nullptr)->release();
    }
    if (batch_token_ != nullptr) {
        engine_.batch_tokens_.posted(std::exchange(batch_token_, nullptr));
    }
    const auto fail_each = [this](auto& queue) {
        while (!queue.empty()) {
            auto& work = queue.front();
            queue.pop_front();
            work.fail(*this);
        }
    };
    fail_each(completions_);
    fail_each(backlog_);
}

const char* Connection::operation_at(uint32_t sequence) const {
    if (sequence == static_cast<uint32_t>(last_probe_)) {
        return "a check that the awaited peer is alive";
    }
    for (const Completion& completion : completions_) {
        if (static_cast<uint32_t>(completion.sequence_) == sequence) {
            return completion.operation();
        }
    }
    return link_.remote_lane == kServiceLane ? "a one-sided operation" : "a send";
}

}  // namespace ib_rma
