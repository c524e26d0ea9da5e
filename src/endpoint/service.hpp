#pragma once

#include <poll.h>

#include <atomic>
#include <mutex>
#include <string>
#include <thread>

#include "endpoint/engine.hpp"

namespace ib_rma {

// The thread that works while the application does not poll: on datagrams, asynchronous events, the
// engines that it takes over, and the frames of an engine of its own, which no point-to-point
// traffic can reach. It sleeps in the kernel between them. Handlers of that engine run on either
// thread, under lock().
class Service {
public:
    // `node` may be null.
    Service(Connector& connector, const SharedMemory* node, const EngineConfig& config);
    Service(const Service&) = delete;
    Service& operator=(const Service&) = delete;
    ~Service() { stop(); }

    // These two need it stopped. The first transport is the one that its engine uses.
    void attach(std::span<const std::unique_ptr<Transport>> transports, uint32_t dc_initiators);
    void add(Handover& handover) { handovers_.push_back(&handover); }
    void start();
    void stop() noexcept;
    // What the thread does between two sleeps. Returns when its own engine needs it again.
    std::optional<Clock::time_point> work();

    [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
    Engine& engine() { return engine_; }  // under lock()

    // For an application thread that polls anyway: serves what is there, unless the service thread
    // is at it. Throws what went wrong on that thread.
    bool serve();
    // The same, and handshakes too.
    bool assist() {
        const bool shook_hands = connector_.try_progress();
        return serve() || shook_hands;
    }

private:
    void run();
    void serve_until_stopped();
    std::string ask_engines();
    void sleep(std::optional<Clock::time_point> until);

    std::span<const std::unique_ptr<Transport>> transports_;
    Connector& connector_;
    const Wakeup& wakeup_;
    const SharedMemory* node_;
    std::mutex mutex_;  // after that of a Handover, and before that of the Connector
    Engine engine_;
    std::vector<Handover*> handovers_;
    Inquiries inquiries_;
    std::vector<pollfd> descriptors_;
    std::atomic<bool> application_served_{false};
    std::atomic<bool> stopping_{false};
    std::atomic<bool> failed_{false};
    std::string failure_;  // valid once failed_
    std::thread thread_;
};

}  // namespace ib_rma
