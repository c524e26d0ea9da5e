#include "coll/scheduler.hpp"

#include <numeric>

#include "coll/patterns.hpp"
#include "p2p/stream.hpp"

namespace ib_rma::coll {
namespace {

static_assert(kCollectives.size() == IB_RMA_COLLECTIVES &&
              static_cast<int>(Collective::kScan) == IB_RMA_SCAN);
static_assert(Scheduler::kWindow == 8 * sizeof(ib_rma_coll_state::places_taken));
static_assert(kMostDirectRanks * kSlotPayload <= Team::kSlice);

// A call with a root, or a scan, lets some ranks run ahead. A full ring holds them back, but
// messages that are set aside would pile up without end, so this much is followed by a barrier.
constexpr int kMostBytesAhead = 512 << 10;

constexpr size_t kLargestKeptBlock = size_t{4} << 20;
constexpr size_t kMostIdleBytes = size_t{16} << 20;
// Each may take a slice's time, which an application that comes back has to wait.
constexpr int kTeamsPerProgress = 8;

Schedule with_barrier(Team& team, Pattern pattern) {
    co_await pattern(team);
    co_await dissemination_barrier(team);
}

bool lets_ranks_run_ahead(Collective collective) {
    using enum Collective;
    return collective == kBcast || collective == kReduce || collective == kGather ||
           collective == kScatter || collective == kScan;
}

void start_small(Team& team, Collective collective, Pattern pattern, size_t bytes) {
    const size_t length = sizeof(CollectiveFrame) + round_up(bytes, kFrameAlignment);
    int& ahead = team.call().state->bytes_ahead;
    ahead = lets_ranks_run_ahead(collective) ? ahead + static_cast<int>(length) : 0;
    if (ahead >= kMostBytesAhead) [[unlikely]] {
        ahead = 0;
        with_barrier(team, pattern);
    } else {
        pattern(team);
    }
}

const ib_rma_buffer& input_of(const ib_rma_coll_call& call) {
    return call.in_place && call.collective != IB_RMA_SCATTER ? call.output : call.input;
}

Collective collective_of(const ib_rma_coll_call& call) {
    return static_cast<Collective>(call.collective);
}

[[gnu::always_inline]] inline size_t size_of(const ib_rma_coll_call& call) {
    const auto mean = [&](size_t all) { return (all + call.ranks - 1) / call.ranks; };
    switch (call.collective) {
        case IB_RMA_REDUCE:
        case IB_RMA_SCAN:
            return input_of(call).size;
        case IB_RMA_ALLGATHER:
        case IB_RMA_ALLTOALL:
            return mean(call.output.size);
        case IB_RMA_GATHER:
            return call.rank == call.root ? mean(call.output.size) : call.input.size;
        case IB_RMA_SCATTER:
            return call.rank == call.root ? mean(call.input.size) : call.output.size;
        case IB_RMA_REDUCE_SCATTER:
            return mean(input_of(call).size);
        case IB_RMA_ALLGATHERV:
            return mean(std::accumulate(
                call.receives, call.receives + call.ranks, size_t{0},
                [](size_t sum, const ib_rma_coll_block& each) { return sum + each.buffer.size; }));
        default:
            return call.output.size;
    }
}

[[gnu::always_inline]] inline CallShape shape_of(const ib_rma_coll_call& call) {
    const ib_rma_node_map& nodes = call.state->nodes;
    CallShape shape{.ranks = call.ranks,
                    .bytes = size_of(call),
                    .element_size = call.element_size,
                    .in_place = call.in_place,
                    .has_gaps = input_of(call).layout != nullptr,
                    .commutes = !call.is_ordered};
    for (int rank = 0; call.collective == IB_RMA_ALLGATHERV && rank < call.ranks; ++rank) {
        shape.longest_block = std::max(shape.longest_block, call.receives[rank].buffer.size);
    }
    if (nodes.starts != nullptr) {
        shape.nodes = nodes.count;
        shape.most_on_node = nodes.most_ranks;
        shape.fewest_on_node = nodes.fewest_ranks;
        shape.is_in_node_order = nodes.ranks == nullptr;
    }
    return shape;
}

Pattern pattern_of(const ib_rma_coll_request& request) {
    return request.call->collective == IB_RMA_BLOCKS
               ? exchange_blocks
               : coll::pattern_of(collective_of(*request.call),
                                  static_cast<Algorithm>(request.algorithm));
}

uint64_t place_of(const ib_rma_coll_request& request) {
    return request.is_persistent ? 0 : uint64_t{1} << request.sequence % Scheduler::kWindow;
}

}  // namespace

Scheduler::Scheduler(Engine& engine, Sender& sender, Receiver& receiver, const Config& config)
    : counters_(engine.counters()),
      engine_(engine),
      small_(engine, config.most_rings),
      tagged_(engine, sender, receiver, config.context_bits, config.failure_bits) {
    engine.on_progress = [this] { return progress(); };
    engine.keepalive().on_review.emplace_back([this] { watch_sources(nullptr); });
    engine.keepalive().on_broken.emplace_back([this](Endpoint& broken) { watch_sources(&broken); });
}

Scheduler::~Scheduler() {
    for (Teams* list : {&blocking_, &requested_, &idle_}) {
        list->clear_and_dispose([this](Team* team) {
            tagged_.abandon(team->in_flight_);
            delete team;
        });
    }
}

void Scheduler::watch_sources(const Endpoint* only) const {
    for (const Teams* list : {&blocking_, &requested_}) {
        for (const Team& team : *list) {
            tagged_.watch_sources(team.in_flight_, only);
        }
    }
}

// ---- Teams

[[gnu::always_inline]] inline Team& Scheduler::idle_team(ib_rma_coll_call& call,
                                                         const Choice& choice) {
    if (idle_.empty()) [[unlikely]] {
        idle_.push_front(*new Team(small_, tagged_));
    }
    Team& team = idle_.front();
    IB_RMA_ASSERT(!team.innermost_ && team.blocks_used_ == 0 && team.next_ == IB_RMA_COLL_DONE &&
                  team.in_flight_.sends.empty() && team.in_flight_.receives.empty());
    team.choice_ = &choice;
    team.call_ = &call;
    View& view = team.view_;
    view.group.size = call.ranks;
    view.group.rank = call.rank;
    view.root = call.root;
    view.in_place = call.in_place;
    view.input = to_buffer(input_of(call));
    view.output = to_buffer(call.output);
    view.receives = {call.receives, static_cast<size_t>(call.receive_count)};
    team.uses_small_messages_ = team.may_use_small_messages_ = false;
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
    Team& team = idle_team(call, choice);
    if (call.collective == IB_RMA_BLOCKS) {
        if (!choice.is_enabled()) {
            return IB_RMA_COLL_HOSTS_CHOICE;
        }
        ++counters_.coll_blocks;
        exchange_blocks(team);
    } else {
        const Collective collective = collective_of(call);
        const CallShape shape = shape_of(call);
        const Algorithm algorithm = choice.choose(call, shape, counters_);
        choice.count(collective, algorithm, counters_);
        if (algorithm == Algorithm::kMpich) [[unlikely]] {
            return IB_RMA_COLL_HOSTS_CHOICE;
        }
        const Pattern pattern = coll::pattern_of(collective, algorithm);
        team.uses_small_messages_ = is_small(algorithm);
        team.may_use_small_messages_ =
            algorithm == Algorithm::kByNode && shape.bytes <= kSlotPayload;
        if (team.uses_small_messages_ || team.may_use_small_messages_) {
            start_small(team, collective, pattern, shape.bytes);
        } else {
            pattern(team);
        }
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
        IB_RMA_ASSERT(team.awaits_host_);
        team.awaits_host_ = false;
    }
    const int next = team.advance(Team::kLooksOfCaller);
    if (next == IB_RMA_COLL_DONE) {
        retire(team, blocking_);
    }
    return next;
}

// ---- Requests

int Scheduler::prepare(ib_rma_coll_request& request, const Choice& choice) {
    ib_rma_coll_call& call = *request.call;
    if (call.collective == IB_RMA_BLOCKS) {
        return choice.is_enabled() ? IB_RMA_COLL_DONE : IB_RMA_COLL_HOSTS_CHOICE;
    }
    const Algorithm algorithm = choice.choose(call, shape_of(call), counters_);
    request.algorithm = static_cast<uint8_t>(algorithm);
    if (algorithm == Algorithm::kMpich) {
        choice.count(collective_of(call), algorithm, counters_);
        return IB_RMA_COLL_HOSTS_CHOICE;
    }
    return IB_RMA_COLL_DONE;
}

int Scheduler::submit(ib_rma_coll_request& request, const Choice& choice) {
    ib_rma_coll_state& state = *request.call->state;
    choice_ = &choice;
    if (request.call->collective == IB_RMA_BLOCKS) {
        ++counters_.coll_blocks;
    } else {
        choice.count(collective_of(*request.call), static_cast<Algorithm>(request.algorithm),
                     counters_);
    }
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

int Scheduler::resume(ib_rma_coll_request& request) {
    Team& team = *static_cast<Team*>(request.call->team);
    IB_RMA_ASSERT(team.is_with_host_);
    team.is_with_host_ = false;
    team.awaits_host_ = false;
    const int next = run(team);
    if (next == IB_RMA_COLL_DONE) {
        run_ready();
    }
    return next;
}

Team& Scheduler::activate(ib_rma_coll_request& request) {
    ib_rma_coll_call& call = *request.call;
    call.state->places_taken |= place_of(request);
    Team& team = idle_team(call, *choice_);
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
        pattern_of(request)(team);
    }
    const int next = team.next_;
    const bool is_pending = next == IB_RMA_COLL_POLL;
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
    for (int count = 0; !ready_.empty() && count < kTeamsPerProgress; ++count) {
        Team& team = static_cast<Team&>(ready_.front());
        ready_.pop_front();
        if (team.is_with_host_) {
            continue;
        }
        ib_rma_coll_request& request = *team.request_;
        const int step = run(team);
        counters_.coll_served_steps += engine_.is_served() ? 1 : 0;
        if (step != IB_RMA_COLL_PENDING) {
            engine_.tell_host([&request, step] { request.notify(&request, step); });
        }
    }
}

void Scheduler::set_working(Team& team, bool is_working) {
    if (std::exchange(team.counts_as_work_, is_working) != is_working) {
        is_working ? engine_.handover().begin_work() : engine_.handover().end_work();
    }
}

bool Scheduler::progress() {
    bool has_moved = !ready_.empty();
    if (has_moved) {
        if (engine_.is_served()) {
            fesetmode(&floating_point_mode_);
        }
        run_ready();
    }
    // A blocking call asks the host for its peers, and has a caller to take it further.
    if (!engine_.is_served()) {
        for (Team& team : blocking_) {
            has_moved |= team.sliced_.remaining != 0;
            team.advance(1);
        }
    }
    return has_moved;
}

}  // namespace ib_rma::coll
