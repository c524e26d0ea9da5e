#include "coll/run.hpp"

#include "coll/patterns.hpp"
#include "p2p/active_messages.hpp"

namespace ib_rma {
namespace {

static_assert(kCollectives.size() == IB_RMA_COLLECTIVES &&
              static_cast<int>(Collective::kAlltoall) == IB_RMA_ALLTOALL);

// A broadcast or a reduce lets some ranks run ahead. Slots hold them back, but messages that bypass
// the slots or are set aside would pile up without end, so this much is followed by a barrier.
constexpr int kMostBytesAhead = 512 << 10;

class Runner {
public:
    explicit Runner(ib_rma_coll_call& call)
        : call_(call),
          collective_(static_cast<Collective>(call.collective)),
          output_(to_buffer(call.output)),
          input_(call.in_place ? output_ : to_buffer(call.input)) {}

    Collective collective() const { return collective_; }

    CallShape shape() const {
        size_t bytes = collective_ == Collective::kReduce ? input_.size : output_.size;
        if (collective_ == Collective::kAllgather || collective_ == Collective::kAlltoall) {
            bytes /= call_.ranks;
        }
        return {.ranks = call_.ranks,
                .bytes = bytes,
                .element_size = call_.element_size,
                .in_place = call_.in_place,
                .has_gaps = input_.layout != nullptr};
    }

    void in_slots(Algorithm algorithm, Team& team) const {
        switch (collective_) {
            case Collective::kBarrier:
                dissemination_barrier(team);
                break;
            case Collective::kBcast:
                knomial_bcast(team, output_, call_.root);
                limit_running_ahead(team, output_.size);
                return;
            case Collective::kReduce:
                binomial_reduce(team, input_, output_, call_.root);
                limit_running_ahead(team, input_.size);
                return;
            case Collective::kAllreduce:
                recursive_doubling_allreduce(team, input_, output_);
                break;
            case Collective::kAllgather:
                bruck_allgather(team, input_, output_);
                break;
            case Collective::kAlltoall:
                (algorithm == Algorithm::kSlots ? direct_alltoall : bruck_alltoall)(team, input_,
                                                                                    output_);
                break;
        }
        call_.state->bytes_ahead = 0;
    }

    [[gnu::noinline]] int by_messages(Algorithm algorithm) const {
        Team team(call_, nullptr);
        switch (algorithm) {
            case Algorithm::kKnomial:
                knomial_bcast(team, output_, call_.root);
                return IB_RMA_COLL_DONE;
            case Algorithm::kPipelinedTree:
                pipelined_bcast(team, output_, call_.root, 2);
                return IB_RMA_COLL_DONE;
            case Algorithm::kPipelinedChain:
                pipelined_bcast(team, output_, call_.root, 1);
                return IB_RMA_COLL_DONE;
            case Algorithm::kRecursiveDoubling:
                if (collective_ == Collective::kAllgather) {
                    return if_plain(recursive_doubling_allgather, team,
                                    IB_RMA_COLL_RECURSIVE_DOUBLING);
                }
                recursive_doubling_allreduce(team, input_, output_);
                return IB_RMA_COLL_DONE;
            case Algorithm::kRing:
                return ring(team);
            case Algorithm::kDissemination:
                return IB_RMA_COLL_DISSEMINATION;
            case Algorithm::kBinomial:
                if (collective_ != Collective::kReduce || input_.layout != nullptr) {
                    return IB_RMA_COLL_BINOMIAL;
                }
                binomial_reduce(team, input_, output_, call_.root);
                return IB_RMA_COLL_DONE;
            case Algorithm::kScatterDoubling:
                return IB_RMA_COLL_SCATTER_DOUBLING;
            case Algorithm::kScatterRing:
                return IB_RMA_COLL_SCATTER_RING;
            case Algorithm::kRabenseifner:
                return IB_RMA_COLL_RABENSEIFNER;
            case Algorithm::kBruck:
                return IB_RMA_COLL_BRUCK;
            case Algorithm::kScattered:
                return if_plain(scattered_alltoall, team, IB_RMA_COLL_SCATTERED);
            case Algorithm::kPairwise:
                return IB_RMA_COLL_PAIRWISE;
            default:
                return IB_RMA_COLL_HOSTS_CHOICE;
        }
    }

private:
    // With other buffers the core would gain nothing over the host's form of the algorithm.
    int if_plain(void (*pattern)(Team&, const Buffer&, const Buffer&), Team& team,
                 int hosts_form) const {
        const size_t copies = collective_ == Collective::kAllgather ? call_.ranks : 1;
        if (call_.in_place || input_.layout != nullptr || output_.layout != nullptr ||
            input_.size * copies != output_.size) {
            return hosts_form;
        }
        pattern(team, input_, output_);
        return IB_RMA_COLL_DONE;
    }

    int ring(Team& team) const {
        if (collective_ == Collective::kAllgather) {
            return if_plain(ring_allgather, team, IB_RMA_COLL_RING);
        }
        if (collective_ == Collective::kReduce) {
            ring_reduce(team, input_, output_, call_.root);
        } else {
            ring_allreduce(team, input_, output_);
        }
        return IB_RMA_COLL_DONE;
    }

    void limit_running_ahead(Team& team, size_t bytes) const {
        int& ahead = call_.state->bytes_ahead;
        ahead += static_cast<int>(sizeof(FrameHeader) + round_up(bytes, kFrameAlignment));
        if (ahead >= kMostBytesAhead) [[unlikely]] {
            dissemination_barrier(team);
            ahead = 0;
        }
    }

    ib_rma_coll_call& call_;
    Collective collective_;
    Buffer output_;
    Buffer input_;
};

}  // namespace

int run_collective(ib_rma_coll_call& call, const Choice& choice, Mailboxes& mailboxes,
                   Counters& counters) {
    const Runner runner(call);
    const Algorithm algorithm =
        choice.choose(runner.collective(), runner.shape(), *call.state, counters);
    if (algorithm != Algorithm::kSlots && algorithm != Algorithm::kSlotsBruck) {
        return runner.by_messages(algorithm);
    }
    Team team(call, &mailboxes);
    runner.in_slots(algorithm, team);
    counters.coll_slot_rounds += team.rounds();
    return IB_RMA_COLL_DONE;
}

}  // namespace ib_rma
