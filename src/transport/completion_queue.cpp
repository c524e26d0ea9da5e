#include "transport/completion_queue.hpp"

namespace ib_rma {

ArmableCq::ArmableCq(const Adapter& adapter, uint32_t entries, ibv_comp_channel* channel,
                     std::atomic<Arming>& arming, bool& has_event)
    : adapter_(adapter),
      arming_(arming),
      has_event_(has_event),
      cq_(adapter.create_cq(entries, channel, this)),
      poll_(cq_->context->ops.poll_cq) {}

void ArmableCq::arm(Arming wanted) {
    const int is_solicited = wanted == Arming::kSolicited ? 1 : 0;
    if (const int error = begin_arming(wanted) ? ibv_req_notify_cq(get(), is_solicited) : 0) {
        refuse("ask for completion events: " + errno_text(error));
    }
}

// Before the adapter is told, or this could undo the reset that its event brings.
bool ArmableCq::begin_arming(Arming wanted) {
    if (arming_.load(std::memory_order_acquire) >= wanted) {
        return false;
    }
    arming_.store(wanted, std::memory_order_release);
    return true;
}

void ArmableCq::take_event() {
    ++events_taken_;
    has_event_ = true;
    arming_.store(Arming::kNone, std::memory_order_release);
    // Last, since another thread that destroys the queue waits for it.
    ibv_ack_cq_events(get(), 1);
}

void ArmableCq::set_aside() {
    for (ibv_wc entry{}; ibv_poll_cq(get(), 1, &entry) > 0;) {
        backlog_.push_back(entry);
        poll_ = poll_backlog;
    }
}

int ArmableCq::poll_backlog(ibv_cq* cq, int most, ibv_wc* room) {
    auto& self = *static_cast<ArmableCq*>(cq->cq_context);
    const int count = static_cast<int>(std::min<size_t>(most, self.backlog_.size()));
    std::copy_n(self.backlog_.begin(), count, room);
    self.backlog_.erase(self.backlog_.begin(), self.backlog_.begin() + count);
    if (self.backlog_.empty()) {
        self.poll_ = cq->context->ops.poll_cq;
    }
    // A caller takes a short batch to mean that the queue is empty.
    const int more = count < most ? ibv_poll_cq(cq, most - count, room + count) : 0;
    return more < 0 ? more : count + more;
}

void ArmableCq::refuse(const std::string& action) const {
    fail("with ", adapter_.describe(), " on ", host_name(), ", cannot ", action,
         ". Look for adapter faults in dmesg.");
}

}  // namespace ib_rma
