// What an endpoint tells its peer about room: in the receive queue, in the ring, and for unexpected
// data. credit.hpp has the pool.
#include "endpoint/engine.hpp"

namespace ib_rma {

void Endpoint::take_credit_marks(uint16_t marks) {
    if (marks == FrameHeader::kTookNoCredit) {
        return;
    }
    was_used_ = true;
    if (marks != 0) {
        ++credit_.owed;
        peer_is_hungry_ = true;
    }
    review_credit();
}

// A quarter of either kind of room rides with the next small frame; half is worth a packet.
void Endpoint::review_credit() {
    Ring* ring = connection_->rings.incoming;
    if (is_local_) {
        ring->reader.reclaim();
        ring->shared->emptied.store(ring->reader.emptied(), std::memory_order_release);
        return;
    }
    const bool owes_half_ring =
        ring != nullptr && ring->reader.reclaimable() >= ring->reader.size() / 2;
    if (owes_half_ring || credit_.owed >= credit_.window / 2 ||
        (peer_is_hungry_ && credit_.owed > 0)) {
        counters().coll_slot_acks += owes_half_ring && !ring->is_polled ? 1 : 0;
        send_credit();
        return;
    }
    credit_due_ = std::max(CreditDue{credit_due_}, CreditDue::kWithNextFrame);
    credit_.alarm = static_cast<int16_t>(credit_.window / 2);
    if (ring != nullptr) {
        ring->alarm = ring->reader.size() / 2;
    }
    connection_->quick_limit = 0;
}

void Endpoint::send_credit() {
    if (has_failed_) {
        return;
    }
    credit_due_ = CreditDue::kNow;
    post_credit();
    if (credit_due_ == CreditDue::kNow) {
        activate().quick_limit = 0;
        enlist();
    }
}

// A hungry peer may be asleep with a backlog.
void Endpoint::post_credit() {
    if (std::byte* place =
            is_local_ ? reserve(sizeof(CreditFrame)) : reserve_packet(sizeof(CreditFrame), false)) {
        const Route way = peer_is_hungry_ ? Route::kReceiveQueue : Route::kAny;
        write_frame(place, collect_credit());
        commit(way);
        ++counters().credit_packets;
    }
}

CreditFrame Endpoint::collect_credit() {
    uint32_t ring_bytes = 0;
    if (Ring* ring = is_local_ ? nullptr : connection_->rings.incoming) {
        ring_bytes = ring->reader.reclaim();
        ring->alarm = ring->reader.size() / 4;
    }
    const uint32_t packets =
        is_local_ ? 0
                  : engine_.resources.credits->collect(credit_, queued_received, peer_is_hungry_,
                                                       state() == PeerState::kConnected);
    credit_due_ = CreditDue::kNo;
    peer_is_hungry_ = false;
    peer_is_throttled_ = must_throttle();
    return {header_for<CreditFrame>(0, ring_bytes), packets, peer_is_throttled_ ? 1U : 0U};
}

void Endpoint::accept(const CreditFrame& frame) {
    Connection& own = *connection_;
    set_throttled(frame.throttles != 0);
    if (frame.packets > INT16_MAX / 2 || credit_.available > INT16_MAX / 2) {
        reject("more credit than there can be");
    }
    // Closing has started the count anew, which the peer did not know yet.
    if (!own.rc.has_closed || own.rc.peer_has_closed) {
        credit_.available = static_cast<int16_t>(credit_.available + frame.packets);
    }
    if (is_idle()) {
        return;
    }
    own.rings.outgoing.add_room(frame.header.word());
    if (frame.packets != 0 && std::exchange(own.is_stalled, false)) {
        enlist();
    }
    update_quick_limit();
}

uint32_t Endpoint::eager_limit() const {
    return std::min<uint32_t>(
        is_local_ ? engine_.config().shm_eager_limit : engine_.config().eager_limit,
        max_frame_ - kFrameOverhead);
}

void Endpoint::set_throttled(bool is_throttled) {
    eager_end_ = is_throttled || has_failed_ ? 0 : eager_limit() + 1;
}

// The other half of the limit is for what peers may send before they hear of this.
bool Endpoint::must_throttle() const {
    const size_t limit = engine_.config().unexpected_limit;
    return limit == 0 || (unexpected_ != 0 && engine_.resources.unexpected_bytes > limit / 2);
}

void Endpoint::keep_unexpected(size_t bytes) {
    ++unexpected_;
    engine_.resources.unexpected_bytes += bytes;
    // Others hear of it with their credit.
    if (is_local_ && !peer_is_throttled_ && must_throttle()) [[unlikely]] {
        send_credit();
    }
}

void Endpoint::drop_unexpected(size_t bytes) {
    --unexpected_;
    engine_.resources.unexpected_bytes -= bytes;
    review_throttle();
}

void Endpoint::review_throttle() {
    if (peer_is_throttled_ && !must_throttle()) [[unlikely]] {
        send_credit();
    }
}

}  // namespace ib_rma
