#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "base/assert.hpp"
#include "base/counters.hpp"
#include "endpoint/connection.hpp"
#include "endpoint/frame.hpp"
#include "endpoint/handover.hpp"
#include "endpoint/lost_peers.hpp"
#include "endpoint/ring.hpp"
#include "endpoint/send_buffers.hpp"
#include "endpoint/work.hpp"
#include "transport/work_request.hpp"

namespace ib_rma {

class Engine;
struct Ring;

// What an engine's endpoints read or count on their fastest paths.
struct EngineState {
    EngineState(Engine& engine, HandoverQueue* handovers) : handover(engine, handovers) {}

    uint64_t polls = 0;
    uint64_t reviews = 0;
    Counters counters;
    Handover handover;
};

// One engine's end of a connection: an ordered stream of frames and RDMA work, which backs up in
// memory while the connection opens or the send queue is full. Only its engine's thread may touch
// it. submit(), send_frame(), is_clear() and the functions for failures make their own EngineGuard.
// Anything else that sends, or spends or returns credit, needs one.
class Endpoint {
public:
    Endpoint(Engine& engine, Connection& connection, uint32_t index);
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

    // Sending in order. Anything but an Operation's advance() must first see is_clear().

    bool is_ready() { return max_frame_ != 0 || become_ready(); }
    bool is_clear() const { return handover().is_lent() ? is_clear_when_lent() : backlog_.empty(); }
    void submit(Operation& operation);
    // Posts now what the next poll would.
    void post_backlog() {
        const EngineGuard guard(handover());
        resume();
    }
    // From the first until the second, the service thread looks for a Completion's follow_up() as
    // it would after a backlog. Both need an EngineGuard.
    void expect_follow_up() {
        ++follow_ups_;
        ++handover().backlogs;
        enlist();
    }
    void end_follow_ups() {
        --follow_ups_;
        --handover().backlogs;
    }
    // Sends a whole frame now, or queues a copy.
    template <class Frame>
    void send_frame(const Frame& frame, std::span<const std::byte> payload = {}) {
        send_copy({reinterpret_cast<const std::byte*>(&frame), sizeof(frame)}, payload);
    }

    enum class Route : uint8_t { kAny, kReceiveQueue };
    // Where to write a frame, or null if it cannot leave now. Nothing may come before commit().
    std::byte* reserve(size_t length);
    // Posts it. True if it went inline.
    bool commit(Route way = Route::kAny);
    uint32_t max_frame() const { return max_frame_; }  // 0 until the connection is ready

    // The shortest path: a frame in the caller's memory goes inline, with nothing else to do.
    // It needs no EngineGuard.
    bool can_send_quickly(size_t length) const {
        return !handover().is_lent() && length <= quick_limit_;
    }
    void send_quickly(std::byte* frame, size_t length) {
        route(frame, length);
        post_chain(request_, 1);
        if (posted_ == quick_until_) [[unlikely]] {
            quick_limit_ = 0;
        }
    }

    // RDMA.

    // How many work requests may be posted now.
    uint32_t room();
    // Posts 1 to room() requests, and at most kMaxChain, with one doorbell. Each is what a call of
    // next() returns. `completion` may be null.
    template <class Next>
    void post(uint32_t count, Completion* completion, Next next) {
        std::array<ibv_send_wr, kMaxChain> chain;  // NOLINT(*-member-init): filled as far as used
        for (ibv_send_wr& request : std::span(chain).first(count)) {
            const WorkRequest work = next();
            request.opcode = static_cast<ibv_wr_opcode>(work.opcode);
            request.send_flags = work.is_inline ? IBV_SEND_INLINE : 0;
            request.sg_list = reinterpret_cast<ibv_sge*>(const_cast<Sge*>(work.local.data()));
            request.num_sge = static_cast<int>(work.local.size());
            if (work.opcode < Opcode::kCompareSwap) {
                request.wr.rdma = {work.remote.address, work.remote.rkey};
            } else {
                request.wr.atomic = {work.remote.address, work.compare_or_add, work.swap,
                                     work.remote.rkey};
            }
        }
        post_requests(std::span(chain).first(count), completion);
        update_quick_limit();
    }
    void post(const WorkRequest& request, Completion* completion) {
        post(1, completion, [&] { return request; });
    }
    uint32_t max_inline() const { return max_inline_; }
    SendBuffer* take_buffer();

    // Credit bounds the bytes that the peer may have to keep as unexpected.

    uint32_t eager_limit() const { return eager_limit_; }
    bool has_credit(size_t bytes) const { return bytes <= credit_; }
    void spend_credit(size_t bytes) { credit_ -= bytes; }
    // The receiver no longer keeps what the sender paid this for.
    void return_credit(size_t bytes) {
        owed_credit_ += bytes;
        if (owed_credit_ >= credit_alarm_) [[unlikely]] {
            review_credit();
        }
    }
    // The sender has run dry: give it more, if the engine has any to spare.
    void widen_credit();

    // Failure. Afterwards frames are dropped, and operations get fail().

    bool has_failed() const { return failure_ != nullptr; }
    const std::string& reason() const { return failure_->reason; }
    [[noreturn]] void throw_failure() const;
    // Probes the peer, at most once a review, if all has been silent since the last call that did.
    void watch();
    // The same, for each round of a wait that cannot end in an error.
    void await() {
        if (watched_in_ != state_.reviews) [[unlikely]] {
            has_failed() ? throw_failure() : watch();
        }
    }
    // Whether the peer may take silence from this end for a death.
    bool was_used() const;
    // The peer probes this endpoint even if it carries nothing.
    void count_as_used() { is_probed_ = true; }
    // True once the peer's adapter has all that was sent, or never will. Call it between polls.
    bool flush();
    // It will post no more receives, but still waits for sends of its own.
    bool peer_is_closing() const { return peer_is_closing_; }

private:
    friend class Engine;
    friend class Liveness;
    friend class RingSet;
    friend class RollCall;
    class FrameCopy;

    // Points request_ at the peer's ring or at its receive queue.
    void route(std::byte* packet, size_t length, Route way = Route::kAny) {
        const size_t padded = round_up(length, kFrameAlignment);
        piece_.addr = address_of(packet);
        piece_.length = static_cast<uint32_t>(padded);
        if (way == Route::kAny && ring_writer_.accepts(packet, padded)) {
            std::memcpy(packet + offsetof(FrameHeader, order), &queued_sent_, sizeof(uint16_t));
            request_.opcode = IBV_WR_RDMA_WRITE;
            request_.wr.rdma.remote_addr = ring_writer_.claim(padded);
            ++counters().ring_sent;
        } else {
            request_.opcode = IBV_WR_SEND;
            ++queued_sent_;
            ring_writer_.settle();
        }
    }
    void post_chain(ibv_send_wr& first, uint32_t count) {
        posted_ += count;
        ++counters().doorbells;
        counters().work_requests += count;
        ibv_send_wr* refused;  // NOLINT(cppcoreguidelines-init-variables): only ever written
        if (const int error = ibv_post_send(qp_, &first, &refused); error != 0) [[unlikely]] {
            refuse(error);
        }
    }
    [[noreturn]] void refuse(int error) const;

    bool become_ready();
    bool is_clear_when_lent() const;
    uint32_t outstanding() const { return static_cast<uint32_t>(posted_ - completed_); }
    // The request is the last of `count` that are about to be posted.
    void signal(ibv_send_wr& request, uint32_t count);
    void return_idle_quota();
    void post_requests(std::span<ibv_send_wr> chain, Completion* completion);
    bool post_packet(std::byte* packet, size_t length, SendBuffer* buffer, Route way);
    void send_copy(std::span<const std::byte> frame, std::span<const std::byte> payload);
    void update_quick_limit();
    void review_credit();
    CreditFrame collect_credit();
    void enlist();
    void push_backlog(Operation& operation);
    void pop_backlog();
    uint64_t activity() const;
    void probe();

    // For the engine.
    bool resume();  // true if anything left
    // Frees the slots up to a completed request.
    void retire(uint32_t sequence);
    // The next that has nothing more to wait for, if any.
    Completion* take_completed();
    void accept(const CreditFrame& frame);
    void abandon() noexcept;
    void sever();
    void fail(const LostPeer& cause);
    // What the request with this sequence number was doing, in words.
    const char* operation_at(uint32_t sequence) const;

    size_t quick_limit_ = 0;
    size_t credit_ = 0;
    EngineState& state_;
    uint64_t posted_ = 0;
    uint64_t quick_until_ = 0;
    ibv_qp* qp_;
    RingWriter ring_writer_;
    uint16_t queued_sent_ = 0;  // packets that went through the receive queue, each way
    uint16_t queued_received_ = 0;
    uint32_t eager_limit_ = 0;
    ibv_sge piece_{};
    ibv_send_wr request_{};

    Engine& engine_;
    Connection& connection_;
    uint32_t index_;
    uint32_t depth_;
    uint32_t max_inline_;
    uint32_t max_frame_ = 0;
    uint32_t buffers_ = 0;
    uint64_t signalled_ = 0;
    uint64_t completed_ = 0;
    uint32_t signals_ = 0;    // completions to come
    bool has_quota_ = false;  // see CompletionBudget
    Fifo<Operation> backlog_;
    Fifo<Completion> completions_;
    SendBuffer* reserved_buffer_ = nullptr;
    size_t reserved_length_ = 0;
    bool reserved_for_credit_ = false;
    bool in_waiting_list_ = false;
    uint32_t follow_ups_ = 0;

    const LostPeer* failure_ = nullptr;
    bool is_severed_ = false;
    bool peer_is_closing_ = false;
    bool is_probed_ = false;
    uint64_t watched_in_;
    uint64_t watched_activity_ = UINT64_MAX;
    uint64_t last_probe_ = 0;

    bool credit_due_ = false;  // the next small frame takes a credit frame along
    size_t window_;            // credit that the peer has in all
    size_t owed_credit_ = 0;
    size_t credit_alarm_;
    Ring* ring_ = nullptr;  // that the peer writes into
    uint32_t ring_candidacy_ = 0;
    Clock::time_point candidate_since_ = Clock::system().now();
};

}  // namespace ib_rma
