// How an endpoint comes by a queue to post to, and gives it up.
//
// It changes from one queue to another only when all its requests have completed, so the peer's
// adapter has taken them in order.
//
// To close an RC queue pair, each end lets its requests complete and then sends a close frame,
// which is the only packet that can still be under way. An end that has both sent and received one
// has lost nothing, and the receive completion shows that the peer's writes are in memory. It may
// now be the only end left, so its own frame may fail, which is no fault.
#include "endpoint/engine.hpp"

namespace ib_rma {
namespace {

// So many requests by DC within a second earn an RC queue pair.
constexpr uint32_t kPromotionRequests = 32;
constexpr uint8_t kSecondsAfterDecline = 16;
// An endpoint passes its initiator on after so many requests, if another waits for one.
constexpr uint64_t kRequestsPerTurn = 32;

}  // namespace

bool Endpoint::is_idle() const {
    return connection_ == &engine_.resources.idle;
}

Connection& Endpoint::activate() {
    if (is_idle()) {
        connection_ = engine_.resources.take_connection();
        enlist();
    }
    return *connection_;
}

void Endpoint::deactivate() {
    was_used_ = was_used();
    engine_.resources.give_back(std::exchange(connection_, &engine_.resources.idle));
}

void Endpoint::enlist() {
    if (!is_idle() && !std::exchange(connection_->is_enlisted, true)) {
        engine_.resources.enlisted.push_back(this);
    }
}

void Endpoint::learn_dc_target(uint32_t target) {
    peer_.dc_target =
        engine_.has_dc() && dc_reaches(engine_.adapter().address(), peer_.port) ? target : 0;
}

bool Endpoint::become_ready() {
    if (has_failed_) {
        return false;
    }
    Connection& own = activate();
    if (own.initiator) {
        release_idle_initiator();
    }
    if (own.initiator || own.is_severed || own.state == PeerState::kClosing) {
        return false;
    }
    if (own.state == PeerState::kConnected) {
        attach(*own.rc.qp);
    } else if (own.state != PeerState::kUnknown && !own.rc.is_optional) {
        return false;
    } else if (reaches_by_dc() && peer_.dc_target != kUnknownDcTarget) {
        engine_.initiators().lend(*this);
    } else {
        engine_.connections().open(*this);
    }
    return own.is_ready;
}

void Endpoint::attach(QueuePair& qp) {
    Connection& own = *connection_;
    if (own.sends.queue_pair() != &qp) {
        own.sends.attach(&qp, own.initiator == nullptr);
    }
    own.max_inline = qp.max_inline() & ~(kFrameAlignment - 1);
    own.max_quick = engine_.resources.tally ? 0 : own.max_inline;
    own.is_ready = true;
}

void Endpoint::set_initiator(std::unique_ptr<QueuePair> initiator) {
    Connection& own = *connection_;
    own.initiator = std::move(initiator);
    own.turn_ends_at = own.sends.posted() + kRequestsPerTurn;
    attach(*own.initiator);
    enlist();
}

void Endpoint::release_idle_initiator() {
    Connection& own = *connection_;
    if (own.sends.is_empty() && !own.is_severed && !has_failed_) {
        stop_posting();
        own.sends.detach();
        engine_.initiators().give_back(std::move(own.initiator));
        enlist();
    }
}

void Endpoint::stop_posting() {
    connection_->is_ready = false;
    connection_->quick_limit = 0;
}

void Endpoint::count_dc(uint32_t count) {
    Connection& own = *connection_;
    own.counters.dc_requests += count;
    if (own.sends.posted() >= own.turn_ends_at && engine_.initiators().is_contended()) {
        stop_posting();
    }
    const uint8_t second = engine_.keepalive().second();
    const auto seconds = static_cast<uint8_t>(second - dc_second_);
    if (seconds >= (dc_requests_ == kDeclined ? kSecondsAfterDecline : 1)) {
        dc_second_ = second;
        dc_requests_ = 0;
    }
    if (dc_requests_ != kDeclined && (dc_requests_ += count) >= kPromotionRequests) {
        dc_requests_ = 0;
        own.wants_promotion = true;
        enlist();
    }
}

void Endpoint::on_connected() {
    connection_->state = PeerState::kConnected;
    connection_->rings.candidate_since = engine_.clock().now();
    stop_posting();
    enlist();
}

void Endpoint::close() {
    if (state() == PeerState::kConnected && !is_local_) {
        connection_->state = PeerState::kClosing;
        connection_->rc.active_at = engine_.clock().now();
        engine_.handover().begin_work();
        stop_posting();
        enlist();
    }
}

void Endpoint::post_close() {
    Connection& own = *connection_;
    if (!own.sends.is_empty()) {
        probe();
        return;
    }
    if (own.initiator) {
        release_idle_initiator();
    }
    attach(*own.rc.qp);
    if (std::byte* place = reserve_packet(sizeof(CloseFrame), false)) {
        peer_is_throttled_ = must_throttle();
        write_frame(place, CloseFrame{header_for<CloseFrame>(0, peer_is_throttled_ ? 1 : 0)});
        own.sends.signal_next();
        commit(Route::kReceiveQueue);
        own.rc.has_closed = true;
        own.is_stalled = false;
        credit_.available = kFirstWindow;
        engine_.nudges().expect(*this);
    }
    stop_posting();
}

void Endpoint::accept(const CloseFrame& frame) {
    Connection& own = *connection_;
    if ((own.state != PeerState::kConnected && own.state != PeerState::kClosing) || is_local_ ||
        own.rc.peer_has_closed) {
        reject("a request to close what is not open");
    }
    // So every queue pair carries something, however soon the peer needs it for another.
    resume();
    own.rc.peer_has_closed = true;
    set_throttled(frame.header.word() != 0);
    engine_.resources.credits->reset(credit_);
    peer_is_hungry_ = false;
    credit_due_ = CreditDue::kNo;
    close();
    review_throttle();
    enlist();
}

void Endpoint::end_closing() {
    Connection& own = *connection_;
    own.is_severed = false;
    own.sends.detach();
    own.rings.outgoing.close();
    if (own.rings.incoming != nullptr) {
        engine_.rings().take_back(*this);
    }
    drop_ring_frames();
    if (credit_.owed == 0 && !peer_is_throttled_) {
        credit_due_ = CreditDue::kNo;  // it was for the ring
    }
    engine_.handover().end_work();
    ++counters().connections_closed;
    engine_.connections().destroy_queue_pair(*this);
    resume();
}

bool Endpoint::stays_enlisted() {
    Connection& own = *connection_;
    if (has_failed_) {
        return own.is_enlisted = false;
    }
    if (is_local_) {
        return own.is_enlisted = own.has_backlog || credit_due_ == CreditDue::kNow;
    }
    if (own.state == PeerState::kClosing) [[unlikely]] {
        if (!own.rc.has_closed) {
            own.is_severed ? probe() : post_close();
        } else if (own.rc.peer_has_closed && own.sends.is_empty()) {
            end_closing();
        } else if (own.rc.peer_has_closed && own.sends.completed() + 1 == own.sends.posted() &&
                   own.last_probe == static_cast<uint32_t>(own.sends.posted())) {
            sever();  // a probe behind the close frame would go to a queue pair that is gone
        }
    }
    if (std::exchange(own.wants_promotion, false) && own.state == PeerState::kUnknown) {
        engine_.connections().promote(*this);
    }
    // One that waits for credit, a handshake or an initiator is enlisted again when that comes.
    const bool can_go_on = credit_due_ == CreditDue::kNow || !own.reads.empty() ||
                           (!own.answers.empty() && credit_.available > -kOverdraft) ||
                           (!own.in_order.empty() && !own.is_stalled);
    if (own.state == PeerState::kClosing || (can_go_on && (own.is_ready || own.initiator))) {
        return true;
    }
    if (own.initiator) {
        release_idle_initiator();
    }
    own.is_enlisted = false;
    if (own.state == PeerState::kUnknown && !own.initiator && !own.has_backlog &&
        !own.awaits_initiator && !own.is_stalled && own.answers_awaited == 0) {
        deactivate();
    }
    return false;
}

void Endpoint::expect_answer() {
    if (!has_failed_) {
        ++activate().answers_awaited;
        engine_.nudges().expect(*this);
    }
}

bool Endpoint::awaits_peer() const {
    const Connection& own = *connection_;
    return !has_failed_ && (own.answers_awaited != 0 || own.is_stalled || own.rc.has_closed ||
                            (own.initiator && !own.sends.is_empty()));
}

// The peer's adapter answers an empty write by itself, whatever its process is doing.
void Endpoint::probe(Counter counter) {
    if (is_local_) {
        probe_local();
        return;
    }
    const bool can_post =
        !has_failed_ && (connection_->sends.queue_pair() != nullptr || is_ready());
    Connection& own = *connection_;
    if (!has_failed_) {
        own.wants_probe = own.awaits_initiator;
    }
    if (!can_post || own.sends.awaits_completion() || own.sends.room() == 0) {
        return;
    }
    own.sends.signal_next();
    if (const int error = own.sends.post(1, nullptr, [] { return WorkRequest{}; })) {
        refuse(error);
    }
    own.last_probe = static_cast<uint32_t>(own.sends.posted());
    ++(counters().*counter);
    update_quick_limit();
}

uint64_t Endpoint::arrivals() const {
    const Ring* ring = incoming_ring();
    return queued_received + (ring != nullptr ? ring->reader.position() / kFrameAlignment : 0);
}

// Anything posted is as good as a probe.
uint64_t Endpoint::activity() const {
    return arrivals() + queued_sent_ + (connection_->rc.qp ? connection_->sends.posted() : 0);
}

bool Endpoint::has_traffic() const {
    return connection_->sends.posted() != 0 || connection_->has_backlog || arrivals() != 0;
}

void Endpoint::watch() {
    const uint8_t review = engine_.keepalive().reviews();
    if (watched_review_ == review || has_failed_) [[likely]] {
        return;
    }
    // A probe of one whose queue pair has been closed costs another.
    if (is_local_ || (static_cast<uint16_t>(activity()) == watched_activity_ &&
                      (!is_idle() || reaches_by_dc() || engine_.keepalive().may_make_contact()))) {
        probe();
    }
    watched_review_ = review;
    watched_activity_ = static_cast<uint16_t>(activity());
}

bool Endpoint::flush(Counter counter) {
    if (!is_clear() || connection_->sends.is_empty()) {
        return is_clear();
    }
    probe(counter);
    return has_failed_;
}

void Endpoint::sever() {
    Connection& own = *connection_;
    if (!std::exchange(own.is_severed, true)) {
        stop_posting();
        own.sends.queue_pair()->disconnect();
    }
    probe();
}

void Endpoint::fail(bool has_left) {
    IB_RMA_ASSERT(!has_failed_);
    has_failed_ = true;
    eager_end_ = 0;
    credit_due_ = CreditDue::kNo;
    if (!is_local_) {
        engine_.resources.credits->reset(credit_);
    }
    if (is_idle()) {
        return;
    }
    Connection& own = *connection_;
    // One that is not stopped would go on answering the peer's probes.
    if (own.rc.remote.qpn != 0 && !has_left) {
        own.rc.qp->disconnect();
    }
    if (own.initiator && !own.sends.is_empty()) {
        own.initiator->disconnect();
    }
    if (own.state == PeerState::kClosing) {
        engine_.handover().end_work();
    }
    own.state = PeerState::kFailed;
    stop_posting();
    while (!own.sends.waiters().empty()) {
        take_front(own.sends.waiters()).fail(*this);
    }
    for (Fifo<Operation>* queue : {&own.reads, &own.answers, &own.in_order}) {
        while (!queue->empty()) {
            take_front(*queue).fail(*this);
        }
    }
    note_backlog();
}

void Endpoint::release_failed() {
    connection_->sends.forget_outstanding();
    std::erase(engine_.resources.enlisted, this);
    deactivate();
}

const std::string& Endpoint::reason() const {
    return engine_.keepalive().reason_of(peer_.key);
}

void Endpoint::throw_failure() const {
    throw Error(reason());
}

void Endpoint::abandon() noexcept {
    if (is_idle()) {
        return;
    }
    Connection& own = *connection_;
    // No adapter may touch what the layers above are about to free.
    own.rc.qp.reset();
    own.initiator.reset();
    for (Fifo<Operation>* queue : {&own.reads, &own.answers, &own.in_order}) {
        queue->clear_and_dispose(std::mem_fn(&Operation::abandon));
    }
    own.sends.waiters().clear_and_dispose(std::mem_fn(&Completion::abandon));
    has_failed_ = true;
    deactivate();
}

}  // namespace ib_rma
