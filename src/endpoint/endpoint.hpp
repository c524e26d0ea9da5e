#pragma once

#include <boost/intrusive/unordered_set_hook.hpp>
#include <span>
#include <string>

#include "endpoint/connection.hpp"
#include "endpoint/credit.hpp"
#include "endpoint/frame.hpp"
#include "endpoint/handshake.hpp"
#include "endpoint/send_buffers.hpp"

namespace ib_rma {

class Engine;

using EndpointHook = boost::intrusive::unordered_set_base_hook<
    boost::intrusive::link_mode<boost::intrusive::normal_link>>;

// An ordered stream of frames and RDMA between an engine and one of a peer's. It is small and
// permanent, and holds the order and the credit. While it is busy it borrows a Connection, and
// through that an RC queue pair or a DC initiator. A local one, to a rank of this node, keeps its
// Connection and has no RDMA. What cannot be posted waits in the backlog. Only the thread that has
// its engine may touch it.
class Endpoint : public EndpointHook {
public:
    using Counter = uint64_t Counters::*;

    // That of a VCI which a process's address does not cover.
    static constexpr uint32_t kUnknownDcTarget = UINT32_MAX;

    // The address has the DC target of the peer's engine.
    Endpoint(Engine& engine, const ProcessAddress& peer, int rank, uint8_t remote_vci);
    Endpoint(const Endpoint&) = delete;
    Endpoint& operator=(const Endpoint&) = delete;
    ~Endpoint() = default;

    Engine& engine() const { return engine_; }
    Counters& counters() const { return connection_->counters; }
    const ProcessAddress& peer() const { return peer_; }
    int rank() const { return rank_; }  // for messages
    bool is_local() const { return is_local_; }
    uint8_t remote_vci() const { return remote_vci_; }
    PeerState state() const { return has_failed_ ? PeerState::kFailed : connection_->state; }
    const Ring* incoming_ring() const { return connection_->rings.incoming; }
    std::string describe() const;
    // Throws the error for a frame that no correct peer sends.
    [[noreturn]] void reject(const char* what) const;

    // ---- Sending in order. Anything but an Operation's advance() must first see is_clear().

    // Whether it has a queue to post to. If not, this starts to get one.
    bool is_ready() { return connection_->is_ready || become_ready(); }
    bool is_clear() const { return !connection_->has_backlog; }
    void submit(Operation& operation) { submit_to(&Connection::in_order, operation); }
    // Leaves it to the next poll, or to the service thread if none comes.
    void defer(Operation& operation);
    // Posts what it can of the backlog. True if anything left.
    bool resume();

    // Only a collective's frame may go into an unpolled ring. One in the receive queue wakes a
    // service thread that has work under way, and a solicited one also one that only expects some.
    enum class Route : uint8_t { kAny, kCollective, kReceiveQueue, kSolicited };
    // Sends a whole frame now, or queues a copy.
    template <class Frame>
    void send_frame(const Frame& frame, std::span<const std::byte> payload = {},
                    Route way = Route::kAny) {
        send_copy(&Connection::in_order, std::as_bytes(std::span(&frame, 1)), payload, way);
    }
    // Where to write a frame, or null if it cannot leave now. Nothing may come before commit().
    std::byte* reserve(size_t length, Route way = Route::kAny) {
        return reserve_frame(length, 0, way);
    }
    // Posts it. True if it went inline.
    bool commit(Route way = Route::kAny) {
        return is_local_ ? (commit_local(way), true) : commit_packet(way);
    }
    // Whether a frame would miss the peer's ring for want of room.
    bool is_ring_full(size_t length) const {
        const size_t padded = round_up(length, kFrameAlignment);
        return connection_->rings.outgoing.is_full(padded) &&
               (!is_local_ || is_local_ring_full(padded));
    }
    uint32_t max_frame() const { return max_frame_; }

    // The shortest path: a frame in the caller's memory goes inline, with nothing else to do.
    bool can_send_quickly(size_t length) const { return length <= connection_->quick_limit; }
    void send_quickly(std::byte* frame, size_t length, Route way = Route::kAny) {
        Connection& own = *connection_;
        const std::span packet(frame, round_up(length, kFrameAlignment));
        if (takes_ring(own, packet, way)) {
            count_posted(
                own, 1,
                own.sends.post_inline(Opcode::kWrite, packet, claim_ring(own, packet, way)));
        } else {
            count_queued(own, way);
            if (--credit_.available == 1) [[unlikely]] {
                own.quick_limit = 0;
            }
            count_posted(own, 1, own.sends.post_inline(Opcode::kSend, packet, {}));
        }
        if (own.sends.posted() == own.quick_until) [[unlikely]] {
            own.quick_limit = 0;
        }
    }

    // ---- Out of order, so that a receiver never waits behind its own messages

    template <class Frame>
    void send_answer(const Frame& frame, Route way = Route::kAny) {
        send_copy(&Connection::answers, std::as_bytes(std::span(&frame, 1)), {}, way);
    }
    // It may post only RDMA.
    void submit_read(Operation& operation) { submit_to(&Connection::reads, operation); }

    // ---- RDMA

    // How many work requests may be posted now.
    uint32_t room() { return is_ready() ? connection_->sends.room() : 0; }
    // Posts 1 to room() requests, and at most kMaxChain, with one doorbell. Each is what a call of
    // next() returns. `completion` may be null.
    template <class Next>
    void post(uint32_t count, Completion* completion, Next next) {
        Connection& own = *connection_;
        IB_RMA_ASSERT(own.is_ready);
        count_posted(own, count, own.sends.post(count, completion, next));
        own.initiator ? count_dc(count) : update_quick_limit();
    }
    void post(const WorkRequest& request, Completion* completion) {
        post(1, completion, [&] { return request; });
    }
    // A read, or a write that goes inline, where can_send_quickly() allows.
    void post_quickly(Opcode opcode, Sge local, RemoteAddress remote, Completion& completion) {
        Connection& own = *connection_;
        count_posted(own, 1, own.sends.post_signalled(opcode, local, remote, completion));
        own.quick_until = own.sends.unsignalled_until();
        if (own.sends.posted() >= own.quick_until) [[unlikely]] {
            own.quick_limit = 0;
        }
    }
    uint32_t max_inline() const { return connection_->max_inline; }

    // ---- Unexpected data. A receiver that keeps too much throttles those who have sent it.

    uint32_t eager_limit() const;
    bool takes_eagerly(size_t size) const { return size < eager_end_; }
    void keep_unexpected(size_t bytes);
    void drop_unexpected(size_t bytes);
    // Tells a throttled peer if it need be no longer.
    void review_throttle();

    // ---- Waiting, closing and failure

    // Between these two, a peer that does not poll is nudged.
    void expect_answer();
    void end_answer() {
        IB_RMA_ASSERT(has_failed_ || connection_->answers_awaited != 0);
        if (!has_failed_ && --connection_->answers_awaited == 0 && !connection_->rc.qp &&
            !is_local_) {
            enlist();
        }
    }
    // Gives up the RC queue pair at both ends. The backlog then goes on by DC, or opens another.
    void close();
    // True once the peer's adapter has all that was sent, or never will. Call it between polls.
    bool flush(Counter counter = &Counters::probes);
    // Whether the peer may take silence from this end for a death.
    bool was_used() const { return is_watched_by_peer || was_used_ || has_traffic(); }
    // Probes the peer, at most once a review, if all has been silent since the last call that did.
    void watch();
    // The same, for each round of a wait that cannot end in an error.
    void await() { has_failed_ ? throw_failure() : watch(); }
    // Afterwards frames are dropped, and operations get fail().
    bool has_failed() const { return has_failed_; }
    const std::string& reason() const;
    [[noreturn]] void throw_failure() const;

    // ---- For the engine and its parts

    // It may be the shared one of idle endpoints, unless activate() has come since the last poll.
    Connection& connection() const { return *connection_; }
    Connection& activate();
    bool is_idle() const;
    // Has the next poll resume it, and give back what it no longer needs.
    void enlist();
    // False once the endpoint needs no more calls of this or resume().
    bool stays_enlisted();
    bool reaches_by_dc() const { return peer_.dc_target != 0; }
    void learn_dc_target(uint32_t target);
    void set_initiator(std::unique_ptr<QueuePair> initiator);
    void on_connected();
    void open_local_ring(uint64_t address);
    void nudge_local() const;
    // So that it is not promoted again soon.
    void on_declined() { dc_requests_ = kDeclined; }
    void retire(uint32_t sequence);
    // Follows the completions that retire() has made due.
    void after_completions() {
        if (connection_->initiator) [[unlikely]] {
            release_idle_initiator();
        }
    }
    // A packet has come through the receive queue.
    void count_received(const FrameHeader& header) {
        ++queued_received;
        if (header.order != 0 || ++credit_.owed >= credit_.alarm) [[unlikely]] {
            take_credit_marks(header.order);
        }
    }
    void review_credit();
    void accept(const CreditFrame& frame);
    void accept(const CloseFrame& frame);
    // Whether all has arrived both ways, so that the peer may have destroyed its queue pair.
    bool is_closed_at_both_ends() const {
        return connection_->rc.has_closed && connection_->rc.peer_has_closed;
    }
    // Whether it waits for a poll at the peer.
    bool awaits_peer() const;
    // Posts an empty write, unless a completion is to come anyway.
    void probe(Counter counter = &Counters::probes);
    // These change with what arrives, and the second also with what an RC queue pair sends.
    uint64_t arrivals() const;
    uint64_t activity() const;
    // Stops its send queue. The last completion will show that no adapter uses it any more.
    void sever();
    void fail(bool has_left);
    // Once it has failed, and its queue pairs are gone.
    void release_failed();
    void abandon() noexcept;

private:
    class FrameCopy;
    using Queue = Fifo<Operation> Connection::*;
    enum class CreditDue : uint8_t { kNo, kWithNextFrame, kNow };
    static constexpr uint8_t kDeclined = UINT8_MAX;

    static bool takes_ring(const Connection& own, std::span<const std::byte> packet, Route way) {
        return way <= Route::kCollective &&
               own.rings.outgoing.accepts(packet.data(), packet.size(), way == Route::kCollective);
    }
    RemoteAddress claim_ring(Connection& own, std::span<std::byte> packet, Route way) const {
        std::memcpy(&packet[offsetof(FrameHeader, order)], &queued_sent_, sizeof(uint16_t));
        ++(way == Route::kCollective ? own.counters.coll_slot_writes : own.counters.ring_sent);
        return {own.rings.outgoing.claim(packet.size()), own.rings.rkey};
    }
    void count_queued(Connection& own, Route way) {
        own.counters.coll_slot_bypassed += way == Route::kCollective ? 1 : 0;
        ++queued_sent_;
        own.rings.outgoing.settle();
    }
    void count_posted(Connection& own, uint32_t count, int error) const {
        if (error != 0) [[unlikely]] {
            refuse(error);
        }
        ++own.counters.doorbells;
        own.counters.work_requests += count - 1;  // Fabric::counters() adds the doorbells
    }
    // A request that must be signalled or takes the last credit, like anything else out of the
    // ordinary, goes the long way. With no quota, as on DC, all do.
    void update_quick_limit() {
        Connection& own = *connection_;
        own.quick_until = own.sends.unsignalled_until();
        const bool is_plain = own.is_ready && own.sends.posted() < own.quick_until &&
                              credit_due_ == CreditDue::kNo && !own.has_backlog &&
                              credit_.available > 1;
        own.quick_limit = is_plain ? own.max_quick : 0;
    }
    [[noreturn]] void refuse(int error) const;

    // endpoint.cpp
    std::byte* reserve_above(int least_credit, size_t length);
    std::byte* reserve_frame(size_t length, int least_credit, Route way) {
        return is_local_ ? reserve_local(length, way) : reserve_above(least_credit, length);
    }
    bool commit_packet(Route way);
    std::byte* reserve_packet(size_t length, bool may_take_credit);
    size_t add_dc_trailer(std::byte* end);
    void send_copy(Queue queue, std::span<const std::byte> frame,
                   std::span<const std::byte> payload, Route way);
    void submit_to(Queue queue, Operation& operation);
    void push_backlog(Queue queue, Operation& operation);
    void resume_queue(Fifo<Operation>& queue);
    void note_backlog();
    void drop_ring_frames();

    // endpoint_credit.cpp
    void take_credit_marks(uint16_t marks);
    bool must_throttle() const;
    void set_throttled(bool is_throttled);
    void send_credit();
    void post_credit();
    CreditFrame collect_credit();

    // endpoint_local.cpp
    void become_local(int index);
    bool is_local_ring_full(size_t padded_length) const;
    std::byte* reserve_local(size_t length, Route way);
    void commit_local(Route way);
    void raise_local_event(Arming least) const;
    void probe_local();

    // endpoint_state.cpp
    bool become_ready();
    void attach(QueuePair& qp);
    void stop_posting();
    void count_dc(uint32_t count);
    void release_idle_initiator();
    void post_close();
    void end_closing();
    bool has_traffic() const;
    void deactivate();

    Connection* connection_;
    Engine& engine_;
    ProcessAddress peer_;
    int rank_;
    uint32_t unexpected_ = 0;  // messages of the peer's that are kept
    Credit credit_;
    uint16_t eager_end_ = 0;
    uint16_t max_frame_;
    uint16_t queued_sent_ = 0;

public:
    uint16_t queued_received = 0;  // packets that came through the receive queue

private:
    uint16_t watched_activity_ = UINT16_MAX;
    uint8_t watched_review_;
    uint8_t dc_requests_ = 0;  // towards an RC queue pair,
    uint8_t dc_second_ = 0;    // within this second
    uint8_t remote_vci_;
    CreditDue credit_due_ : 2 = CreditDue::kNo;
    bool peer_is_hungry_ : 1 = false;
    bool peer_is_throttled_ : 1;
    bool has_sent_address_ : 1 = false;
    bool was_used_ : 1 = false;
    bool has_failed_ : 1 = false;
    bool is_local_ : 1 = false;

public:
    bool is_watched_by_peer : 1 = false;  // even if it carries nothing
    bool peer_is_finalizing : 1 = false;  // it will post no more receives, but awaits its own sends
    bool peer_has_taken_all : 1 = false;  // that it will ever take of this end's messages
    bool has_answered : 1 = false;        // a handshake
    bool has_request_queued : 1 = false;  // the peer's, for a queue pair
    bool has_nudge_queued : 1 = false;    // that is due soon
};
static_assert(sizeof(Endpoint) <= 104, "docs/scale.md gives what an idle peer costs");

}  // namespace ib_rma
