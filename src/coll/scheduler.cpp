#include "coll/scheduler.hpp"

#include "coll/patterns.hpp"

namespace ib_rma::coll {
namespace {

static_assert(kCollectives.size() == IB_RMA_COLLECTIVES &&
              static_cast<int>(Collective::kAlltoall) == IB_RMA_ALLTOALL);
static_assert(IB_RMA_COLL_HOSTS_CHOICE + static_cast<int>(Algorithm::kPairwise) ==
              IB_RMA_COLL_PAIRWISE);

using Pattern = Schedule (*)(Team&);

// A broadcast or a reduce lets some ranks run ahead. A full ring holds them back, but messages that
// are set aside would pile up without end, so this much is followed by a barrier.
constexpr int kMostBytesAhead = 512 << 10;

constexpr size_t kLargestKeptBlock = size_t{4} << 20;

Schedule with_barrier(Team& team, Pattern pattern) {
    co_await pattern(team);
    co_await dissemination_barrier(team);
}

void start_small(Team& team, Collective collective, Algorithm algorithm, size_t bytes) {
    static constexpr std::array<Pattern, kCollectives.size()> kPatterns{
        dissemination_barrier,        knomial_bcast,   binomial_reduce,
        recursive_doubling_allreduce, bruck_allgather, direct_alltoall};
    const Pattern pattern = algorithm == Algorithm::kSlots
                                ? kPatterns[static_cast<size_t>(collective)]
                                : bruck_alltoall;
    const bool has_root = collective == Collective::kBcast || collective == Collective::kReduce;
    const size_t length = sizeof(CollectiveFrame) + round_up(bytes, kFrameAlignment);
    int& ahead = team.call().state->bytes_ahead;
    ahead = has_root ? ahead + static_cast<int>(length) : 0;
    if (ahead >= kMostBytesAhead) [[unlikely]] {
        ahead = 0;
        with_barrier(team, pattern);
    } else {
        pattern(team);
    }
}

// Null if the algorithm is left to the host.
[[gnu::noinline]] Pattern large_pattern(const Team& team, Collective collective,
                                        Algorithm algorithm) {
    // With other buffers the core would gain nothing over the host's form of the algorithm.
    const bool is_allgather = collective == Collective::kAllgather;
    const bool is_plain =
        !team.call().in_place && team.input().layout == nullptr &&
        team.output().layout == nullptr &&
        team.input().size * (is_allgather ? team.size() : 1) == team.output().size;
    const auto if_plain = [&](Pattern pattern) { return is_plain ? pattern : nullptr; };
    const bool is_reduce = collective == Collective::kReduce;
    switch (algorithm) {
        case Algorithm::kKnomial:
            return knomial_bcast;
        case Algorithm::kPipelinedTree:
            return [](Team& own) { return pipelined_bcast(own, 2); };
        case Algorithm::kPipelinedChain:
            return [](Team& own) { return pipelined_bcast(own, 1); };
        case Algorithm::kRecursiveDoubling:
            return is_allgather ? if_plain(recursive_doubling_allgather)
                                : recursive_doubling_allreduce;
        case Algorithm::kRing:
            return is_allgather ? if_plain(ring_allgather)
                   : is_reduce  ? ring_reduce
                                : ring_allreduce;
        case Algorithm::kBinomial:
            return is_reduce && team.input().layout == nullptr ? binomial_reduce : nullptr;
        case Algorithm::kScattered:
            return if_plain(direct_alltoall);
        default:
            return nullptr;
    }
}

CallShape shape_of(const Team& team, Collective collective) {
    size_t bytes = collective == Collective::kReduce ? team.input().size : team.output().size;
    if (collective == Collective::kAllgather || collective == Collective::kAlltoall) {
        bytes /= team.size();
    }
    return {.ranks = team.size(),
            .bytes = bytes,
            .element_size = team.call().element_size,
            .in_place = team.call().in_place,
            .has_gaps = team.input().layout != nullptr};
}

}  // namespace

int Scheduler::start(ib_rma_coll_call& call, const Choice& choice) {
    if (idle_.empty()) [[unlikely]] {
        idle_.push_front(teams_.emplace_front(messages_));
    }
    // No other call can start meanwhile, so one that ends at once need not claim the team.
    Team& team = idle_.front();
    IB_RMA_ASSERT(!team.innermost_ && !team.host_has_transfers_ && team.next_ == IB_RMA_COLL_DONE);
    team.call_ = &call;
    team.output_ = to_buffer(call.output);
    team.input_ = to_buffer(call.in_place ? call.output : call.input);
    team.blocks_used_ = 0;

    const auto collective = static_cast<Collective>(call.collective);
    const CallShape shape = shape_of(team, collective);
    const Algorithm algorithm = choice.choose(collective, shape, *call.state, messages_.counters());
    team.uses_small_messages_ =
        algorithm == Algorithm::kSlots || algorithm == Algorithm::kSlotsBruck;
    if (team.uses_small_messages_) {
        start_small(team, collective, algorithm, shape.bytes);
    } else if (const Pattern pattern = large_pattern(team, collective, algorithm)) {
        pattern(team);
    } else {
        return IB_RMA_COLL_HOSTS_CHOICE + static_cast<int>(algorithm);
    }
    if (team.next_ != IB_RMA_COLL_DONE) {
        idle_.pop_front();
        running_.push_back(team);
        call.team = &team;
    }
    return team.next_;
}

int Scheduler::resume(ib_rma_coll_call& call, int step) {
    Team& team = *static_cast<Team*>(call.team);
    // After a poll, the schedule may have reached a part that the host has not seen yet.
    if (step != IB_RMA_COLL_POLL) {
        IB_RMA_ASSERT(step == team.hosts_part_);
        team.hosts_part_ = IB_RMA_COLL_DONE;
    }
    const int next = team.advance(Team::kLooksOfCaller);
    if (next == IB_RMA_COLL_DONE) {
        running_.erase(running_.iterator_to(team));
        idle_.push_front(team);
        for (Team::ScratchBlock& block : std::span(team.blocks_).first(team.blocks_used_)) {
            if (block.size > kLargestKeptBlock) {
                block = {};
            }
        }
    }
    return next;
}

}  // namespace ib_rma::coll
