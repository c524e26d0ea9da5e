// A FakeJob on a SimulatedNetwork, with no thread but the test's. The seed decides whose turn it
// is: the network's, a rank's or a rank's service thread's. A failure repeats with the same seed.
#pragma once

#include "support/fake_job.hpp"
#include "support/simulated_network.hpp"

namespace ib_rma {

// Queues so short that they are often full.
inline Settings cramped_settings() {
    Settings settings;
    settings.reg_cache = false;  // its monitor is a thread
    settings.rails = 1;
    settings.receive_buffers = 8;
    settings.send_queue_depth = 16;
    settings.ring_size = 8 * kKiB;
    return settings;
}

class SimulatedJob : public SimulatedNetwork, public FakeJob {
public:
    SimulatedJob(int size, uint32_t seed, const Settings& settings = cramped_settings(),
                 const NetworkConfig& config = {}, const std::vector<int>& nodes = {})
        : SimulatedNetwork(seed, config),
          FakeJob(size, settings, 1,
                  {&clock, [this](const Adapter& adapter) { return attach(adapter); }, false},
                  nodes),
          network_turns_(1 + draw(4)) {}

    // Lets some time pass and gives one turn. True if a rank's poll found work.
    bool take_turn() {
        using namespace std::chrono_literals;
        // Time runs faster while nothing happens, so that a timeout takes few turns.
        constexpr int kTurnsPerDoubling = 100;
        clock.advance(10us * (1 << std::min(idle_turns_++ / kTurnsPerDoubling, 9)));
        const int rank = static_cast<int>(draw(size()));
        const uint32_t turn = draw(network_turns_ + 3);
        if (turn > 2) {
            const uint64_t before = packets;
            step();
            idle_turns_ = packets != before ? 0 : idle_turns_;
        } else if (turn == 2 && !is_cut(rank) && !stopped.contains(rank)) {
            process(rank).fabric.service().work();
        } else if (!is_cut(rank) && !stopped.contains(rank) && !computing.contains(rank) &&
                   checked(ib_rma_poll(vci(rank))) != 0) {
            idle_turns_ = 0;
            return true;
        }
        return false;
    }
    // Throws if the condition does not come true within a simulated minute.
    template <class Condition>
    void run_until(Condition condition) {
        idle_turns_ = 0;
        for (const auto deadline = clock.now() + std::chrono::minutes(1); !condition();
             take_turn()) {
            if (clock.now() > deadline) {
                fail("the job is stuck");
            }
        }
    }
    void run_for(Clock::duration time) {
        run_until([this, end = clock.now() + time] { return clock.now() >= end; });
    }
    FakeRequest& wait(FakeRequest& request) {
        run_until([&] { return request.done; });
        return request;
    }

    std::set<int> computing;  // ranks that make no MPI call
    std::set<int> stopped;    // and those whose service thread does not run either

private:
    uint32_t network_turns_;
    int idle_turns_ = 0;
};

}  // namespace ib_rma
