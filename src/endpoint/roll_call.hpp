#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

namespace ib_rma {

class Endpoint;
class Engine;

// Finds the lost peers of endpoints that retry for ever. One whose completions have stopped
// probes the peer's adapter by its Keepalive.
class RollCall {
public:
    static constexpr std::chrono::milliseconds kInterval{250};

    explicit RollCall(Engine& engine) : engine_(engine) {}

    // Looks at the endpoints if that is due. It must not be called within a poll.
    void attend(int64_t now_in_milliseconds) {
        if (now_in_milliseconds >= look_at_) [[unlikely]] {
            look(now_in_milliseconds);
        }
    }
    // Whether a later look can find anything.
    bool has_work() const;

private:
    struct Stall {
        uint64_t completed = 0;
        int64_t looks = 0;
    };

    void look(int64_t now);
    static bool awaits_completion(const Endpoint& endpoint);
    void give_up(Endpoint& endpoint);

    Engine& engine_;
    int64_t look_at_ = 0;
    std::vector<Stall> stalls_;  // by endpoint
};

}  // namespace ib_rma
