#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <unordered_set>
#include <vector>

#include "softhca/config.hpp"
#include "softhca/fabric.hpp"

namespace softhca {

// A context's thread. It holds the context's slot, turns other processes' signals into events, and
// finishes work that could not finish when it was posted. Otherwise it sleeps.
class Engine {
public:
    class Client {
    public:
        // Queues the client's pending events and does the work that is due.
        virtual void attend() = 0;

    protected:
        ~Client() = default;
    };

    enum class Interest { EveryWakeUp, AsyncEvents };

    Engine(Fabric& fabric, const AdapterConfig& adapter);
    ~Engine();

    uint32_t slot_number() const { return slot_number_; }

    void watch(Client& client, Interest interest);
    // On return the engine is not attending to the client, and never will again.
    void forget(Client& client);
    // Attends to the client once: at the next wake-up, which will be no later than `deadline`.
    void schedule(Client& client, Nanos deadline);

private:
    static constexpr uint32_t kNoSlot = kSlots;

    uint32_t claim_slot(const AdapterConfig& adapter);
    void serve();
    void attend_to_clients();

    Fabric& fabric_;
    uint32_t slot_number_ = 0;
    std::atomic<bool> stopping_{false};

    std::mutex clients_mutex_;  // taken before any client's own lock
    std::unordered_set<Client*> always_;
    std::unordered_set<Client*> on_async_events_;
    std::vector<Client*> due_;

    std::mutex schedule_mutex_;  // taken after any client's own lock
    std::unordered_set<Client*> scheduled_;
    Nanos deadline_ = kNever;
    std::condition_variable started_;

    std::thread thread_;
};

}  // namespace softhca
