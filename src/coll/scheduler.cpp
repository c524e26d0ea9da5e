#include "coll/scheduler.hpp"

#include "coll/patterns.hpp"
#include "p2p/stream.hpp"

namespace ib_rma::coll {
namespace {

static_assert(kCollectives.size() == IB_RMA_COLLECTIVES &&
              static_cast<int>(Collective::kAlltoall) == IB_RMA_ALLTOALL);
static_assert(Scheduler::kWindow == 8 * sizeof(ib_rma_coll_state::places_taken));
static_assert(kMostDirectRanks * kSlotPayload <= Team::kSlice);

using Pattern = Schedule (*)(Team&);

// A broadcast or a reduce lets some ranks run ahead. A full ring holds them back, but messages that
// are set aside would pile up without end, so this much is followed by a barrier.
constexpr int kMostBytesAhead = 512 << 10;
// The same for non-blocking calls by the host's messages, whose queues are plain lists.
constexpr uint32_t kMostCallsAhead = 256;

constexpr size_t kLargestKeptBlock = size_t{4} << 20;
constexpr size_t kMostIdleBytes = size_t{16} << 20;
// Each may take a slice's time, which an application that comes back has to wait.
constexpr int kTeamsPerProgress = 8;

Schedule with_barrier(Team& team, Pattern pattern) {
    co_await pattern(team);
    co_await dissemination_barrier(team);
}

bool has_root(Collective collective) {
    return collective == Collective::kBcast || collective == Collective::kReduce;
}

Pattern small_pattern(Collective collective, Algorithm algorithm) {
    static constexpr std::array<Pattern, kCollectives.size()> kPatterns{
        dissemination_barrier, knomial_bcast<kKnomialRadix>,
        binomial_reduce,       recursive_doubling_allreduce,
        bruck_allgather,       direct_alltoall};
    return algorithm == Algorithm::kSlots ? kPatterns[static_cast<size_t>(collective)]
                                          : bruck_alltoall;
}

void start_small(Team& team, Collective collective, Algorithm algorithm, size_t bytes) {
    const Pattern pattern = small_pattern(collective, algorithm);
    const size_t length = sizeof(CollectiveFrame) + round_up(bytes, kFrameAlignment);
    int& ahead = team.call().state->bytes_ahead;
    ahead = has_root(collective) ? ahead + static_cast<int>(length) : 0;
    if (ahead >= kMostBytesAhead) [[unlikely]] {
        ahead = 0;
        with_barrier(team, pattern);
    } else {
        pattern(team);
    }
}

// Of any algorithm but `mpich`.
[[gnu::noinline]] Pattern pattern_of(Collective collective, Algorithm algorithm) {
    const bool is_allgather = collective == Collective::kAllgather;
    const bool is_reduce = collective == Collective::kReduce;
    switch (algorithm) {
        case Algorithm::kDissemination:
            return dissemination_barrier;
        case Algorithm::kBinomial:
            return is_reduce ? binomial_reduce : knomial_bcast<2>;
        case Algorithm::kKnomial:
            return knomial_bcast<kKnomialRadix>;
        case Algorithm::kPipelinedTree:
            return [](Team& team) { return pipelined_bcast(team, 2); };
        case Algorithm::kPipelinedChain:
            return [](Team& team) { return pipelined_bcast(team, 1); };
        case Algorithm::kScatterDoubling:
            return scatter_doubling_bcast;
        case Algorithm::kScatterRing:
            return scatter_ring_bcast;
        case Algorithm::kRabenseifner:
            return is_reduce ? rabenseifner_reduce : rabenseifner_allreduce;
        case Algorithm::kRecursiveDoubling:
            return is_allgather ? recursive_doubling_allgather : recursive_doubling_allreduce;
        case Algorithm::kRing:
            return is_allgather ? ring_allgather : is_reduce ? ring_reduce : ring_allreduce;
        case Algorithm::kBruck:
            return is_allgather ? bruck_allgather : bruck_alltoall;
        case Algorithm::kScattered:
            return direct_alltoall;
        case Algorithm::kPairwise:
            return pairwise_alltoall;
        default:
            return small_pattern(collective, algorithm);
    }
}

const ib_rma_buffer& input_of(const ib_rma_coll_call& call) {
    return call.in_place ? call.output : call.input;
}

Collective collective_of(const ib_rma_coll_call& call) {
    return static_cast<Collective>(call.collective);
}

[[gnu::always_inline]] inline CallShape shape_of(const ib_rma_coll_call& call) {
    const Collective collective = collective_of(call);
    size_t bytes = collective == Collective::kReduce ? input_of(call).size : call.output.size;
    if (collective == Collective::kAllgather || collective == Collective::kAlltoall) {
        bytes /= call.ranks;
    }
    return {.ranks = call.ranks,
            .bytes = bytes,
            .element_size = call.element_size,
            .in_place = call.in_place,
            .has_gaps = input_of(call).layout != nullptr};
}

bool uses_adapter(const ib_rma_coll_request& request) {
    return request.call->state->map.addresses != nullptr;
}

void begin_schedule(Team& team, const ib_rma_coll_request& request) {
    const Collective collective = collective_of(team.call());
    const Pattern pattern = pattern_of(collective, static_cast<Algorithm>(request.algorithm));
    if (has_root(collective) && !request.is_persistent && !uses_adapter(request) &&
        (request.sequence + 1) % kMostCallsAhead == 0) {
        with_barrier(team, pattern);
    } else {
        pattern(team);
    }
}

uint64_t place_of(const ib_rma_coll_request& request) {
    return request.is_persistent ? 0 : uint64_t{1} << request.sequence % Scheduler::kWindow;
}

}  // namespace

Scheduler::Scheduler(Engine& engine, Sender& sender, Receiver& receiver, const Config& config)
    : counters_(engine.counters()),
      engine_(&engine),
      small_(std::in_place, engine, config.most_rings),
      tagged_(std::in_place, engine, sender, receiver, config.context_bits, config.failure_bits) {
    engine.on_progress = [this] { return progress(); };
    engine.keepalive().on_review.emplace_back([this] { watch_sources(nullptr); });
    engine.keepalive().on_broken.emplace_back([this](Endpoint& broken) { watch_sources(&broken); });
}

Scheduler::~Scheduler() {
    for (Teams* list : {&blocking_, &requested_, &idle_}) {
        list->clear_and_dispose([this](Team* team) {
            if (tagged_) {
                tagged_->abandon(team->in_flight_);
            }
            delete team;
        });
    }
}

void Scheduler::watch_sources(const Endpoint* only) const {
    for (const Teams* list : {&blocking_, &requested_}) {
        for (const Team& team : *list) {
            team.tagged_->watch_sources(team.in_flight_, only);
        }
    }
}

// ---- Teams

[[gnu::always_inline]] inline Team& Scheduler::idle_team() {
    if (idle_.empty()) [[unlikely]] {
        idle_.push_front(*new Team(small_ ? &*small_ : nullptr, tagged_ ? &*tagged_ : nullptr));
    }
    Team& team = idle_.front();
    IB_RMA_ASSERT(!team.innermost_ && !team.host_has_transfers_ && team.next_ == IB_RMA_COLL_DONE &&
                  team.in_flight_.sends.empty() && team.in_flight_.receives.empty());
    team.blocks_used_ = 0;
    return team;
}

inline void Scheduler::claim(Team& team, Teams& list) {
    idle_.pop_front();
    idle_bytes_ -= team.idle_bytes_;
    list.push_back(team);
    ++claimed_;
    team.call_->team = &team;
}

inline void Scheduler::retire(Team& team, Teams& list) {
    list.erase(list.iterator_to(team));
    --claimed_;
    if (team.scratch_bytes_ > kLargestKeptBlock) [[unlikely]] {
        for (Team::ScratchBlock& block : team.blocks_) {
            if (block.size > kLargestKeptBlock) {
                team.resize(block, 0);
            }
        }
    }
    // Those that have been idle longest go first.
    team.idle_bytes_ = sizeof(Team) + team.scratch_bytes_;
    for (idle_bytes_ += team.idle_bytes_; idle_bytes_ > kMostIdleBytes && !idle_.empty();) {
        idle_bytes_ -= idle_.back().idle_bytes_;
        idle_.pop_back_and_dispose(std::default_delete<Team>());
    }
    idle_.push_front(team);
}

// ---- Blocking calls

int Scheduler::start(ib_rma_coll_call& call, const Choice& choice) {
    // No other call can start meanwhile, so one that ends at once need not claim the team.
    Team& team = idle_team();
    team.call_ = &call;
    team.output_ = to_buffer(call.output);
    team.input_ = to_buffer(input_of(call));

    const Collective collective = collective_of(call);
    const CallShape shape = shape_of(call);
    const Algorithm algorithm = choice.choose(collective, shape, *call.state, counters_);
    choice.count(collective, algorithm, counters_);
    team.uses_small_messages_ =
        algorithm == Algorithm::kSlots || algorithm == Algorithm::kSlotsBruck;
    if (team.uses_small_messages_) {
        start_small(team, collective, algorithm, shape.bytes);
    } else if (algorithm != Algorithm::kMpich) {
        pattern_of(collective, algorithm)(team);
    } else {
        return IB_RMA_COLL_HOSTS_CHOICE;
    }
    if (team.next_ != IB_RMA_COLL_DONE) {
        claim(team, blocking_);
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
        retire(team, blocking_);
    }
    return next;
}

// ---- Requests

int Scheduler::prepare(ib_rma_coll_request& request, const Choice& choice) {
    const ib_rma_coll_call& call = *request.call;
    const Algorithm algorithm =
        choice.choose(collective_of(call), shape_of(call), *call.state, counters_);
    request.algorithm = static_cast<uint8_t>(algorithm);
    if (algorithm == Algorithm::kMpich) {
        choice.count(collective_of(call), algorithm, counters_);
        return IB_RMA_COLL_HOSTS_CHOICE;
    }
    return IB_RMA_COLL_DONE;
}

int Scheduler::submit(ib_rma_coll_request& request, const Choice& choice) {
    ib_rma_coll_state& state = *request.call->state;
    choice.count(collective_of(*request.call), static_cast<Algorithm>(request.algorithm),
                 counters_);
    ++(request.is_persistent ? counters_.coll_persistent : counters_.coll_nonblocking);
    fegetmode(&floating_point_mode_);
    if (!request.is_persistent) {
        request.sequence = state.submitted++;
        if (state.first_queued != nullptr || (state.places_taken & place_of(request)) != 0) {
            request.next = nullptr;
            (state.first_queued != nullptr ? state.last_queued->next : state.first_queued) =
                &request;
            state.last_queued = &request;
            ++counters_.coll_queued;
            return IB_RMA_COLL_PENDING;
        }
    }
    return run(activate(request));
}

int Scheduler::resume(ib_rma_coll_request& request, int step) {
    Team& team = *static_cast<Team*>(request.call->team);
    IB_RMA_ASSERT(team.is_with_host_ && step == team.next_);
    team.is_with_host_ = false;
    if (step != IB_RMA_COLL_POLL) {
        team.hosts_part_ = IB_RMA_COLL_DONE;
    }

    const int next = run(team);
    if (next == IB_RMA_COLL_DONE) {
        run_ready();
    }
    return next;
}

Team& Scheduler::activate(ib_rma_coll_request& request) {
    ib_rma_coll_call& call = *request.call;
    call.state->places_taken |= place_of(request);
    Team& team = idle_team();
    team.call_ = &call;
    team.output_ = to_buffer(call.output);
    team.input_ = to_buffer(input_of(call));
    team.uses_small_messages_ = false;
    team.request_ = &request;
    team.has_begun_ = false;
    team.ready = &ready_;
    claim(team, requested_);
    return team;
}

// Takes a request as far as it goes, and returns what the host has to do about it.
int Scheduler::run(Team& team) {
    ib_rma_coll_request& request = *team.request_;
    if (std::exchange(team.has_begun_, true)) {
        team.advance(0);
    } else {
        begin_schedule(team, request);
    }
    const int next = team.next_;
    const bool is_pending = next == IB_RMA_COLL_POLL && uses_adapter(request);
    set_working(team, is_pending);
    if (is_pending) {
        return IB_RMA_COLL_PENDING;
    }
    team.Waiter::unlink();
    if (next != IB_RMA_COLL_DONE) {
        team.is_with_host_ = true;
        return next;
    }
    team.request_ = nullptr;
    team.ready = nullptr;
    retire(team, requested_);

    ib_rma_coll_state& state = *request.call->state;
    state.places_taken &= ~place_of(request);
    while (state.first_queued != nullptr &&
           (state.places_taken & place_of(*state.first_queued)) == 0) {
        Team& follower = activate(*std::exchange(state.first_queued, state.first_queued->next));
        set_working(follower, true);
        follower.wake();
    }
    return IB_RMA_COLL_DONE;
}

void Scheduler::run_ready() {
    for (int count = 0; !ready_.empty() && (count < kTeamsPerProgress || engine_ == nullptr);
         ++count) {
        Team& team = static_cast<Team&>(ready_.front());
        ready_.pop_front();
        if (team.is_with_host_) {
            continue;
        }
        ib_rma_coll_request& request = *team.request_;
        const int step = run(team);
        if (engine_ == nullptr) {
            request.notify(&request, step);
            continue;
        }
        counters_.coll_served_steps += engine_->is_served() ? 1 : 0;
        if (step != IB_RMA_COLL_PENDING) {
            engine_->tell_host([&request, step] { request.notify(&request, step); });
        }
    }
}

void Scheduler::set_working(Team& team, bool is_working) {
    if (engine_ != nullptr && std::exchange(team.counts_as_work_, is_working) != is_working) {
        is_working ? engine_->handover().begin_work() : engine_->handover().end_work();
    }
}

bool Scheduler::progress() {
    bool has_moved = !ready_.empty();
    if (has_moved) {
        if (engine_->is_served()) {
            fesetmode(&floating_point_mode_);
        }
        run_ready();
    }
    // A blocking call asks the host for its peers, and has a caller to take it further.
    if (!engine_->is_served()) {
        for (Team& team : blocking_) {
            has_moved |= team.sliced_.remaining != 0;
            team.advance(1);
        }
    }
    return has_moved;
}

}  // namespace ib_rma::coll
