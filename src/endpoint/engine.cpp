#include "endpoint/engine.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kRingIdleTime = 1s;

InterfaceConfig interface_config(const EngineConfig& config, const ConnectorConfig& connector) {
    // Most requests of the other engines are signalled anyway.
    const bool carries_messages = config.rail == 0 && config.vci != kServiceVci;
    return {.receive_buffers = config.receive_buffers,
            .buffer_size = config.max_frame,
            .send_depth = config.send_depth,
            .send_completions = CompletionBudget::kMostShared + (carries_messages ? 4096 : 512),
            .inline_limit = config.inline_limit,
            .has_events = config.vci == kServiceVci,
            .peer_timeout = connector.peer_timeout};
}

}  // namespace

Engine::Engine(Transport& transport, Connector& connector, const EngineConfig& config)
    : state_(*this, config.vci != kServiceVci ? &connector.handovers() : nullptr),
      adapter_(transport.adapter()),
      connector_(connector),
      config_(config),
      interface_(transport.open_interface(interface_config(config, connector.config()))),
      resources{{interface_->send_completions(), interface_->send_depth()},
                {adapter_, config.max_frame, config.send_buffers},
                config.spare_credit},
      rings_(adapter_, clock(), config.rings, config.ring_size) {
    config_.eager_limit = std::min(config.eager_limit, config.max_frame - kFrameOverhead);
    handlers_.fill({[](void*, Endpoint& from, const FrameHeader&) {
                        from.reject("a frame of an unknown type");
                    },
                    nullptr});
    const auto accept = [](void*, Endpoint& from, const auto& frame) { from.accept(frame); };
    set_handler<CreditFrame>(nullptr, accept);
    set_handler<CloseFrame>(nullptr, accept);
    set_handler<FinalizingFrame>(
        nullptr, [](void*, Endpoint& from, const auto&) { from.peer_is_finalizing = true; });
    handle<BatchFrame, &Engine::on_batch>(*this);
    handle<GoodbyeFrame, &Keepalive::on_goodbye>(keepalive_);
    handle<RingOfferFrame, &RingSet::on_offer>(rings_);
    handle<RingRevokeFrame, &RingSet::on_revoke>(rings_);
    handle<RingReleaseFrame, &RingSet::on_release>(rings_);
    connector.add_engine(config.rail, config.vci,
                         {&adapter_, interface_.get(), config.max_frame, config.initial_credit});
}

Endpoint* Engine::find(const ProcessAddress& peer, uint8_t remote_vci) const {
    const auto found = by_peer_.find({peer.key, remote_vci});
    return found != by_peer_.end() ? found->second : nullptr;
}

// Only the first call for a peer takes the connector's lock.
Endpoint& Engine::connect(const ProcessAddress& peer, int rank, uint8_t remote_vci) {
    Endpoint* known = find(peer, remote_vci);
    return known != nullptr
               ? *known
               : adopt(connector_.open({peer, rank, config_.rail, config_.vci, remote_vci}));
}

Endpoint& Engine::adopt(Connection& connection) {
    const EngineGuard guard(handover());
    Endpoint& endpoint = *endpoints_.emplace_back(std::make_unique<Endpoint>(*this, connection));
    by_peer_[{connection.peer.key, connection.remote_vci}] = &endpoint;
    if (const LostPeer* loss = keepalive_.loss_of(connection.peer.key)) {
        endpoint.fail(*loss);
    }
    return endpoint;
}

inline Endpoint& Engine::endpoint_of(uint32_t qpn) {
    const KnownQueuePair& recent = recent_[qpn % recent_.size()];
    return recent.qpn == qpn ? *recent.endpoint : look_up(qpn);
}

[[gnu::noinline]] Endpoint& Engine::look_up(uint32_t qpn) {
    Endpoint*& known = by_qpn_[qpn];
    if (known == nullptr) {
        Connection& connection = connector_.connection_of(config_.rail, qpn);
        Endpoint* found = find(connection.peer, connection.remote_vci);
        known = found != nullptr ? found : &adopt(connection);
    }
    recent_[qpn % recent_.size()] = {qpn, known};
    return *known;
}

void Engine::forget_queue_pair(uint32_t qpn) {
    by_qpn_.erase(qpn);
    recent_[qpn % recent_.size()] = {};
}

[[gnu::always_inline]] inline void Engine::take(const WorkCompletion& completion) {
    if (completion.status != 0) [[unlikely]] {
        take_failure(completion);
        return;
    }
    Endpoint& endpoint = endpoint_of(completion.qpn);
    if (completion.is_receive) {
        ++receives_;
        if (!endpoint.has_failed()) [[likely]] {
            deliver(endpoint, completion.packet);
        }
        return;
    }
    endpoint.retire(completion.sequence);
    while (Completion* done = endpoint.sends().take_completed()) {
        done->completed();
    }
}

[[gnu::noinline]] bool Engine::review_rings() {
    if (!rings_.polled().empty()) {
        rings_.demote_idle(kRingIdleTime);
    }
    // A sender may be waiting for room, while this rank waits for something that it sends later.
    bool arrived = false;
    for (const auto& ring : rings_.unpolled()) {
        arrived |= drain_ring(*ring, SIZE_MAX);
    }
    return arrived;
}

void Engine::dispatch_next_in_ring(Endpoint& from) {
    const EngineGuard guard(handover());
    catch_up();
    if (from.rings.incoming != nullptr) {
        drain_ring(*from.rings.incoming, 1);
    }
}

bool Engine::poll_completions() {
    return with_implementation(*interface_, [this](auto& interface) {
        return interface.poll([this](const WorkCompletion& completion)
                                  __attribute__((always_inline)) { take(completion); });
    });
}

void Engine::poll_all_arrived() {
    const EngineGuard guard(handover());
    catch_up();
    // A peer that goes on sending cannot keep it here.
    for (int64_t left = 2 * int64_t{interface_->send_completions() + config_.receive_buffers};
         left > 0 && poll_completions(); left -= Interface::kCompletionsPerPoll) {
    }
}

bool Engine::resume_waiting() {
    bool busy = catch_up();
    std::vector<Endpoint*>& waiting = resources.waiting;
    // By index, since what an operation does once posted can add to the list.
    for (size_t i = 0; i < waiting.size();) {
        Endpoint& endpoint = *waiting[i];
        if (endpoint.connection().state == PeerState::kFailed && !endpoint.has_failed()) {
            keepalive_.break_off(endpoint, endpoint.connection().failure);
        }
        busy |= endpoint.resume();
        if (endpoint.stays_waiting()) {
            ++i;
        } else {
            waiting[i] = waiting.back();
            waiting.pop_back();
        }
    }
    return busy;
}

bool Engine::post_backlogs() {
    IB_RMA_ASSERT(handover().is_lent() && !resources.waiting.empty());
    is_behind_ = true;
    // It ends, since no receive buffer is posted again.
    for (WorkCompletion completion; interface_->poll_one(completion);) {
        if (completion.status != 0 || completion.is_receive) {
            unread_.push_back(completion);
            continue;
        }
        Endpoint& to = endpoint_of(completion.qpn);
        to.retire(completion.sequence);
        while (Completion* done = to.sends().take_completed()) {
            if (done->only_frees_buffer()) {
                done->completed();
            } else if (Operation* more = done->follow_up()) {
                to.push_backlog(*more);
            } else {
                unreported_.push_back(*done);
            }
        }
    }
    const auto posted = [this] { return counters().doorbells + counters().work_requests; };
    const uint64_t before = posted();
    for (Endpoint* endpoint : resources.waiting) {
        endpoint->resume();
    }
    counters().backlog_served += posted() - before;
    return posted() != before;
}

bool Engine::catch_up_slowly() {
    while (!put_off_.empty()) {
        take_front(put_off_).posted();
    }
    while (!unreported_.empty()) {
        take_front(unreported_).completed();
    }
    while (!unread_.empty()) {
        const WorkCompletion completion = unread_.front();
        unread_.pop_front();
        take(completion);
        if (completion.is_receive) {
            interface_->repost(completion);
        }
    }
    is_behind_ = false;
    return true;
}

bool Engine::drain_ring(Ring& ring, size_t most) {
    Endpoint& from = *ring.sender;
    size_t count = 0;
    for (; count < most; ++count) {
        const FrameHeader* packet = ring.reader.peek(from.queued_received);
        if (packet == nullptr) {
            break;
        }
        // From here on reclaim() leaves this packet alone.
        ring.reader.consume(*packet);
        dispatch(from, *packet);
    }
    if (ring.is_polled) [[likely]] {
        state_.counters.ring_received += count;
        ring.packets += static_cast<int64_t>(count);
    }
    if (ring.reader.reclaimable() >= ring.alarm) [[unlikely]] {
        from.review_credit();
    }
    return count != 0;
}

void Engine::deliver(Endpoint& from, std::span<const std::byte> packet) {
    const auto& header = *reinterpret_cast<const FrameHeader*>(packet.data());
    if (packet.size() < sizeof(header) || header.padded_length() != packet.size()) [[unlikely]] {
        from.reject("a packet whose length differs from its header's");
    }
    bool has_fitting_ring = false;
    if (Ring* ring = from.rings.incoming) {
        // Its completion shows that every earlier write of the queue pair is in memory.
        if (ring->reader.has_begun() || ring->reader.reclaimable() >= ring->alarm) {
            drain_ring(*ring, SIZE_MAX);
        }
        ring->reader.settle();
        has_fitting_ring =
            ring->is_polled || header.type() == static_cast<uint8_t>(FrameType::kCollective);
    }
    if (!has_fitting_ring && header.length <= kMaxRingPacket && config_.rings != 0 &&
        from.connection().remote_vci != kServiceVci) {
        rings_.note_small_packet(from);
    }
    ++from.queued_received;
    dispatch(from, header);
}

[[gnu::cold]] void Engine::take_failure(WorkCompletion completion) {
    Endpoint& endpoint = endpoint_of(completion.qpn);
    if (completion.is_signalled) {
        endpoint.retire(completion.sequence);
    }
    // After the first, the rest of its work is being flushed.
    if (!endpoint.has_failed() && !endpoint.is_closed_at_both_ends()) {
        keepalive_.on_failure(endpoint, completion);
    }
}

void Engine::fail(Endpoint& endpoint, const LostPeer& cause) {
    if (endpoint.rings.incoming != nullptr) {
        drain_ring(*endpoint.rings.incoming, SIZE_MAX);
    }
    endpoint.fail(cause);
    if (endpoint.rings.incoming != nullptr) {
        rings_.take_back(endpoint);
    }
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

void Engine::abandon() noexcept {
    const EngineGuard guard(handover());
    resources.waiting.clear();
    const auto abandon = [](auto* work) { work->abandon(); };
    put_off_.clear_and_dispose(abandon);
    unreported_.clear_and_dispose(abandon);
    for (const auto& endpoint : endpoints_) {
        endpoint->abandon();
    }
}

}  // namespace ib_rma
