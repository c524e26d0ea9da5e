#pragma once

#include <span>

#include "base/counters.hpp"
#include "endpoint/connection.hpp"
#include "endpoint/credit.hpp"
#include "endpoint/frame.hpp"
#include "endpoint/handover.hpp"
#include "endpoint/lost_peers.hpp"
#include "endpoint/ring.hpp"
#include "endpoint/send_buffers.hpp"
#include "endpoint/send_queue.hpp"

namespace ib_rma {

class Engine;
struct Ring;

// What an engine's endpoints read or count on their fastest paths.
struct EngineHotFields {
    EngineHotFields(Engine& engine, HandoverQueue* handovers) : handover(engine, handovers) {}

    uint64_t polls = 0;
    uint64_t reviews = 0;
    Counters counters;
    Handover handover;
};

// An endpoint's two eager rings, which RingSet grants and revokes.
struct EndpointRings {
    RingWriter outgoing;
    uint32_t rkey = 0;
    uint16_t candidacy = 0;          // small packets, towards a polled ring
    uint16_t collective_frames = 0;  // towards an unpolled one
    Ring* incoming = nullptr;
    Clock::time_point candidate_since;
};

// What Keepalive last saw of an endpoint.
struct KeepaliveState {
    uint64_t review = 0;
    uint64_t activity = UINT64_MAX;
    uint64_t completed = 0;
    uint32_t stalls = 0;
    uint32_t last_probe = 0;
};

// An ordered stream of frames and RDMA between an engine and one of a peer's. It holds the order,
// the credit and the backlog, and borrows a queue pair while it is connected. What cannot be posted
// waits in the backlog. Only its engine's thread may touch it.
//
// submit(), send_frame(), is_clear(), close(), watch() and flush() make their own EngineGuard.
// Anything else that sends, or spends or returns credit, needs one.
class Endpoint {
public:
    Endpoint(Engine& engine, Connection& connection);
    Endpoint(const Endpoint&) = delete;
    Endpoint& operator=(const Endpoint&) = delete;
    ~Endpoint() = default;

    Engine& engine() const { return engine_; }
    Counters& counters() const { return state_.counters; }
    Handover& handover() const { return state_.handover; }
    const Connection& connection() const { return connection_; }
    std::string describe() const;
    // Throws the error for a frame that no correct peer sends.
    [[noreturn]] void reject(const char* what) const;

    // ---- Sending in order. Anything but an Operation's advance() must first see is_clear().

    // Whether it is connected. If it is closed, this starts to connect it again.
    bool is_ready() { return is_ready_ || become_ready(); }
    bool is_clear() const { return handover().is_lent() ? is_clear_when_lent() : backlog_.empty(); }
    void submit(Operation& operation);
    // Posts now what the next poll would.
    void post_backlog() {
        const EngineGuard guard(handover());
        resume();
    }
    // From the first until the second, the service thread looks for a Completion's follow_up() as
    // it would after a backlog. Both need an EngineGuard.
    void expect_follow_up();
    void end_follow_ups() {
        --follow_ups_;
        --handover().backlogs;
    }
    // Sends a whole frame now, or queues a copy.
    template <class Frame>
    void send_frame(const Frame& frame, std::span<const std::byte> payload = {}) {
        send_copy({reinterpret_cast<const std::byte*>(&frame), sizeof(frame)}, payload);
    }

    // Only a collective's frame may go into an unpolled ring.
    enum class Route : uint8_t { kAny, kCollective, kReceiveQueue };
    // Where to write a frame, or null if it cannot leave now. Nothing may come before commit().
    std::byte* reserve(size_t length);
    // Posts it. True if it went inline.
    bool commit(Route way = Route::kAny);
    // Whether a frame would miss the peer's ring for want of room.
    bool is_ring_full(size_t length) const {
        return rings.outgoing.is_full(round_up(length, kFrameAlignment));
    }
    uint32_t max_frame() const { return max_frame_; }  // 0 until it has first been ready

    // The shortest path: a frame in the caller's memory goes inline, with nothing else to do.
    // It needs no EngineGuard.
    bool can_send_quickly(size_t length) const {
        return !handover().is_lent() && length <= quick_limit_;
    }
    void send_quickly(std::byte* frame, size_t length, Route way = Route::kAny) {
        const std::span packet(frame, round_up(length, kFrameAlignment));
        count_posted(1, takes_ring(packet, way)
                            ? sends_.post_inline(Opcode::kWrite, packet, claim_ring(packet, way))
                            : (count_queued(way), sends_.post_inline(Opcode::kSend, packet, {})));
        if (sends_.posted() == quick_until_) [[unlikely]] {
            quick_limit_ = 0;
        }
    }

    // ---- RDMA

    // How many work requests may be posted now.
    uint32_t room() { return is_ready() ? sends_.room() : 0; }
    // Posts 1 to room() requests, and at most kMaxChain, with one doorbell. Each is what a call of
    // next() returns. `completion` may be null.
    template <class Next>
    void post(uint32_t count, Completion* completion, Next next) {
        IB_RMA_ASSERT(is_ready_);
        count_posted(count, sends_.post(count, completion, next));
        update_quick_limit();
    }
    void post(const WorkRequest& request, Completion* completion) {
        post(1, completion, [&] { return request; });
    }
    // A read, or a write that goes inline, where can_send_quickly() allows. It needs no
    // EngineGuard.
    void post_quickly(Opcode opcode, Sge local, RemoteAddress remote, Completion& completion) {
        count_posted(1, sends_.post_signalled(opcode, local, remote, completion));
        quick_until_ = sends_.unsignalled_until();
        if (sends_.posted() >= quick_until_) [[unlikely]] {
            quick_limit_ = 0;
        }
    }
    uint32_t max_inline() const { return max_inline_; }
    SendBuffer* take_buffer();

    // ---- Credit

    uint32_t eager_limit() const { return eager_limit_; }
    bool has_credit(size_t bytes) const { return bytes <= credit_.available; }
    void spend_credit(size_t bytes) {
        IB_RMA_ASSERT(has_credit(bytes));
        credit_.available -= bytes;
    }
    // The receiver no longer keeps what the sender paid this for.
    void return_credit(size_t bytes) {
        if (credit_.owe(bytes)) [[unlikely]] {
            review_credit();
        }
    }
    // The sender has run dry: give it more, if the engine has any to spare.
    void widen_credit();

    // ---- Closing and failure

    // Gives up the queue pair at both ends, behind what has been submitted. That takes polls at
    // both. What either end submits later waits, and opens another. Not for a further rail,
    // which receives no frames.
    void close();
    // True once the peer's adapter has all that was sent, or never will. Call it between polls.
    bool flush();
    // Whether the peer may take silence from this end for a death.
    bool was_used() const;
    // Probes the peer, at most once a review, if all has been silent since the last call that did.
    void watch();
    // The same, for each round of a wait that cannot end in an error.
    void await() {
        if (watched.review != state_.reviews) [[unlikely]] {
            has_failed() ? throw_failure() : watch();
        }
    }
    // Afterwards frames are dropped, and operations get fail().
    bool has_failed() const { return failure_ != nullptr; }
    const std::string& reason() const { return failure_->reason; }
    [[noreturn]] void throw_failure() const;

    bool is_watched_by_peer = false;  // even if it carries nothing
    bool peer_is_finalizing = false;  // it will post no more receives, but waits for its own sends

    // ---- For the engine, its rings and its keepalive

    SendQueue& sends() { return sends_; }
    // Posts what it can of the backlog. True if anything left.
    bool resume();
    void push_backlog(Operation& operation);
    // Ends a closing if it can. False once the endpoint needs no more calls of this or resume().
    bool stays_waiting();
    void retire(uint32_t sequence);
    void review_credit();
    void accept(const CreditFrame& frame);
    void accept(const CloseFrame& frame);
    // Whether all has arrived both ways, so that the peer may have destroyed its queue pair.
    bool is_closed_at_both_ends() const { return close_ == Close::kSent && peer_has_closed_; }
    // Posts an empty write, unless a completion is to come anyway.
    void probe();
    uint64_t activity() const;
    // Stops the queue pair. Its last completion will show that no adapter uses it any more.
    void sever();
    void fail(const LostPeer& cause);
    void abandon() noexcept;

    uint16_t queued_received = 0;  // packets that came through the receive queue
    EndpointRings rings;
    KeepaliveState watched;

private:
    class FrameCopy;
    class CloseOperation;
    enum class Close : uint8_t { kNone, kQueued, kSent };

    bool takes_ring(std::span<const std::byte> packet, Route way) const {
        return way != Route::kReceiveQueue &&
               rings.outgoing.accepts(packet.data(), packet.size(), way == Route::kCollective);
    }
    RemoteAddress claim_ring(std::span<std::byte> packet, Route way) {
        std::memcpy(&packet[offsetof(FrameHeader, order)], &queued_sent_, sizeof(uint16_t));
        ++(way == Route::kCollective ? counters().coll_slot_writes : counters().ring_sent);
        return {rings.outgoing.claim(packet.size()), rings.rkey};
    }
    void count_queued(Route way) {
        counters().coll_slot_bypassed += way == Route::kCollective ? 1 : 0;
        ++queued_sent_;
        rings.outgoing.settle();
    }
    void count_posted(uint32_t count, int error) {
        if (error != 0) [[unlikely]] {
            refuse(error);
        }
        ++counters().doorbells;
        counters().work_requests += count - 1;  // Fabric::counters() adds the doorbells
    }
    // The request that must be signalled, like anything else out of the ordinary, goes the long
    // way.
    void update_quick_limit() {
        quick_until_ = sends_.unsignalled_until();
        const bool is_plain =
            is_ready_ && sends_.posted() < quick_until_ && !credit_due_ && backlog_.empty();
        quick_limit_ = is_plain ? max_inline_ : 0;
    }
    [[noreturn]] void refuse(int error) const;

    bool become_ready();
    bool is_clear_when_lent() const;
    void send_copy(std::span<const std::byte> frame, std::span<const std::byte> payload);
    CreditFrame collect_credit();
    void enlist();
    Operation& pop_backlog();
    bool post_close();
    void stop_posting();

    EngineHotFields& state_;
    Engine& engine_;
    Connection& connection_;
    SendQueue sends_;
    bool is_ready_ = false;
    uint32_t max_frame_ = 0;
    uint32_t max_inline_ = 0;
    uint32_t buffers_ = 0;
    uint16_t queued_sent_ = 0;
    size_t quick_limit_ = 0;
    uint64_t quick_until_ = 0;

    EagerCredit credit_;
    uint32_t eager_limit_ = 0;
    bool credit_due_ = false;  // the next small frame takes a credit frame along

    Fifo<Operation> backlog_;
    uint32_t follow_ups_ = 0;
    bool is_waiting_ = false;  // in the engine's list

    Close close_ = Close::kNone;
    bool peer_has_closed_ = false;
    bool is_severed_ = false;
    const LostPeer* failure_ = nullptr;
};

}  // namespace ib_rma
