#include "endpoint/engine.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "verbs/words.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

// Without an SRQ: buffers for each endpoint, and how many endpoints can fill theirs at once.
constexpr uint32_t kOwnReceiveBuffers = 16;
constexpr uint32_t kConnectionsWithoutSrq = 1024;

constexpr int kCompletionsPerPoll = 16;
constexpr size_t kRingPacketsPerPoll = 64;
constexpr uint64_t kPollsPerRingReview = 256;
constexpr Clock::duration kRingIdleTime = 1s;

EngineConfig within_limits(EngineConfig config, const DeviceLimits& limits) {
    config.send_depth = std::min(config.send_depth, limits.max_qp_wr);
    config.eager_limit = std::min(config.eager_limit, config.max_frame - kFrameOverhead);
    if (config.receive_buffers == 0) {
        return config;
    }
    config.receive_buffers = limits.has_srq ? std::min(config.receive_buffers, limits.max_srq_wr)
                                            : kOwnReceiveBuffers * kConnectionsWithoutSrq;
    config.receive_buffers = std::min(config.receive_buffers, limits.max_cqe / 2);
    return config;
}

uint32_t completion_entries(const EngineConfig& config, const DeviceLimits& limits) {
    // Most requests of the other engines are signalled anyway.
    const bool carries_messages = config.rail == 0 && config.vci != kServiceVci;
    const uint32_t for_quotas = carries_messages ? 4096 : 512;
    // Drivers add an entry and round up to a power of two, so the rest is free.
    const uint32_t needed = config.receive_buffers + CompletionBudget::kMostShared + for_quotas;
    return std::min(std::bit_ceil(needed + 1) - 1, limits.max_cqe);
}

}  // namespace

Engine::Engine(const Adapter& adapter, Connector& connector, const EngineConfig& config,
               ibv_comp_channel* channel)
    : state_(*this, config.vci != kServiceVci ? &connector.handovers() : nullptr),
      adapter_(adapter),
      connector_(connector),
      config_(within_limits(config, adapter.limits())),
      cq_(adapter.create_cq(completion_entries(config_, adapter.limits()), channel)),
      budget_(completion_entries(config_, adapter.limits()) - config_.receive_buffers,
              config_.send_depth),
      spare_credit_(config.spare_credit),
      send_buffers_(adapter, config.max_frame, config.send_buffers),
      rings_(adapter, config.rings, config.ring_size) {
    if (adapter.limits().has_srq && config_.receive_buffers != 0) {
        shared_receives_ =
            std::make_unique<ReceiveQueue>(adapter, config_.receive_buffers, config.max_frame);
        srq_ = adapter.create_srq(config_.receive_buffers);
        shared_receives_->start(srq_.get(), nullptr);
    }
    handlers_.fill({[](void*, Endpoint& from, const FrameHeader&) {
                        from.reject("a frame of an unknown type");
                    },
                    nullptr});
    handle<BatchFrame, &Engine::on_batch>(*this);
    handle<CreditFrame, &Engine::on_credit>(*this);
    handle<ClosingFrame, &Engine::on_closing>(*this);
    handle<GoodbyeFrame, &Engine::on_goodbye>(*this);
    handle<RingOfferFrame, &Engine::on_ring_offer>(*this);
    handle<RingRevokeFrame, &Engine::on_ring_revoke>(*this);
    handle<RingReleaseFrame, &Engine::on_ring_release>(*this);

    const QueuePairConfig queue_pair{
        .send_cq = cq(),
        .recv_cq = cq(),
        .srq = srq_.get(),
        .send_depth = config_.send_depth,
        .recv_depth = std::min(kOwnReceiveBuffers, config_.receive_buffers),
        .send_sge = std::min(kMaxSge, adapter.limits().max_sge),
        .inline_bytes = config.inline_limit};
    connector.handovers().make_room_for_engine();
    connector.add_vci(config.rail, config.vci,
                      {&adapter, queue_pair, config.max_frame, config.initial_credit});
}

Endpoint& Engine::connect(const ProcessAddress& peer, int rank, uint8_t remote_vci) {
    // Only the first call for a peer takes the connector's lock.
    const auto found = by_peer_.find({peer.key, remote_vci});
    return found != by_peer_.end()
               ? *found->second
               : adopt(connector_.open(peer, rank, config_.rail, config_.vci, remote_vci));
}

Endpoint& Engine::adopt(Connection& connection) {
    const EngineGuard guard(handover());
    const auto index = static_cast<uint32_t>(endpoints_.size());
    Endpoint& endpoint =
        *endpoints_.emplace_back(std::make_unique<Endpoint>(*this, connection, index));
    by_qpn_[connection.qp->qp_num] = by_peer_[{connection.peer.key, connection.remote_vci}] =
        &endpoint;
    if (const LostPeer* loss = liveness_.loss_of(connection.peer.key)) {
        endpoint.fail(*loss);
    }
    return endpoint;
}

Endpoint& Engine::endpoint_of(uint32_t qpn) {
    Endpoint*& recent = recent_[qpn % recent_.size()];
    if (recent == nullptr || recent->qp_->qp_num != qpn) [[unlikely]] {
        const auto found = by_qpn_.find(qpn);
        recent = found != by_qpn_.end() ? found->second : &adopt(connector_.connection_of(qpn));
    }
    return *recent;
}

inline std::span<const ibv_wc> Engine::read_completions(std::span<ibv_wc> room) {
    const int count = ibv_poll_cq(cq(), static_cast<int>(room.size()), room.data());
    if (count < 0) [[unlikely]] {
        fail("cannot poll a completion queue of ", adapter_.describe(), " on ", host_name(),
             ". Look for adapter faults in dmesg.");
    }
    return room.first(count);
}

[[gnu::always_inline]] inline void Engine::take(const ibv_wc& completion) {
    if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
        take_failure(completion);
    } else if (!is_send(completion)) {
        receive(completion);
    } else {
        Endpoint& to = sender_of(completion);
        to.retire(sequence_of(completion));
        while (Completion* done = to.take_completed()) {
            done->completed();
        }
    }
}

bool Engine::poll() {
    const EngineGuard guard(handover());
    const uint64_t polls = ++state_.polls;
    bool busy = !waiting_.empty() && resume_waiting();
    if (!rings_.active().empty()) {
        bool arrived = false;
        for (const auto& ring : rings_.active()) {
            if (ring->reader.peek(ring->sender->queued_received_) != nullptr) {
                arrived = drain_ring(*ring, kRingPacketsPerPoll);
            }
        }
        // The caller may be waiting for just that packet; the completion queue gets every 8th turn.
        if (arrived && polls % 8 != 0) {
            return true;
        }
        busy |= arrived;
        if (polls % kPollsPerRingReview == 0) [[unlikely]] {
            rings_.demote_idle(kRingIdleTime);
        }
    }
    return poll_completions() || busy;
}

bool Engine::resume_waiting() {
    bool busy = is_behind_;
    catch_up();
    // By index, since what an operation does once posted can add to the list.
    for (size_t i = 0; i < waiting_.size();) {
        Endpoint& endpoint = *waiting_[i];
        if (endpoint.connection_.state == Connection::State::kFailed && !endpoint.has_failed()) {
            liveness_.break_off(endpoint, endpoint.connection_.failure);
        }
        busy |= endpoint.resume();
        if (!endpoint.backlog_.empty() || endpoint.follow_ups_ != 0) {
            ++i;
        } else {
            endpoint.in_waiting_list_ = false;
            waiting_[i] = waiting_.back();
            waiting_.pop_back();
        }
    }
    return busy;
}

bool Engine::post_backlogs() {
    is_behind_ = true;
    std::array<ibv_wc, kCompletionsPerPoll> room;  // NOLINT(*-member-init): an output
    // It ends, since no receive buffer is posted again.
    for (auto some = read_completions(room); !some.empty(); some = read_completions(room)) {
        for (const ibv_wc& completion : some) {
            if (completion.status != IBV_WC_SUCCESS || !is_send(completion)) {
                unread_.push_back(completion);
            } else {
                Endpoint& to = sender_of(completion);
                to.retire(sequence_of(completion));
                while (Completion* done = to.take_completed()) {
                    if (done->only_frees_buffer()) {
                        done->completed();
                    } else if (Operation* more = done->follow_up()) {
                        to.push_backlog(*more);
                    } else {
                        unreported_.push_back(*done);
                    }
                }
            }
        }
    }
    const uint64_t before = counters().work_requests;
    for (Endpoint* endpoint : waiting_) {
        endpoint->resume();
    }
    counters().backlog_served += counters().work_requests - before;
    return counters().work_requests != before;
}

void Engine::catch_up_slowly() {
    while (!put_off_.empty()) {
        Operation& operation = put_off_.front();
        put_off_.pop_front();
        operation.posted();
    }
    while (!unreported_.empty()) {
        Completion& completion = unreported_.front();
        unreported_.pop_front();
        completion.completed();
    }
    while (!unread_.empty()) {
        const ibv_wc completion = unread_.front();
        unread_.pop_front();
        take(completion);
    }
    is_behind_ = false;
}

bool Engine::drain_ring(Ring& ring, size_t most) {
    Endpoint& from = *ring.sender;
    size_t count = 0;
    for (; count < most; ++count) {
        const FrameHeader* packet = ring.reader.peek(from.queued_received_);
        if (packet == nullptr) {
            break;
        }
        // From here on reclaim() leaves this packet alone.
        ring.reader.consume(*packet);
        dispatch(from, *packet);
    }
    state_.counters.ring_received += count;
    if (ring.reader.reclaimable() >= ring.alarm) [[unlikely]] {
        from.review_credit();
    }
    return count != 0;
}

bool Engine::poll_completions() {
    std::array<ibv_wc, kCompletionsPerPoll> room;  // NOLINT(*-member-init): an output
    const std::span<const ibv_wc> completions = read_completions(room);
    for (const ibv_wc& completion : completions) {
        take(completion);
    }
    return !completions.empty();
}

void Engine::poll_all_arrived() {
    const EngineGuard guard(handover());
    catch_up();
    for (int left = cq_->cqe; left > 0 && poll_completions(); left -= kCompletionsPerPoll) {
    }
}

void Engine::receive(const ibv_wc& completion) {
    Endpoint& from = endpoint_of(completion.qp_num);
    ReceiveQueue::Slot& slot = ReceiveQueue::Slot::of(completion);
    ++receives_;
    if (!from.has_failed()) [[likely]] {
        deliver(from, {slot.data(), completion.byte_len});
    }
    slot.repost();
}

void Engine::deliver(Endpoint& from, std::span<const std::byte> packet) {
    const auto& header = *reinterpret_cast<const FrameHeader*>(packet.data());
    if (packet.size() < sizeof(header) || header.padded_length() != packet.size()) [[unlikely]] {
        from.reject("a packet whose length differs from its header's");
    }
    if (from.ring_ != nullptr) {
        // Its completion shows that every earlier write of the queue pair is in memory.
        drain_ring(*from.ring_, SIZE_MAX);
        from.ring_->reader.settle();
    } else if (header.length <= kMaxRingPacket && config_.rings != 0 &&
               from.connection_.remote_vci != kServiceVci) {
        rings_.note_small_packet(from);
    }
    ++from.queued_received_;
    dispatch(from, header);
}

void Engine::take_failure(const ibv_wc& completion) {
    const bool was_send = is_send(completion);
    Endpoint& endpoint = was_send ? sender_of(completion) : endpoint_of(completion.qp_num);
    if (!was_send && srq_) {
        ReceiveQueue::Slot::of(completion).repost();
    }
    if ((completion.wr_id & kSignalledBit) != 0) {
        endpoint.retire(sequence_of(completion));
    }
    if (endpoint.has_failed()) {
        return;  // the rest of its work is being flushed
    }
    liveness_.break_off(
        endpoint, concat(was_send ? endpoint.operation_at(sequence_of(completion)) : "a receive",
                         " failed on the connection from ", endpoint.describe(), ": ",
                         status_text(completion.status), ".",
                         adapter_.is_port_down()
                             ? " This host's own port is down: see its cable and the kernel log."
                             : ""));
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): handlers are members
void Engine::on_closing(Endpoint& from, const ClosingFrame& /*frame*/) {
    from.peer_is_closing_ = true;
}

void Engine::on_goodbye(Endpoint& from, const GoodbyeFrame& /*frame*/) {
    connector_.lost_peers().add({from.connection().peer, from.connection().rank,
                                 concat("the connection from ", from.describe(),
                                        " is closed: that rank has called MPI_Finalize."),
                                 true});
}

void Engine::on_batch(Endpoint& from, const BatchFrame& batch) {
    std::span<const std::byte> rest = payload_of(batch);
    while (!rest.empty()) {
        const auto& frame = *reinterpret_cast<const FrameHeader*>(rest.data());
        // The subtraction makes a length of 0 too large.
        if (frame.padded_length() - 1 >= rest.size() ||
            frame.type() == static_cast<uint8_t>(FrameType::kBatch)) [[unlikely]] {
            from.reject("a malformed batch");
        }
        rest = rest.subspan(frame.padded_length());
        dispatch(from, frame);
    }
}

// NOLINTBEGIN(readability-convert-member-functions-to-static): handlers are members
void Engine::on_credit(Endpoint& from, const CreditFrame& frame) {
    from.accept(frame);
}

void Engine::on_ring_offer(Endpoint& from, const RingOfferFrame& frame) {
    RingSet::on_offer(from, frame);
}

void Engine::on_ring_revoke(Endpoint& from, const RingRevokeFrame& /*frame*/) {
    RingSet::on_revoke(from);
}
// NOLINTEND(readability-convert-member-functions-to-static)

void Engine::on_ring_release(Endpoint& from, const RingReleaseFrame& frame) {
    // It would take the ring away from under the loop that reads it.
    if (const Ring* ring = from.ring_;
        ring != nullptr && address_of(&frame) - address_of(ring->memory.data()) <
                               RingReader::footprint(ring->reader.size())) {
        from.reject("the release of a ring inside that ring");
    }
    rings_.on_release(from);
}

void Engine::abandon() noexcept {
    waiting_.clear();
    const auto abandon = [](auto* work) { work->abandon(); };
    put_off_.clear_and_dispose(abandon);
    unreported_.clear_and_dispose(abandon);
    for (const auto& endpoint : endpoints_) {
        endpoint->abandon();
    }
}

}  // namespace ib_rma
