// What the functions of the C interface share: their objects, and the catching of exceptions.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "coll/scheduler.hpp"
#include "endpoint/fabric.hpp"
#include "ib_rma/host.h"
#include "p2p/active_messages.hpp"
#include "p2p/receiver.hpp"
#include "p2p/sender.hpp"
#include "rma/origin.hpp"

// NOLINTBEGIN(readability-identifier-naming): C names these
struct ib_rma_vci {
    ib_rma_vci(ib_rma_process& owner, int index);

    ib_rma::Handover& handover() const { return engine.own_handover(); }
    bool has_rma_tasks() const { return rma && !rma->tasks.is_idle(); }
    bool has_collectives() const { return collectives && !collectives->is_idle(); }

    ib_rma::Fabric& fabric;
    ib_rma::Engine& engine;
    const ib_rma::ZeroCopy& zero_copy;
    ib_rma::Sender sender;
    ib_rma::Receiver receiver;
    ib_rma::ActiveMessages active_messages;
    std::optional<ib_rma::rma::Origin> rma;  // once there is an adapter
    std::optional<ib_rma::coll::Scheduler> collectives;
};

struct ib_rma_process {
    ib_rma_process(const ib_rma::Settings& settings, const ib_rma_host& services,
                   const ib_rma::Job& job);
    ib_rma_process(const ib_rma_process&) = delete;
    ib_rma_process& operator=(const ib_rma_process&) = delete;
    ~ib_rma_process() { fabric.shut_down(); }

    // Follows the opening of the adapter.
    void attach(const ib_rma::Settings& settings);

    ib_rma_host host;
    std::atomic<bool> is_finalizing{false};
    ib_rma::Clock::time_point opened_at = ib_rma::Clock::system().now();
    ib_rma::Fabric fabric;
    ib_rma::ZeroCopy zero_copy;
    std::unique_ptr<ib_rma::rma::Server> rma_server;
    std::vector<std::unique_ptr<ib_rma_vci>> vcis;
};
// NOLINTEND(readability-identifier-naming)

namespace ib_rma {

// The settings that the next process opens with.
Settings& current_settings();
// Adds a closing process's counters to those that are read from now on.
void retire_counters(const Counters& counters);
// `process` may be null.
Counters read_counters(ib_rma_process* process);
void count_idle_yield();
ib_rma_loss to_loss(const LostPeer& loss);

// Keeps the exception being handled for ib_rma_error().
[[gnu::cold]] void record_error() noexcept;

template <class Result, class Body>
Result guarded(Result on_error, Body body) noexcept {
    try {
        return body();
    } catch (...) {
        record_error();
        return on_error;
    }
}

template <class Body>
int guarded(Body body) noexcept {
    return guarded<int>(IB_RMA_ERROR, [&] { return body(), 0; });
}

// The same for a call on a VCI, which the service thread may have taken over, or be needed for.
template <class Result, class Body>
Result guarded(Handover& handover, Result on_error, Body body) noexcept {
    const EngineGuard guard(handover);
    const Result result = guarded<Result>(on_error, body);
    guard.leave();
    return result;
}

template <class Result, class Body>
Result guarded(ib_rma_vci& vci, Result on_error, Body body) noexcept {
    return guarded<Result>(vci.handover(), on_error, body);
}

template <class Body>
int guarded(ib_rma_vci& vci, Body body) noexcept {
    return guarded<int>(vci, IB_RMA_ERROR, [&] { return body(), 0; });
}

inline Endpoint& endpoint_of(ib_rma_endpoint* peer) {
    return *reinterpret_cast<Endpoint*>(peer);
}

}  // namespace ib_rma
