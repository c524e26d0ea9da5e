#include "endpoint/engine.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kRingIdleTime = 1s;

// Windows beyond the first take no more buffers than this, together.
constexpr size_t kMostExtraCredit = 1024;

uint32_t buffer_size(const EngineConfig& config, bool has_dc) {
    return config.max_frame + (has_dc ? kLongestDcTrailer : 0);
}

InterfaceConfig interface_config(const EngineConfig& config, const Connector& connector,
                                 bool wants_dc) {
    // Most requests of the other engines are signalled anyway.
    const bool carries_messages = config.rail == 0 && config.vci != kServiceVci;
    return {.receive_buffers = config.receive_buffers,
            .most_receive_buffers = config.most_receive_buffers,
            .buffer_size = buffer_size(config, wants_dc),
            .send_depth = config.send_depth,
            .send_completions = CompletionBudget::kMostShared + (carries_messages ? 4096 : 512),
            .inline_limit = config.inline_limit,
            .peer_timeout = connector.config().peer_timeout,
            .dc_key = wants_dc ? connector.address().key : 0};
}

// What a window lets a peer send may all be unexpected. With no room for any, only envelopes come.
uint32_t most_extra_credit(const EngineConfig& config) {
    const size_t limit = config.unexpected_limit != 0 ? config.unexpected_limit : SIZE_MAX;
    return std::min(kMostExtraCredit, limit / 2 / config.max_frame);
}

}  // namespace

EndpointResources::EndpointResources(Counters& counters) : idle(counters, completions, 0) {
    spare_.reserve(kMostSpare);
}

void EndpointResources::attach(Engine& engine) {
    const EngineConfig& config = engine.config();
    Interface& interface = engine.interface();
    send_depth_ = interface.send_depth();
    completions = {interface.send_completions(), send_depth_};
    send_buffers = std::make_unique<SendBufferPool>(
        engine.adapter(), buffer_size(config, engine.has_dc()), config.send_buffers);
    credits = std::make_unique<CreditPool>(interface, engine.clock(), engine.counters(),
                                           engine.has_dc() ? kFirstWindow * config.dc_senders : 0,
                                           most_extra_credit(config));
}

Connection* EndpointResources::take_connection() {
    if (spare_.empty()) {
        return new Connection(idle.counters, completions, send_depth_);
    }
    Connection* connection = spare_.back().release();
    spare_.pop_back();
    std::destroy_at(connection);
    return std::construct_at(connection, idle.counters, completions, send_depth_);
}

void EndpointResources::give_back(Connection* connection) noexcept {
    std::unique_ptr<Connection> owner(connection);
    if (spare_.size() < kMostSpare) {
        spare_.push_back(std::move(owner));
    }
}

Engine::Engine(Connector& connector, const EngineConfig& config, Engine* first)
    : handover_(*this, connector.clock(), connector.wakeup()),
      first_(first != nullptr ? *first : *this),
      connector_(connector),
      config_(config),
      resources(counters_),
      rings_(clock(), config.rings, config.ring_size) {
    config_.eager_limit = std::min(config.eager_limit, config.max_frame - kFrameOverhead);
    handlers_.fill({[](void*, Endpoint& from, const FrameHeader&) {
                        from.reject("a frame of an unknown type");
                    },
                    nullptr});
    const auto accept = [](void*, Endpoint& from, const auto& frame) { from.accept(frame); };
    set_handler<CreditFrame>(nullptr, accept);
    set_handler<CloseFrame>(nullptr, accept);
    set_handler<FinalizingFrame>(nullptr, [](void*, Endpoint& from, const auto& frame) {
        from.peer_is_finalizing = true;
        if (frame.header.word() != 0) {
            from.peer_has_taken_all = true;
        } else {
            from.engine().resources.finalizing.push_back(&from);
        }
    });
    handle<BatchFrame, &Engine::on_batch>(*this);
    handle<GoodbyeFrame, &Keepalive::on_goodbye>(keepalive_);
    handle<RingOfferFrame, &RingSet::on_offer>(rings_);
    handle<RingRevokeFrame, &RingSet::on_revoke>(rings_);
    handle<RingReleaseFrame, &RingSet::on_release>(rings_);
}

void Engine::attach(Transport& transport, uint32_t dc_initiators) {
    interface_ =
        transport.open_interface(interface_config(config_, connector_, dc_initiators != 0));
    adapter_ = &transport.adapter();
    resources.attach(*this);
    rings_.attach(*adapter_);
    initiators_.open(dc_initiators);
    connections_.attach();
    connector_.add_engine(config_.rail, config_.vci, connections_, interface_->dc_target());
}

ProcessAddress Engine::address() const {
    ProcessAddress address = connector_.address();
    address.dc_target = interface_->dc_target();
    return address;
}

Endpoint& Engine::connect(const ProcessAddress& peer, int rank, uint8_t remote_vci) {
    if (Endpoint* known = endpoints_.find(peer.key, remote_vci)) {
        return *known;
    }
    ProcessAddress address = peer;
    if (remote_vci == kServiceVci) {
        address.dc_target = peer.service_dc_target;
    } else if (remote_vci != 0 && peer.dc_target != 0) {
        address.dc_target = Endpoint::kUnknownDcTarget;
    }
    return add(address, rank, remote_vci);
}

Endpoint& Engine::accept(const ProcessAddress& peer, int rank, uint8_t remote_vci) {
    Endpoint* known = endpoints_.find(peer.key, remote_vci);
    if (known != nullptr) {
        known->learn_dc_target(peer.dc_target);
    }
    return known != nullptr ? *known : add(peer, rank, remote_vci);
}

Endpoint& Engine::add(const ProcessAddress& peer, int rank, uint8_t remote_vci) {
    Endpoint& endpoint = endpoints_.add(*this, peer, rank, remote_vci);
    if (const LostPeer* loss = keepalive_.loss_of(peer.key)) {
        endpoint.fail(loss->has_left);
    }
    return endpoint;
}

Endpoint* Engine::look_up(uint32_t qpn) {
    const auto found = by_qpn_.find(qpn);
    if (found == by_qpn_.end()) {
        return nullptr;
    }
    Endpoint& endpoint = *found->second;
    if (const auto& qp = endpoint.connection().rc.qp; qp && qp->address().qpn == qpn) {
        connections_.confirm(endpoint);
    }
    recent_[qpn % recent_.size()] = {qpn, &endpoint};
    return &endpoint;
}

void Engine::set_owner(uint32_t qpn, Endpoint* endpoint) {
    if (endpoint != nullptr) {
        by_qpn_[qpn] = endpoint;
    } else {
        by_qpn_.erase(qpn);
    }
    recent_[qpn % recent_.size()] = {};
}

[[gnu::always_inline]] inline void Engine::take_from(Endpoint& endpoint,
                                                     const WorkCompletion& completion) {
    if (completion.is_receive) {
        ++receives_;
        if (!endpoint.has_failed()) [[likely]] {
            deliver(endpoint, completion.packet);
        }
        return;
    }
    endpoint.retire(completion.sequence);
    for (SendQueue& sends = endpoint.connection().sends;
         Completion* done = sends.take_completed();) {
        done->completed();
    }
    endpoint.after_completions();
}

[[gnu::always_inline]] inline void Engine::take(const WorkCompletion& completion) {
    const KnownQueuePair& recent = recent_[completion.qpn % recent_.size()];
    if (completion.status == 0 && recent.qpn == completion.qpn) [[likely]] {
        take_from(*recent.endpoint, completion);
    } else {
        take_unusual(completion);
    }
}

// One with no owner was left by a queue pair that is gone.
[[gnu::noinline]] void Engine::take_unusual(WorkCompletion completion) {
    if (completion.status == 0 && has_dc() && completion.qpn == interface_->dc_target()) {
        deliver_by_dc(completion.packet);
        return;
    }
    Endpoint* endpoint = look_up(completion.qpn);
    if (endpoint == nullptr) {
        return;
    }
    if (completion.status == 0) {
        take_from(*endpoint, completion);
        return;
    }
    if (completion.is_signalled) {
        endpoint->retire(completion.sequence);
    }
    // After the first, the rest of its work is being flushed.
    if (!endpoint->has_failed() && !endpoint->is_closed_at_both_ends()) {
        keepalive_.on_failure(*endpoint, completion);
    }
}

void Engine::deliver_by_dc(std::span<const std::byte> packet) {
    const auto take_last = [&](auto& part) {
        const bool fits = packet.size() >= sizeof(part);
        if (fits) {
            std::memcpy(&part, packet.last(sizeof(part)).data(), sizeof(part));
            packet = packet.first(packet.size() - sizeof(part));
        }
        return fits;
    };
    DcTrailer trailer{};
    ProcessAddress address{};
    Endpoint* from = !take_last(trailer)            ? nullptr
                     : trailer.follows_address == 0 ? endpoints_.find(trailer.key, trailer.vci)
                     : take_last(address) && address.is_valid()
                         ? &accept(address, trailer.rank, trailer.vci)
                         : nullptr;
    if (from == nullptr) {
        ib_rma::fail("a packet has come to ", adapter_->describe(), " on ", host_name(),
                     " by DC from a sender that has not named itself. Either the ranks run "
                     "different builds of MPI, or memory has been overwritten.");
    }
    ++receives_;
    if (!from->has_failed()) {
        deliver(*from, packet);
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
    if (Ring* ring = from.connection().rings.incoming) {
        drain_ring(*ring, 1);
    }
}

bool Engine::drain_rings() {
    bool arrived = false;
    for (const RingSet::Rings* rings : {&rings_.polled(), &rings_.unpolled()}) {
        for (const auto& ring : *rings) {
            arrived |= drain_ring(*ring, SIZE_MAX);
        }
    }
    return arrived;
}

bool Engine::poll_completions() {
    return with_implementation(*interface_, [this](auto& interface) {
        return interface.poll([this](const WorkCompletion& completion)
                                  __attribute__((always_inline)) { take(completion); });
    });
}

void Engine::poll_all_arrived() {
    drain_inbox(Inbox::kDescriptors);
    // A peer that goes on sending cannot keep it here.
    for (int64_t left = 2 * int64_t{interface_->send_completions() + interface_->receive_buffers()};
         left > 0 && poll_completions(); left -= Interface::kCompletionsPerPoll) {
    }
}

bool Engine::resume_enlisted() {
    bool busy = false;
    std::vector<Endpoint*>& enlisted = resources.enlisted;
    // By index, since what an endpoint does can add to the list.
    for (size_t i = 0; i < enlisted.size();) {
        Endpoint& endpoint = *enlisted[i];
        busy |= endpoint.resume();
        if (endpoint.stays_enlisted()) {
            ++i;
        } else {
            enlisted[i] = enlisted.back();
            enlisted.pop_back();
        }
    }
    return busy;
}

// Mail may be a nudge, whose sender waits for anything that it has sent to be read.
bool Engine::attend_slowly(bool has_mail) {
    bool busy = (has_mail || connections_.is_busy()) && connections_.progress();
    if (has_mail) {
        poll_all_arrived();
        busy |= drain_rings();
        inquiry.answer_if_asked();
    }
    for (Engine* rail : rails) {
        rail->keepalive_.attend();
        rail->nudges_.attend();
        busy |= rail->attend_slowly(has_mail);
        busy |= !rail->resources.enlisted.empty() && rail->poll();
    }
    return busy || has_mail;
}

bool Engine::serve() {
    bool busy = attend();
    // Not poll(), whose count tells the application when it is time for its own chores.
    busy |= drain_rings();
    busy |= drain_inbox();
    busy |= poll_completions();
    for (Engine* rail : rails) {
        busy |= rail->poll_completions();
    }
    busy |= on_progress && on_progress();
    busy |= resume_enlisted();
    for (Engine* rail : rails) {
        busy |= rail->resume_enlisted();
    }
    return busy;
}

bool Engine::arm(Arming wanted) {
    bool has_armed = interface_->arming() < wanted;
    if (has_armed) {
        interface_->arm(wanted);
    }
    if (node_ != nullptr && inbox().arming < wanted) {
        inbox().arming = wanted;
        full_fence();
        has_armed = true;
    }
    for (Engine* rail : rails) {
        has_armed |= wanted == Arming::kAll && rail->arm(wanted);
    }
    return has_armed;
}

bool Engine::take_events() {
    bool has_event = std::exchange(interface_->has_event, false);
    has_event |= node_ != nullptr && take_signals();
    for (Engine* rail : rails) {
        has_event |= rail->take_events();
    }
    return has_event;
}

std::optional<Clock::time_point> Engine::next_timer() const {
    std::optional<Clock::time_point> next =
        earlier(earlier(connections_.next_timer(), nudges_.next_timer()), next_local_retry());
    for (const Engine* rail : rails) {
        next = earlier(next, rail->next_timer());
    }
    return next;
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
        counters_.ring_received += count;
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
    if (Ring* ring = from.connection().rings.incoming) {
        // Its completion shows that every earlier write of the queue pair is in memory.
        if (ring->reader.has_begun() || ring->reader.reclaimable() >= ring->alarm) {
            drain_ring(*ring, SIZE_MAX);
        }
        ring->reader.settle();
        has_fitting_ring =
            ring->is_polled || header.type() == static_cast<uint8_t>(FrameType::kCollective);
    }
    if (!has_fitting_ring && header.length <= kMaxRingPacket && config_.rings != 0 &&
        from.remote_vci() != kServiceVci && from.connection().state == PeerState::kConnected) {
        rings_.note_small_packet(from);
    }
    from.count_received(header);
    dispatch(from, header);
}

void Engine::fail(Endpoint& endpoint, bool has_left) {
    if (Ring* ring = endpoint.connection().rings.incoming) {
        drain_ring(*ring, SIZE_MAX);
    }
    endpoint.fail(has_left);
    if (endpoint.incoming_ring() != nullptr) {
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
    handover_.abandon();
    resources.enlisted.clear();
    initiators_.clear();
    for (Endpoint& endpoint : endpoints_) {
        endpoint.abandon();
    }
}

}  // namespace ib_rma
