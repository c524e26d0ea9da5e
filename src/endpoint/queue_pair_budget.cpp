#include "endpoint/queue_pair_budget.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "endpoint/handover.hpp"
#include "memory/locked_memory.hpp"

namespace ib_rma {
namespace {

// Beyond this, an adapter's cache of queue pairs misses more than it hits.
constexpr size_t kUsualMost = 256;
constexpr uint32_t kMostInitiators = 16;

// A slot is 256 bytes at most by default. The rest is a driver's doorbell page.
size_t pinned_by_connection(const Settings& settings, const DeviceLimits& limits,
                            uint32_t max_frame) {
    constexpr size_t kOwnReceiveBuffers = 16;
    const size_t slot = std::max<size_t>(256, std::bit_ceil(settings.inline_limit + 52));
    return settings.send_queue_depth * slot + 4 * kKiB +
           (limits.has_srq ? 0 : kOwnReceiveBuffers * max_frame);
}

}  // namespace

QueuePairPlan::QueuePairPlan(const Settings& settings, const DeviceLimits& limits,
                             const QueuePairDemand& demand) {
    const uint32_t for_connection = limits.counts_rnr_as_retry ? 2 : 1;
    const uint32_t engines = 1 + demand.vcis * (1 + demand.further_rails);
    const uint32_t with_dc = demand.has_dc ? 1 + demand.vcis : 0;
    // One is for handshakes, and DC needs a target and an initiator.
    const uint32_t least =
        1 + 2 * with_dc + (engines - with_dc) * QueuePairBudget::kLeastForEngine * for_connection;
    const bool is_set = settings.max_queue_pairs != 0;
    if (least > limits.max_qp ||
        (is_set && least > static_cast<size_t>(settings.max_queue_pairs))) {
        const bool lacks_them = least > limits.max_qp;
        fail("a rank on host ", host_name(), " needs at least ", least, " queue pairs for ",
             demand.vcis, " VCIs on ", 1 + demand.further_rails, " adapters, but ",
             lacks_them ? "the adapter has " : "MPIR_CVAR_CH4_IB_RMA_MAX_QUEUE_PAIRS is ",
             lacks_them ? limits.max_qp : settings.max_queue_pairs, ". ",
             lacks_them ? "Lower" : "Raise that, or lower",
             " MPIR_CVAR_CH4_NUM_VCIS or MPIR_CVAR_CH4_IB_RMA_RAILS.");
    }

    // A quarter of the adapter's are left to the kernel and to other programs.
    const size_t share = std::min<size_t>(
        (limits.max_qp - limits.max_qp / 4) / demand.ranks_on_node,
        LockedMemoryShares().queues / pinned_by_connection(settings, limits, demand.max_frame));
    // Without DC, a job in which all can stay connected should not pay for closing.
    const bool fits = !demand.has_dc && size_t{for_connection} * demand.job_size <= share;
    const size_t wanted = is_set ? settings.max_queue_pairs
                          : fits ? share
                                 : std::min(share, kUsualMost);
    total = static_cast<uint32_t>(std::clamp<size_t>(wanted, least, limits.max_qp));
    initiators = with_dc == 0 ? 0 : std::min(kMostInitiators, 1 + (total - least) / 4 / with_dc);
    connections = (total - 1 - with_dc * (1 + initiators)) / for_connection;
}

QueuePairBudget::Share& QueuePairBudget::add_share(Handover& handover, bool has_dc) {
    const std::lock_guard lock(mutex_);
    return shares_.emplace_back(Share{&handover, has_dc ? 0 : kLeastForEngine});
}

uint32_t QueuePairBudget::need_of(const Share& share) {
    return std::max({share.held, share.least, share.least != 0 ? share.half_open + 1 : 0});
}

uint32_t QueuePairBudget::need() const {
    return std::transform_reduce(shares_.begin(), shares_.end(), 0U, std::plus(), need_of);
}

bool QueuePairBudget::take(Share& share, bool is_half_open, bool is_needed) {
    const std::lock_guard lock(mutex_);
    if (total_ != planned_ && clock_.now() >= restore_at_) {
        total_ = planned_;
    }
    // An engine with DC has met a peer without.
    share.least = is_needed ? kLeastForEngine : share.least;
    Share after = share;
    ++after.held;
    after.half_open += is_half_open ? 1 : 0;
    const auto has_far_fewer = [&](const Share& other) {
        return other.is_waiting && other.held + 1 < share.held;
    };
    if (need_of(after) == need_of(share) ||
        (need() < total_ && std::ranges::none_of(shares_, has_far_fewer))) {
        share = after;
        return true;
    }
    share.is_waiting |= is_needed;
    Share& richest = *std::ranges::max_element(shares_, {}, &Share::held);
    if (share.held + 1 < richest.held && !std::exchange(richest.is_asked, true)) {
        richest.handover->request_attention();
    }
    return false;
}

void QueuePairBudget::wake_waiting() {
    for (Share& share : shares_) {
        if (share.is_waiting) {
            share.handover->request_attention();
        }
    }
}

void QueuePairBudget::end_half_open(Share& share) {
    const std::lock_guard lock(mutex_);
    --share.half_open;
}

void QueuePairBudget::give_back(Share& share) {
    const std::lock_guard lock(mutex_);
    --share.held;
    wake_waiting();
}

// Others on the adapter, or the registration cache, may soon give back what was lacking.
bool QueuePairBudget::take_back(Share& share, bool is_half_open) {
    const std::lock_guard lock(mutex_);
    --share.held;
    share.half_open -= is_half_open ? 1 : 0;
    total_ = need();
    restore_at_ = clock_.now() + std::chrono::seconds(1);
    const auto closable = [](const Share& each) { return each.held - each.half_open; };
    Share& richest = *std::ranges::max_element(shares_, {}, closable);
    if (&richest != &share && closable(richest) != 0 && !std::exchange(richest.is_asked, true)) {
        richest.handover->request_attention();
    }
    return closable(richest) != 0;
}

void QueuePairBudget::stop_waiting(Share& share) {
    const std::lock_guard lock(mutex_);
    share.is_waiting = false;
}

bool QueuePairBudget::is_asked(Share& share) {
    const std::lock_guard lock(mutex_);
    return std::exchange(share.is_asked, false);
}

}  // namespace ib_rma
