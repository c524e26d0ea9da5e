#include "endpoint/fabric.hpp"

#include <algorithm>
#include <bit>
#include <thread>

#include "memory/locked_memory.hpp"
#include "transport/choice.hpp"
#include "verbs/memlock.hpp"

namespace ib_rma {
namespace {

constexpr size_t kCacheLine = 64;

CacheConfig cache_config(const Settings& settings, const Job& job) {
    return {.enabled = settings.reg_cache,
            .max_bytes = settings.reg_cache_max_bytes,
            .max_entries = static_cast<size_t>(settings.reg_cache_max_entries),
            .thread_safe = job.vcis > 1};
}

// Pools of receive buffers grow to these at most, and within their share of the locked memory.
constexpr uint32_t kMostReceiveBuffers = 3072;
constexpr uint32_t kMostServiceBuffers = 1024;
// An incast from so many peers that come by DC, with no notice, finds a buffer for each packet.
constexpr int kMostDcSenders = 128;

uint32_t most_buffers(uint32_t first, uint32_t most, uint32_t max_frame) {
    return std::max<size_t>(first,
                            std::min<size_t>(most, first + LockedMemoryShares().pool / max_frame));
}

uint32_t max_frame_of(const Settings& settings) {
    const size_t frame = round_up(settings.eager_limit + kFrameOverhead, kCacheLine);
    return std::clamp(static_cast<uint32_t>(frame), kLeastMaxFrame, kMostMaxFrame);
}

EngineConfig service_config(const Settings& settings) {
    constexpr uint32_t kReceives = 64;
    return {.vci = kServiceVci,
            .inline_limit = static_cast<uint32_t>(settings.inline_limit),
            .receive_buffers = kReceives,
            .most_receive_buffers = most_buffers(kReceives, kMostServiceBuffers, kLeastMaxFrame),
            .send_buffers = 16,
            .send_depth = static_cast<uint32_t>(settings.send_queue_depth),
            .dc_senders = kReceives / 2 / kFirstWindow};
}

EngineConfig vci_config(const Settings& settings, const Job& job, int vci) {
    const auto receives = static_cast<uint32_t>(settings.receive_buffers);
    const uint32_t max_frame = max_frame_of(settings);
    return {.vci = static_cast<uint8_t>(vci),
            .max_frame = max_frame,
            .eager_limit = static_cast<uint32_t>(settings.eager_limit),
            .shm_eager_limit = static_cast<uint32_t>(settings.shm_eager_limit),
            .inline_limit = static_cast<uint32_t>(settings.inline_limit),
            .receive_buffers = receives,
            .most_receive_buffers = most_buffers(receives, kMostReceiveBuffers, max_frame),
            .send_buffers = 64,
            .send_depth = static_cast<uint32_t>(settings.send_queue_depth),
            .rings = static_cast<uint32_t>(settings.rings),
            .ring_size = std::bit_floor(settings.ring_size),
            .unexpected_limit = (settings.unexpected_limit + job.vcis - 1) / job.vcis,
            .dc_senders = static_cast<uint32_t>(std::min(job.size, kMostDcSenders) /
                                                (vci == 0 ? 1 : job.vcis)),
            .probe_interval = std::chrono::seconds(settings.probe_interval)};
}

// The steps of a wait for a lock are not among it.
uint64_t progress_of(Engine& engine) {
    const Counters& own = engine.counters();
    return engine.arrivals() + own.send_inline + own.send_eager + own.send_rendezvous +
           own.send_shm + own.coll_slot_rounds + own.put_rdma + own.get_rdma +
           own.rma_adapter_atomics + own.rma_packets;
}

const Adapter& with_room_to_start(const Adapter& adapter, const Settings& settings,
                                  const Job& job) {
    check_room_to_start(settings, job, adapter.limits().max_srq_wr);
    return adapter;
}

std::vector<std::unique_ptr<Transport>> open_transports(const Adapter& first, const Rails& rails,
                                                        const Settings& settings,
                                                        const Platform& platform) {
    const auto open = [&](const Adapter& adapter) -> std::unique_ptr<Transport> {
        return platform.open_transport ? platform.open_transport(adapter)
                                       : choose_transport(adapter, settings.transport, settings.dc);
    };
    std::vector<std::unique_ptr<Transport>> transports;
    transports.push_back(open(first));
    for (const auto& adapter : rails.adapters()) {
        transports.push_back(open(*adapter));
    }
    return transports;
}

}  // namespace

void check_room_to_start(const Settings& settings, const Job& job, uint32_t most_receives) {
    // Handshake buffers, and the queues that a driver pins.
    constexpr size_t kOtherBytes = 512 * kKiB;
    const auto buffer_bytes = [&](const EngineConfig& config) {
        const uint32_t receives = std::min(config.receive_buffers, most_receives);
        return size_t{config.max_frame} * (receives + config.send_buffers);
    };
    const size_t needed = kOtherBytes + buffer_bytes(service_config(settings)) +
                          job.vcis * buffer_bytes(vci_config(settings, job, 0));
    if (needed > memlock_limit()) {
        fail("cannot pin communication buffers on host ", host_name(), ". ", memlock_advice(needed),
             ". Or lower MPIR_CVAR_CH4_IB_RMA_RECEIVE_BUFFERS.");
    }
}

AdapterConfig adapter_config(const Settings& settings) {
    return {.adapter = settings.adapter,
            .port = settings.port,
            .gid_index = settings.gid_index,
            .pkey = settings.pkey,
            .service_level = settings.service_level,
            .traffic_class = settings.traffic_class,
            .relaxed_ordering = settings.relaxed_ordering};
}

Fabric::Network::Network(const Settings& settings, const Job& job)
    : adapter((prepare_handovers(), adapter_config(settings))),
      rails(adapter, adapter_config(settings), settings.rails - 1, settings.stripe_min),
      cache(with_room_to_start(adapter, settings, job), cache_config(settings, job), &rails),
      transports(open_transports(adapter, rails, settings, job.platform)),
      plan(settings, adapter.limits(),
           {job.size, job.ranks_on_node, job.vcis, static_cast<int>(rails.adapters().size()),
            settings.dc && transports.front()->has_dc(), max_frame_of(settings)}) {}

Fabric::Fabric(const Settings& settings, const Job& job)
    : settings_(settings),
      job_(job),
      connector_(*job.platform.clock, wakeup_,
                 {job.rank, std::chrono::seconds(settings.connect_timeout),
                  std::chrono::seconds(settings.peer_timeout), max_frame_of(settings),
                  settings.unexpected_limit != 0}),
      node_(job.node_memory == nullptr
                ? nullptr
                : new SharedMemory({job.node_memory, job.index_on_node, job.ranks_on_node,
                                    job.most_vcis_on_node},
                                   address().key, job.rank, settings.unexpected_limit != 0)),
      service_(connector_, node_.get(), service_config(settings)) {
    for (int vci = 0; vci < job.vcis; ++vci) {
        Engine& engine = *engines_.emplace_back(
            std::make_unique<Engine>(connector_, vci_config(settings, job, vci)));
        service_.add(engine.handover());
        if (node_) {
            engine.attach(*node_);
        }
    }
    if (job.needs_adapter) {
        attach_network();
    }
    start_service();
}

void Fabric::attach_network() {
    if (network_) {
        fail("an earlier try to open the adapter has failed; see its message.");
    }
    network_ = std::make_unique<Network>(settings_, job_);
    const std::span transports(network_->transports);
    const QueuePairPlan& plan = network_->plan;
    connector_.attach(*transports.front(), plan.connections);
    service_.attach(transports, plan.initiators);
    for (const auto& engine : engines_) {
        engine->attach(*transports.front(), plan.initiators);
        if (transports.size() > 1) {
            stripes_.push_back(
                std::make_unique<Stripes>(*engine, transports.subspan(1), rails().least_bytes()));
            engine->stripes = stripes_.back().get();
        }
    }
    has_adapter_ = true;
}

// Within a node all is correct without the thread, so that may lack membarrier.
void Fabric::start_service() {
    if (job_.platform.has_service_thread &&
        (has_adapter_ || (job_.ranks_on_node > 1 && can_hand_over()))) {
        service_.start();
    }
}

void Fabric::open_adapter(const std::function<void()>& then) {
    service_.stop();
    try {
        attach_network();
        then();
    } catch (...) {
        has_adapter_ = false;
        start_service();
        throw;
    }
    start_service();
}

// It does not poll, since the layers above are not ready for what faster ranks may have sent.
void Fabric::meet(std::span<const std::pair<ProcessAddress, int>> peers_and_ranks) {
    Engine& first = engine(0);
    std::vector<Endpoint*> awaited;
    for (const auto& [peer, rank] : peers_and_ranks) {
        const EngineGuard guard(first.handover());
        // A rank of this node may still be on another network, which its RMA endpoint shows.
        const bool is_local = node_ && node_->find(peer.key);
        if (is_local && peer.port == address().port) {
            continue;
        }
        Endpoint& endpoint =
            *awaited.emplace_back(&first.connect(peer, rank, is_local ? kServiceVci : 0));
        endpoint.is_watched_by_peer = true;
        first.connections().demand_answer(endpoint);
    }
    const auto is_met = [](const Endpoint* endpoint) {
        if (endpoint->has_failed()) {
            endpoint->throw_failure();
        }
        return endpoint->state() == PeerState::kConnecting ? !endpoint->connection().rc.must_answer
                                                           : bool{endpoint->has_answered};
    };
    for (;; std::this_thread::sleep_for(std::chrono::microseconds(100))) {
        connector_.try_progress();
        const EngineGuard guard(first.handover());
        first.connections().progress();
        std::erase_if(awaited, is_met);
        guard.leave();
        if (awaited.empty()) {
            return;
        }
    }
}

void Fabric::poll_all(Clock::duration pause) {
    bool busy = false;
    for (const auto& engine : engines_) {
        const EngineGuard guard(engine->handover());
        busy |= poll(*engine);
        guard.leave();
    }
    if (!busy) {
        std::this_thread::sleep_for(pause);
    }
}

bool Fabric::assist(Engine& engine) {
    const uint64_t polls = engine.polls();
    bool shook_hands = false;
    if (polls % kPollsPerAssist == 0) {
        engine.keepalive().attend();
        if (has_adapter_) {
            cache().collect();
        }
        // The service thread answers too, unless it has no core.
        shook_hands = polls % (4 * kPollsPerAssist) == 0 && connector_.try_progress();
        shook_hands |= engine.attend();
        engine.own_handover().put_off_alarm();
        if (engine.wait_meter) [[unlikely]] {
            engine.wait_meter->sample(engine.clock().now(), progress_of(engine),
                                      engine.handover().is_waiting());
        }
    }
    if (has_adapter_ && service_.serve()) {
        engine.last_served_poll = polls;
        engine.assist_mask = 0;
        return true;
    }
    if (polls - engine.last_served_poll > kEagerPolls) {
        engine.assist_mask = kPollsPerAssist - 1;
    }
    return shook_hands;
}

std::string Fabric::fallback_reason() const {
    if (!has_adapter_) {
        return "";
    }
    const auto& transports = network_->transports;
    const auto found = std::ranges::find_if(
        transports, [](const auto& each) { return !each->fallback_reason.empty(); });
    return found != transports.end() ? (*found)->fallback_reason : "";
}

const char* Fabric::transport_name() const {
    return engines_.front()->interface().implementation() == Implementation::kMlx5 ? "mlx5"
                                                                                   : "verbs";
}

Counters Fabric::counters() {
    Counters total = connector_.counters();
    for (const auto& engine : engines_) {
        const auto held = engine->handover().lock();
        // Every engine hears of the same losses.
        const uint64_t peers_lost = std::max(total.peers_lost, engine->counters().peers_lost);
        total += engine->counters();
        total.peers_lost = peers_lost;
        for (Engine* rail : engine->rails) {
            total.connections += rail->counters().connections;
            total.connections_closed += rail->counters().connections_closed;
        }
        if (engine->interface().implementation() == Implementation::kMlx5) {
            total.mlx5_doorbells += engine->counters().doorbells;
        }
    }
    {
        const auto held = service_.lock();
        const uint64_t peers_lost = total.peers_lost;
        total += service_.engine().counters();
        total.peers_lost = peers_lost;
    }
    total.work_requests += total.doorbells;
    if (!has_adapter_) {
        return total;
    }
    const CacheStatistics& cache = network_->cache.statistics();
    total.reg_cache_hits = cache.hits;
    total.reg_cache_misses = cache.misses;
    total.reg_cache_uncached = cache.uncached;
    total.reg_cache_evictions = cache.evictions;
    total.reg_cache_invalidations = cache.invalidations;
    total.reg_cache_failures = cache.failures;
    return total;
}

void Fabric::shut_down() noexcept {
    service_.stop();
    service_.engine().abandon();
    for (const auto& engine : engines_) {
        engine->abandon();
    }
    for (const auto& stripes : stripes_) {
        stripes->abandon();
    }
}

}  // namespace ib_rma
