#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <cstddef>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "softhca/config.hpp"
#include "softhca/engine.hpp"
#include "softhca/event_queue.hpp"
#include "softhca/fabric.hpp"
#include "softhca/faults.hpp"
#include "softhca/port.hpp"

namespace softhca {

// Shared by the device list that it came from and by the contexts opened on it.
struct Device : ibv_device {
    explicit Device(AdapterConfig adapter);
    void release();
    ibv_device_attr attributes() const;

    // Providers look behind an ibv_device to see whether it is theirs.
    std::array<void*, 16> provider_fields{};
    AdapterConfig config;
    std::atomic<int> references{1};
};

struct Counters {
    std::atomic<uint64_t> doorbells{0};
    std::atomic<uint64_t> requests{0};
    std::atomic<uint64_t> bytes{0};
    std::atomic<uint64_t> copies{0};
    std::atomic<uint64_t> rnr_waits{0};
    std::atomic<uint64_t> registrations{0};
    std::atomic<uint64_t> objects{0};  // made and not destroyed
};

// Objects and open devices of the whole process.
inline std::atomic<long> live_objects{0};
// Its requests that found no receive, and the most queue pairs that it has held on one adapter.
inline std::atomic<long> all_rnr_waits{0};
inline std::atomic<long> peak_queue_pairs{0};

// An open device: one slot of the fabric, and the allocation of its window.
class Context : public verbs_context {
public:
    explicit Context(Device& device);
    ~Context();

    static Context& of(ibv_context* context) {
        char* start = reinterpret_cast<char*>(context) - offsetof(verbs_context, context);
        return static_cast<Context&>(*reinterpret_cast<verbs_context*>(start));
    }

    const AdapterConfig& config() const { return device_.config; }
    const Port& port(unsigned number) const;
    std::span<Port> ports() { return ports_; }
    Faults& faults() { return faults_; }
    Fabric& fabric() { return fabric_; }
    Engine& engine() { return engine_; }
    Slot& slot() { return fabric_.slot(engine_.slot_number()); }
    Window& window() { return window_; }
    EventQueue& async_events() { return async_events_; }
    Counters& counters() { return counters_; }
    // Counting is off the data path unless it was asked for.
    void count(std::atomic<uint64_t>& counter, uint64_t amount = 1) const {
        if (config().stats) {
            counter.fetch_add(amount, std::memory_order_relaxed);
        }
    }

    // True in a forked child, which must leave its parent's objects alone.
    bool inherited() const { return getpid() != pid_; }

    uint32_t new_handle() { return ++handles_; }
    Offset allocate(size_t bytes);
    void release(Offset offset, size_t bytes);
    uint32_t allocate_qp_number();
    void release_qp_number(uint32_t number);
    uint32_t allocate_lkey();
    void release_lkey(uint32_t lkey);

private:
    Device& device_;
    pid_t pid_ = getpid();
    std::vector<Port> ports_;
    Counters counters_;
    Fabric fabric_;
    EventQueue async_events_;
    Engine engine_;
    Window& window_;
    Faults faults_{*this};
    std::atomic<uint32_t> handles_{0};

    std::mutex allocation_mutex_;
    uint64_t window_used_ = sizeof(WindowTables);
    std::multimap<size_t, Offset> free_blocks_;
    std::vector<bool> qp_index_used_ = std::vector<bool>(kMaxQps);
    uint32_t regions_used_ = 1;  // no key has index 0
    std::deque<uint32_t> retired_lkeys_;
};

// How many objects depend on another, which cannot be destroyed before them.
class UseCount {
public:
    void add() { ++count_; }
    void remove() { --count_; }
    void require_unused() const;

private:
    std::atomic<int> count_{0};
};

struct ProtectionDomain : ibv_pd {
    explicit ProtectionDomain(Context& owner) : ibv_pd{&owner.context, owner.new_handle()} {}
    static ProtectionDomain& of(ibv_pd* pd) { return *static_cast<ProtectionDomain*>(pd); }
    void close() const { users.require_unused(); }

    UseCount users;
};

struct AddressHandle : ibv_ah {
    AddressHandle(ibv_pd* domain, const ibv_ah_attr& address);
    void close() { ProtectionDomain::of(pd).users.remove(); }

    Route route;
};

}  // namespace softhca
