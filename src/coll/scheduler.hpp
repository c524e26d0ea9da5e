#pragma once

#include <forward_list>

#include "coll/choice.hpp"
#include "coll/team.hpp"

namespace ib_rma::coll {

// Starts the collectives of one VCI, and advances those that are under way.
class Scheduler {
public:
    Scheduler(Engine& engine, uint32_t most_rings) : messages_(engine, most_rings) {}
    Scheduler(const Scheduler&) = delete;
    Scheduler& operator=(const Scheduler&) = delete;
    ~Scheduler() = default;

    // As ib_rma_coll_start and ib_rma_coll_resume.
    int start(ib_rma_coll_call& call, const Choice& choice);
    int resume(ib_rma_coll_call& call, int step);
    bool is_idle() const { return running_.empty(); }
    // Follows a poll. Each call goes on until it ends, has to wait, or needs the host.
    void progress() {
        for (Team& team : running_) {
            team.advance(1);
        }
    }

private:
    SmallMessages messages_;
    std::forward_list<Team> teams_;
    boost::intrusive::list<Team, boost::intrusive::constant_time_size<false>> running_, idle_;
};

}  // namespace ib_rma::coll
