#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "endpoint/endpoint.hpp"
#include "endpoint/queue_pair_budget.hpp"

namespace ib_rma {

// An engine's RC queue pairs: it makes them by handshakes, within the process's budget, and closes
// the least recently used to make room.
class ConnectionManager {
public:
    explicit ConnectionManager(Engine& engine);
    // Once the engine has an adapter.
    void attach();

    // For an endpoint that has no other way, or does not know its peer's DC target yet.
    void open(Endpoint& endpoint);
    // For one that is busy on DC, if both ends have a queue pair to spare.
    void promote(Endpoint& endpoint);
    // At the start of a job, when silence means that the peer cannot be reached.
    void demand_answer(Endpoint& endpoint);
    // False if it could not be sent.
    bool nudge(Endpoint& endpoint);
    // Traffic shows that the peer has connected.
    void confirm(Endpoint& endpoint);
    void destroy_queue_pair(Endpoint& endpoint);
    // Comes about once a second, so that it knows which are idle.
    void note_activity(Clock::time_point now);
    // The endpoints that have one.
    const std::vector<Endpoint*>& connected() const { return with_queue_pair_; }

    // From any thread.
    void post(const Handshake& message);
    bool is_busy() const { return is_busy_; }
    // Answers and repeats handshakes. True if any had arrived.
    bool progress();
    std::optional<Clock::time_point> next_timer() const;

private:
    using Kind = Handshake::Kind;

    // A peer that wants to connect.
    struct Request {
        Endpoint* endpoint;
        QueuePairAddress queue_pair;
        PortAddress port;
    };

    Handshake message_for(const Endpoint& endpoint, Kind kind) const;
    void answer(const Endpoint& endpoint, Kind kind, const Handshake& question);
    void send(Endpoint& endpoint, bool wants_reply);
    void handle(const Handshake& message);
    void on_connect(Endpoint& endpoint, const Handshake& message);
    void begin_handshake(Endpoint& endpoint);
    void end_half_open(RcState& rc);
    bool create_queue_pair(Endpoint& endpoint, bool is_half_open, bool is_optional);
    bool connect(const Request& request);
    void give_up(Endpoint& endpoint, const std::string& cause);
    bool keep_waiting(Endpoint& endpoint, Clock::time_point now);
    void make_way(Endpoint& endpoint);
    void run_timers();

    bool serve_request();
    bool serve_opening();
    void serve_queues();
    void make_room(size_t wanted, Clock::duration least_idle);
    void note_busy();

    Engine& engine_;
    QueuePairBudget& budget_;
    QueuePairBudget::Share* share_ = nullptr;
    std::mutex mutex_;  // innermost, and only for the inbox
    std::vector<Handshake> inbox_;

    std::vector<Endpoint*> with_queue_pair_;
    std::vector<Endpoint*> connecting_;
    std::deque<Request> requests_;
    std::deque<Endpoint*> opening_;
    uint32_t half_open_ = 0;
    bool is_busy_ = false;
    bool is_short_ = false;  // of queue pairs
    Clock::time_point retry_at_;
};

}  // namespace ib_rma
