#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <set>

#include "softhca/config.hpp"
#include "softhca/layout.hpp"

namespace softhca {

class Context;

// The faults that have struck one open device, and the one that is to come.
class Faults {
public:
    explicit Faults(Context& owner);
    Faults(const Faults&) = delete;
    Faults& operator=(const Faults&) = delete;
    ~Faults();

    // Strikes every device that this process has open. False if there is none.
    static bool strike_all(FaultKind kind);

    // Counts a posted send request. True once, for the request that the planned fault follows.
    bool due_after_request() { return due_ != 0 && ++requests_ == due_; }
    void strike_as_planned();

    bool cut() const { return cut_.load(std::memory_order_relaxed); }
    bool ports_down() const { return ports_down_; }
    bool fatal() const { return fatal_; }
    void require_working() const;

    // The queues that an overrun strikes.
    void add(SharedCq& queue);
    void remove(SharedCq& queue);

private:
    void strike(FaultKind kind);
    void cut_link();

    Context& owner_;
    uint64_t due_ = 0;
    std::atomic<uint64_t> requests_{0};
    std::atomic<bool> cut_{false};
    std::atomic<bool> ports_down_{false};
    std::atomic<bool> fatal_{false};
    std::mutex queues_mutex_;
    std::set<SharedCq*> queues_;
};

}  // namespace softhca
