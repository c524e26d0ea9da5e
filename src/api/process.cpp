#include "ib_rma/process.h"

#include <sched.h>

#include <bit>
#include <thread>

#include "api/boundary.hpp"
#include "base/placement.hpp"
#include "diagnosis/waits.hpp"
#include "verbs/node_cache.hpp"

using namespace ib_rma;  // NOLINT(google-build-using-namespace)

ib_rma_loss ib_rma::to_loss(const LostPeer& loss) {
    return {std::bit_cast<ib_rma_address>(loss.address), loss.rank, loss.reason.c_str(),
            loss.has_left};
}

namespace {

// Of several VCIs, most have nothing to say.
std::string waits_of(ib_rma_vci& vci, const ib_rma_process& process) {
    const int index = vci.engine.config().vci;
    const char* otherwise = index != 0 || process.is_finalizing
                                ? ""
                                : "  no message, collective or epoch. It computes, probes or waits "
                                  "for something else.\n";
    std::string lines = describe_waits({process.host, vci.engine, vci.sender, vci.receiver,
                                        vci.collectives ? &*vci.collectives : nullptr,
                                        vci.rma ? &*vci.rma : nullptr, otherwise});
    if (index == 0 && process.is_finalizing) {
        lines += "  the other ranks, in MPI_Finalize\n";
    }
    return lines.empty()
               ? ""
               : concat("ib-rma: rank ", vci.fabric.job().rank, " on ", host_name(), " waits",
                        vci.fabric.vcis() > 1 ? concat(" on VCI ", index) : "", " for:\n", lines);
}

}  // namespace

ib_rma_vci::ib_rma_vci(ib_rma_process& owner, int index)
    : fabric(owner.fabric),
      engine(fabric.engine(index)),
      zero_copy(owner.zero_copy),
      sender(engine, owner.zero_copy, owner.host),
      receiver(engine, owner.zero_copy, owner.host),
      active_messages(engine, owner.host) {
    Keepalive& keepalive = engine.keepalive();
    const ib_rma_host& host = owner.host;
    keepalive.on_lost = [&host, index](const LostPeer& lost) {
        const ib_rma_loss loss = to_loss(lost);
        if (host.peer_lost != nullptr) {
            host.peer_lost(index, &loss);
        } else if (!loss.has_left) {
            throw Error(lost.reason);
        }
    };
    engine.inquiry.describe = [this, &owner] { return waits_of(*this, owner); };
    const Settings& settings = fabric.settings();
    if (!settings.summary.empty()) {
        engine.resources.tally = std::make_unique<SentTally>(SentTally{fabric.job().size});
    }
    if (!settings.summary.empty() || settings.progress_timeout != 0) {
        engine.wait_meter = std::make_unique<WaitMeter>(
            std::chrono::seconds(settings.progress_timeout),
            [this] { static_cast<void>(std::fputs(engine.inquiry.describe().c_str(), stderr)); });
    }
    if (host.review != nullptr) {
        keepalive.on_review.emplace_back(
            [&host, &keepalive, index] { host.review(index, keepalive.is_idle()); });
    }
}

ib_rma_process::ib_rma_process(const Settings& settings, const ib_rma_host& services,
                               const Job& job)
    : host(services), fabric(settings, job), zero_copy(settings) {
    for (int index = 0; index < job.vcis; ++index) {
        const EngineGuard guard(fabric.engine(index).handover());
        vcis.push_back(std::make_unique<ib_rma_vci>(*this, index));
    }
    if (fabric.has_adapter()) {
        attach(settings);
    }
}

void ib_rma_process::attach(const Settings& settings) {
    zero_copy.attach(fabric.cache(), fabric.adapter());
    rma_server = std::make_unique<rma::Server>(fabric);
    for (const auto& vci : vcis) {
        const EngineGuard guard(vci->handover());
        vci->rma.emplace(fabric, vci->engine, *rma_server, zero_copy, settings);
    }
}

void ib_rma_set_node_cache(void* memory, size_t size) {
    set_node_cache({static_cast<std::byte*>(memory), size});
}

ib_rma_readiness ib_rma_check_host() {
    if (guarded([] { choose_port(take_inventory(), {}); }) != 0) {
        return IB_RMA_HOST_WITHOUT_PORT;
    }
    return guarded([&] { check_room_to_start(current_settings(), Job{}, UINT32_MAX); }) == 0
               ? IB_RMA_HOST_READY
               : IB_RMA_HOST_CRAMPED;
}

size_t ib_rma_node_bytes(int ranks_on_node, int most_vcis) {
    return SharedMemory::bytes_for(ranks_on_node, most_vcis);
}

int ib_rma_open(const ib_rma_host* host, const ib_rma_job* job, ib_rma_process** process) {
    return guarded<int>(IB_RMA_ERROR, [&]() -> int {
        if (job->vcis < 1 || job->vcis > IB_RMA_MAX_VCIS) {
            fail(job->vcis, " VCIs are not supported: set MPIR_CVAR_CH4_NUM_VCIS from 1 to ",
                 int{IB_RMA_MAX_VCIS}, ".");
        }
        try {
            *process = new ib_rma_process(current_settings(), *host,
                                          {.rank = job->rank,
                                           .size = job->size,
                                           .vcis = job->vcis,
                                           .ranks_on_node = job->ranks_on_node,
                                           .index_on_node = job->index_on_node,
                                           .most_vcis_on_node = job->most_vcis_on_node,
                                           .node_memory = job->node_memory,
                                           .needs_adapter = job->needs_adapter});
        } catch (const NoAdapter&) {
            record_error();
            return IB_RMA_NO_ADAPTER;
        }
        return 0;
    });
}

int ib_rma_open_adapter(ib_rma_process* process) {
    return guarded(
        [&] { process->fabric.open_adapter([&] { process->attach(current_settings()); }); });
}

void ib_rma_close(ib_rma_process* process) {
    guarded([&] { retire_counters(process->fabric.counters()); });
    delete process;
}

void ib_rma_own_address(const ib_rma_process* process, ib_rma_address* address) {
    ProcessAddress own = process->fabric.address();
    own.fell_back = process->fabric.fallback_reason().empty() ? 0 : 1;
    *address = std::bit_cast<ib_rma_address>(own);
}

ib_rma_vci* ib_rma_vci_of(ib_rma_process* process, int index) {
    return process->vcis[index].get();
}

ib_rma_endpoint* ib_rma_connect(ib_rma_vci* vci, const ib_rma_address* address, int rank,
                                int remote_vci) {
    return guarded<ib_rma_endpoint*>(*vci, nullptr, [&] {
        return reinterpret_cast<ib_rma_endpoint*>(&vci->engine.connect(
            std::bit_cast<ProcessAddress>(*address), rank, static_cast<uint8_t>(remote_vci)));
    });
}

int ib_rma_rank_of(const ib_rma_endpoint* peer) {
    return reinterpret_cast<const Endpoint*>(peer)->rank();
}

namespace {

[[gnu::noinline]] int poll_all_layers(ib_rma_vci* vci, const int* pending) {
    const EngineGuard guard(vci->handover());
    const int result = guarded<int>(IB_RMA_ERROR, [&] {
        const bool is_busy = vci->fabric.poll(vci->engine);
        if (vci->rma) {
            vci->rma->tasks.progress();
        }
        const bool has_moved = vci->has_collectives() && vci->collectives->progress();
        return is_busy || has_moved ? 1 : 0;
    });
    guard.leave_unless(
        [&] { return pending != nullptr && __atomic_load_n(pending, __ATOMIC_RELAXED) != 0; });
    return result;
}

// Most polls find nothing, and then save no register.
[[gnu::always_inline]] inline int poll_once(ib_rma_vci* vci, const int* pending) {
    if (const TentativeGuard guard(vci->handover()); guard.has_engine() && !vci->has_rma_tasks() &&
                                                     !vci->has_collectives() &&
                                                     vci->engine.skip_idle_poll()) {
        return 0;
    }
    return poll_all_layers(vci, pending);
}

}  // namespace

int ib_rma_poll(ib_rma_vci* vci) {
    return poll_once(vci, nullptr);
}

int ib_rma_poll_for(ib_rma_vci* vci, const int* pending) {
    return poll_once(vci, pending);
}

void ib_rma_begin_wait(ib_rma_vci* vci) {
    const EngineGuard guard(vci->handover());
    vci->handover().begin_wait();
}

void ib_rma_end_wait(ib_rma_vci* vci) {
    const EngineGuard guard(vci->handover());
    vci->handover().end_wait();
    guard.leave();
}

int ib_rma_watch(ib_rma_vci* vci, const ib_rma_address* address, int rank, int remote_vci) {
    return guarded(*vci, [&] {
        vci->engine.keepalive().watch(std::bit_cast<ProcessAddress>(*address), rank,
                                      static_cast<uint8_t>(remote_vci));
    });
}

int ib_rma_watch_all(ib_rma_vci* vci) {
    return guarded(*vci, [&] { vci->engine.keepalive().watch_all(); });
}

int ib_rma_declare_lost(ib_rma_process* process, const ib_rma_address* address, int rank,
                        const char* reason) {
    return guarded([&] {
        process->fabric.connector().declare_lost(std::bit_cast<ProcessAddress>(*address), rank,
                                                 reason);
    });
}

bool ib_rma_find_loss(ib_rma_vci* vci, const ib_rma_address* address, ib_rma_loss* loss) {
    const LostPeer* lost =
        vci->engine.keepalive().loss_of(std::bit_cast<ProcessAddress>(*address).key);
    if (lost != nullptr) {
        *loss = to_loss(*lost);
    }
    return lost != nullptr;
}

void ib_rma_pin(ib_rma_process* process, const void* address, size_t size) {
    guarded(*process->vcis.front(), [&] { process->fabric.cache().pin(address, size); });
}

void ib_rma_unpin(ib_rma_process* process, const void* address) {
    const EngineGuard guard(process->vcis.front()->handover());
    process->fabric.cache().unpin(address);
}

void ib_rma_own_placement(ib_rma_placement* placement) {
    *placement = std::bit_cast<ib_rma_placement>(guarded(Placement{}, own_placement));
}

bool ib_rma_should_yield(const ib_rma_placement* placements, int count, size_t stride) {
    if (current_settings().yield != Yield::kAuto) {
        return current_settings().yield == Yield::kAlways;
    }
    return guarded(true, [&] {
        const Placement own = own_placement();
        std::vector<Placement> neighbours;
        for (size_t rank = 0; rank < static_cast<size_t>(count); ++rank) {
            Placement other{};
            std::memcpy(&other, to_pointer(address_of(placements) + rank * stride), sizeof(other));
            if (other.machine == own.machine) {
                neighbours.push_back(other);
            }
        }
        return ranks_outnumber_cores(own, core_counts(), neighbours);
    });
}

void ib_rma_yield(unsigned earlier_yields) {
    // Launchers give each rank a session, which Linux may schedule as a group of its own. A yield
    // does not leave the group, so every so often this takes the shortest sleep instead.
    constexpr unsigned kYieldsPerNap = 8;
    count_idle_yield();
    if (earlier_yields % kYieldsPerNap == kYieldsPerNap - 1) {
        std::this_thread::sleep_for(std::chrono::microseconds(1));
    } else {
        sched_yield();
    }
}
