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

EngineConfig service_config(const Settings& settings, uint32_t dc_initiators = 0) {
    constexpr uint32_t kReceives = 64;
    return {.vci = kServiceVci,
            .inline_limit = static_cast<uint32_t>(settings.inline_limit),
            .receive_buffers = kReceives,
            .most_receive_buffers = most_buffers(kReceives, kMostServiceBuffers, kLeastMaxFrame),
            .send_buffers = 16,
            .send_depth = static_cast<uint32_t>(settings.send_queue_depth),
            .dc_initiators = dc_initiators,
            .dc_senders = kReceives / 2 / kFirstWindow};
}

EngineConfig vci_config(const Settings& settings, const Job& job, int vci,
                        uint32_t dc_initiators = 0) {
    const auto receives = static_cast<uint32_t>(settings.receive_buffers);
    const uint32_t max_frame = max_frame_of(settings);
    return {.vci = static_cast<uint8_t>(vci),
            .max_frame = max_frame,
            .eager_limit = static_cast<uint32_t>(settings.eager_limit),
            .inline_limit = static_cast<uint32_t>(settings.inline_limit),
            .receive_buffers = receives,
            .most_receive_buffers = most_buffers(receives, kMostReceiveBuffers, max_frame),
            .send_buffers = 64,
            .send_depth = static_cast<uint32_t>(settings.send_queue_depth),
            .rings = static_cast<uint32_t>(settings.rings),
            .ring_size = std::bit_floor(settings.ring_size),
            .unexpected_limit = (settings.unexpected_limit + job.vcis - 1) / job.vcis,
            .dc_initiators = dc_initiators,
            .dc_senders = static_cast<uint32_t>(std::min(job.size, kMostDcSenders) /
                                                (vci == 0 ? 1 : job.vcis)),
            .probe_interval = std::chrono::seconds(settings.probe_interval)};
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

Fabric::Fabric(const Settings& settings, const Job& job)
    : adapter_((prepare_handovers(), adapter_config(settings))),
      rails_(adapter_, adapter_config(settings), settings.rails - 1, settings.stripe_min),
      cache_(with_room_to_start(adapter_, settings, job), cache_config(settings, job), &rails_),
      transports_(open_transports(adapter_, rails_, settings, job.platform)),
      plan_(settings, adapter_.limits(),
            {job.size, job.ranks_on_node, job.vcis, static_cast<int>(rails_.adapters().size()),
             settings.dc && transports_.front()->has_dc(), max_frame_of(settings)}),
      connector_(*transports_.front(), *job.platform.clock, wakeup_,
                 {job.rank, std::chrono::seconds(settings.connect_timeout),
                  std::chrono::seconds(settings.peer_timeout), plan_.connections,
                  max_frame_of(settings), settings.unexpected_limit != 0}),
      service_(transports_, connector_, wakeup_, service_config(settings, plan_.initiators)) {
    for (int vci = 0; vci < job.vcis; ++vci) {
        Engine& engine = *engines_.emplace_back(std::make_unique<Engine>(
            *transports_.front(), connector_, vci_config(settings, job, vci, plan_.initiators)));
        service_.add(engine.handover());
        if (transports_.size() > 1) {
            stripes_.push_back(std::make_unique<Stripes>(engine, std::span(transports_).subspan(1),
                                                         rails_.least_bytes()));
            engine.stripes = stripes_.back().get();
        }
    }
    if (job.platform.has_service_thread) {
        service_.start();
    }
}

// It does not poll, since the layers above are not ready for what faster ranks may have sent.
void Fabric::meet(std::span<const std::pair<ProcessAddress, int>> peers_and_ranks) {
    Engine& first = engine(0);
    std::vector<Endpoint*> awaited;
    for (const auto& [peer, rank] : peers_and_ranks) {
        const EngineGuard guard(first.handover());
        Endpoint& endpoint = *awaited.emplace_back(&first.connect(peer, rank, 0));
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
        cache_.collect();
        // The service thread answers too, unless it has no core.
        shook_hands = polls % (4 * kPollsPerAssist) == 0 && connector_.try_progress();
        shook_hands |= engine.attend();
        engine.own_handover().put_off_alarm();
    }
    if (service_.serve()) {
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
    const auto found = std::ranges::find_if(
        transports_, [](const auto& each) { return !each->fallback_reason.empty(); });
    return found != transports_.end() ? (*found)->fallback_reason : "";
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
    const CacheStatistics& cache = cache_.statistics();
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
