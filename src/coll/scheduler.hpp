#pragma once

#include <cfenv>

#include "coll/choice.hpp"
#include "coll/team.hpp"

namespace ib_rma::coll {

// Starts the collectives of one VCI, and advances those that are under way.
class Scheduler {
public:
    // So many non-blocking calls of a communicator run at once, and the later ones wait their turn.
    // That bounds their scratch memory and their receives. All ranks start them in one order, so
    // the oldest can always end.
    static constexpr uint32_t kWindow = 64;

    struct Config {
        uint32_t most_rings = 0;    // see SmallMessages
        uint32_t context_bits = 0;  // and TaggedMessages
        uint32_t failure_bits = 0;
    };

    Scheduler(Engine& engine, Sender& sender, Receiver& receiver, const Config& config);
    Scheduler(const Scheduler&) = delete;
    Scheduler& operator=(const Scheduler&) = delete;
    ~Scheduler();

    // As the functions of ib_rma/coll.h.
    int start(ib_rma_coll_call& call, const Choice& choice);
    int resume(ib_rma_coll_call& call, int step);
    int prepare(ib_rma_coll_request& request, const Choice& choice);
    int submit(ib_rma_coll_request& request, const Choice& choice);
    int resume(ib_rma_coll_request& request);

    // Calls visit(call, is_blocking, awaited) for each that is under way. `awaited` is the endpoint
    // that holds it up, or null.
    template <class Visit>
    void for_each_call(Visit visit) const {
        for (const Teams* list : {&blocking_, &requested_}) {
            for (const Team& team : *list) {
                visit(team.call(), list == &blocking_, team.awaited());
            }
        }
    }
    bool is_idle() const { return claimed_ == 0; }
    // Follows a poll, on either thread. True if a call went on.
    bool progress();

private:
    using Teams = boost::intrusive::list<Team, boost::intrusive::constant_time_size<false>>;

    Team& idle_team(ib_rma_coll_call& call, const Choice& choice);
    void claim(Team& team, Teams& list);
    void retire(Team& team, Teams& list);
    Team& activate(ib_rma_coll_request& request);
    int run(Team& team);
    void run_ready();
    void set_working(Team& team, bool is_working);
    void watch_sources(const Endpoint* only) const;

    Counters& counters_;
    Engine& engine_;
    SmallMessages small_;
    TaggedMessages tagged_;
    const Choice* choice_ = nullptr;     // of its requests
    Teams blocking_, requested_, idle_;  // which own the teams
    Waiter::List ready_;                 // some of requested_
    size_t claimed_ = 0;                 // teams that are not idle
    size_t idle_bytes_ = 0;
    // The program's at its last request. The service thread must round as the other ranks do.
    femode_t floating_point_mode_{};
};

}  // namespace ib_rma::coll
