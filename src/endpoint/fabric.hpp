#pragma once

#include <memory>
#include <vector>

#include "base/settings.hpp"
#include "endpoint/service.hpp"
#include "endpoint/stripes.hpp"
#include "memory/registration_cache.hpp"

namespace ib_rma {

// What a test replaces, to run several processes on one thread and in a time of its own.
struct Platform {
    const Clock* clock = &Clock::system();
    std::function<std::unique_ptr<Transport>(const Adapter&)> open_transport;  // if not the best
    bool has_service_thread = true;  // or else the test calls Service::work()
};

struct Job {
    int rank = 0;
    int size = 1;
    int vcis = 1;  // engines for the application, which different threads may drive at once
    Platform platform{};
    int ranks_on_node = 1;  // this one included, which share the adapters
    int index_on_node = 0;
    int most_vcis_on_node = vcis;
    void* node_memory = nullptr;  // see SharedMemory; if null, the adapter reaches these ranks too
    bool needs_adapter = true;    // at once
};

AdapterConfig adapter_config(const Settings& settings);
// Says at once how much must be pinned in all, where each registration could tell only of itself.
void check_room_to_start(const Settings& settings, const Job& job, uint32_t most_receives);

// What UCP calls a context. All that one process has for reaching others: its node's shared memory,
// adapters, transports, the connector and the engines.
class Fabric {
public:
    // Throws NoAdapter if it needs one and there is none.
    Fabric(const Settings& settings, const Job& job);
    Fabric(const Fabric&) = delete;
    Fabric& operator=(const Fabric&) = delete;
    ~Fabric() { shut_down(); }

    // For a job that has started without. The caller has all VCIs to itself, and `then` has the
    // service thread's engine too.
    void open_adapter(const std::function<void()>& then);
    bool has_adapter() const { return has_adapter_; }
    const Adapter& adapter() const { return network_->adapter; }
    const Rails& rails() const { return network_->rails; }
    RegistrationCache& cache() { return network_->cache; }
    const Settings& settings() const { return settings_; }
    const Job& job() const { return job_; }
    const SharedMemory* node() const { return node_.get(); }
    const ProcessAddress& address() const { return connector_.address(); }
    Connector& connector() { return connector_; }
    int vcis() const { return static_cast<int>(engines_.size()); }
    Engine& engine(int vci) { return *engines_[vci]; }
    Service& service() { return service_; }
    Counters counters();
    // As the setting TRANSPORT names it, and why it is not the one that the adapter should have.
    const char* transport_name() const;
    std::string fallback_reason() const;

    const QueuePairPlan& queue_pair_plan() const { return network_->plan; }
    // At the start of a job, when every rank runs: makes contact with these peers from VCI 0, and
    // throws if one cannot be reached.
    void meet(std::span<const std::pair<ProcessAddress, int>> peers_and_ranks);

    // The application's poll, under an EngineGuard. True if anything happened.
    [[gnu::always_inline]] bool poll(Engine& engine) {
        bool busy = engine.own_handover().catch_up();
        busy |= engine.poll();
        if (engine.stripes_under_way != 0) [[unlikely]] {
            busy |= engine.stripes->poll();
        }
        return (engine.polls() & engine.assist_mask) == 0 ? assist(engine) || busy : busy;
    }
    // For a caller that has all VCIs to itself. Sleeps for `pause` if there was nothing to do.
    void poll_all(Clock::duration pause);

    // Stops all traffic and abandons queued work, so that the layers above can go.
    void shut_down() noexcept;

private:
    // One request is usually followed by another, so for this long every poll looks for it.
    static constexpr uint64_t kEagerPolls = 1024;

    struct Network {
        Network(const Settings& settings, const Job& job);

        bool program_had_threads = LibraryThread::program_has_threads();
        Adapter adapter;
        Rails rails;
        DriverThreads driver_threads{program_had_threads};
        RegistrationCache cache;
        std::vector<std::unique_ptr<Transport>> transports;  // by rail
        QueuePairPlan plan;
    };

    void attach_network();
    void start_service();
    bool assist(Engine& engine);

    Settings settings_;
    Job job_;
    std::unique_ptr<Network> network_;
    bool has_adapter_ = false;  // and all engines are attached to it
    Wakeup wakeup_;
    Connector connector_;
    std::unique_ptr<SharedMemory> node_;
    std::vector<std::unique_ptr<Engine>> engines_;
    std::vector<std::unique_ptr<Stripes>> stripes_;
    Service service_;
};

}  // namespace ib_rma
