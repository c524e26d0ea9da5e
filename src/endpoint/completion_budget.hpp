#pragma once

#include <algorithm>
#include <cstdint>

namespace ib_rma {

// Shares out a completion queue's entries for sends, so that it cannot overrun. When a queue pair
// fails, every request on it completes, signalled or not, so each request needs an entry.
//
// An endpoint with a quota owns an entry for each slot of its send queue. Any other borrows one
// for each request, and so must signal them all, or an idle one would never give its entries back.
class CompletionBudget {
public:
    static constexpr uint32_t kMostShared = 1024;

    CompletionBudget(uint32_t entries, uint32_t send_depth)
        : shared_(std::min(kMostShared, entries / 2)),
          kept_shared_(shared_ / 2),
          quotas_(send_depth != 0 ? (entries - shared_) / send_depth : 0),
          kept_quotas_(quotas_ / 2) {}

    // Half of the quotas are kept for endpoints that have proved busy.
    bool take_quota(uint64_t requests_so_far) {
        constexpr uint64_t kBusy = 128;
        const bool granted = quotas_ > (requests_so_far >= kBusy ? 0 : kept_quotas_);
        quotas_ -= granted ? 1 : 0;
        return granted;
    }
    void return_quota() { ++quotas_; }

    // The last entries go singly to endpoints that have none, so that no peer can stall another.
    uint32_t may_borrow(uint32_t borrowed) const {
        if (shared_ > kept_shared_) {
            return shared_ - kept_shared_;
        }
        return borrowed == 0 && shared_ != 0 ? 1 : 0;
    }
    void borrow(uint32_t entries) { shared_ -= entries; }
    void give_back(uint32_t entries) { shared_ += entries; }

private:
    uint32_t shared_;
    uint32_t kept_shared_;
    uint32_t quotas_;
    uint32_t kept_quotas_;
};

}  // namespace ib_rma
