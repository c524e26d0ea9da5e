#include "coll/choice.hpp"

#include <boost/crc.hpp>

#include "base/assert.hpp"
#include "base/error.hpp"

namespace ib_rma {
namespace {

int parse_forced(Collective collective, std::string_view key, std::string_view value) {
    std::string valid = "auto";
    int number = 0;
    for (const Algorithm algorithm : algorithms_of(collective)) {
        ++number;
        if (name_of(algorithm) == value) {
            return number;
        }
        valid += concat(", ", name_of(algorithm));
    }
    if (value != "auto") {
        fail("the info key ", key, "=", value, " is ignored. Use one of: ", valid, ".");
    }
    return 0;
}

// Up to here a block's message costs more than copying it thrice.
constexpr size_t kLongestGatheredBlock = 512;
// Beyond this, a ring also crosses the network once for each node, and spares a copy.
constexpr size_t kMostGatheredBytes = size_t{16} << 20;

bool goes_by_node(Collective collective, const CallShape& shape, int forced) {
    const Algorithm wanted =
        forced != 0 ? algorithms_of(collective)[forced - 1] : Algorithm::kByNode;
    if (collective > Collective::kAlltoall || wanted == Algorithm::kMpich ||
        !applies(collective, Algorithm::kByNode, shape)) {
        return false;
    }
    if (collective < Collective::kAllgather || forced != 0) {
        return collective < Collective::kAllgather || wanted == Algorithm::kByNode;
    }
    return collective == Collective::kAlltoall
               ? shape.bytes <= kLongestGatheredBlock
               : shape.bytes <= std::min(kLongestShortBlock, kMostGatheredBytes / shape.ranks);
}

// What the trees cannot see of an allgather.
Algorithm corrected(Algorithm chosen, const CallShape& shape) {
    // A ring takes its longest block's time at every hop.
    if (shape.longest_block > std::max(8 * shape.bytes, kLongestShortBlock)) {
        return Algorithm::kBruck;
    }
    // The others bring all the data into a node once for each of its ranks.
    return shape.nodes != 0 && shape.bytes * shape.most_on_node >= kLongestShortBlock
               ? Algorithm::kRing
               : chosen;
}

}  // namespace

Choice::Choice(const Settings& settings)
    : selector_(settings),
      forced_{settings.barrier_algorithm,    settings.bcast_algorithm,
              settings.reduce_algorithm,     settings.allreduce_algorithm,
              settings.allgather_algorithm,  settings.alltoall_algorithm,
              settings.gather_algorithm,     settings.scatter_algorithm,
              settings.allgatherv_algorithm, settings.reduce_scatter_algorithm,
              settings.scan_algorithm},
      is_enabled_(settings.mode == Mode::kNative) {
    for (const Collective collective : kCollectives) {
        for (const Algorithm algorithm : algorithms_of(collective)) {
            const std::string name =
                concat("ib_rma_coll_", name_of(collective), "_", name_of(algorithm));
            const auto* counter = std::ranges::find(kCounters, name, &CounterInfo::name);
            IB_RMA_ASSERT(counter != kCounters.end());
            calls_[static_cast<size_t>(collective)][static_cast<size_t>(algorithm)] =
                counter->field;
        }
    }
}

uint32_t Choice::digest() const {
    const uint64_t decisions = selector_.fingerprint();
    boost::crc_32_type sum;
    sum.process_bytes(&decisions, sizeof(decisions));
    sum.process_bytes(forced_.data(), sizeof(forced_));
    return is_enabled_ ? sum.checksum() : 0;
}

[[gnu::always_inline]] inline Algorithm Choice::decide(Collective collective,
                                                       const CallShape& shape, int forced,
                                                       bool on_one_node, Counters& counters) const {
    if (forced != 0) [[unlikely]] {
        const Algorithm algorithm = algorithms_of(collective)[forced - 1];
        if (applies(collective, algorithm, shape)) {
            return algorithm;
        }
        ++counters.coll_refused;
    }
    const Algorithm algorithm =
        selector_.choose({collective, on_one_node}, shape.ranks, shape.bytes);
    const bool bits_may_differ =
        collective == Collective::kAllreduce && algorithm == Algorithm::kMpich;
    return applies(collective, algorithm, shape) && !bits_may_differ
               ? algorithm
               : fallback_for(collective, shape);
}

Algorithm Choice::choose(ib_rma_coll_call& call, const CallShape& shape, Counters& counters) const {
    const auto collective = static_cast<Collective>(call.collective);
    if (!is_enabled_ || (shape.bytes == 0 && collective != Collective::kBarrier)) [[unlikely]] {
        return Algorithm::kMpich;
    }
    const int own = call.state->forced[call.collective];
    call.forced = own != 0 ? own : forced_[call.collective];
    if (shape.nodes != 0 && goes_by_node(collective, shape, call.forced)) [[unlikely]] {
        return Algorithm::kByNode;
    }
    const Algorithm chosen =
        decide(collective, shape, call.forced, call.state->nodes.count == 1, counters);
    const bool gathers_all =
        collective == Collective::kAllgather || collective == Collective::kAllgatherv;
    return gathers_all && call.forced == 0 ? corrected(chosen, shape) : chosen;
}

Algorithm Choice::among_nodes(Collective collective, const CallShape& shape,
                              const ib_rma_coll_call& call, Counters& counters) const {
    const bool is_forced = collective == static_cast<Collective>(call.collective) &&
                           call.forced != 0 &&
                           algorithms_of(collective)[call.forced - 1] != Algorithm::kByNode;
    const Algorithm wanted =
        decide(collective, shape, is_forced ? call.forced : 0, false, counters);
    const Algorithm algorithm =
        wanted != Algorithm::kMpich ? wanted : fallback_for(collective, shape);
    count(collective, algorithm, counters);
    return algorithm;
}

Algorithm Choice::within_node(Collective collective, const CallShape& shape) const {
    const Algorithm wanted = selector_.choose({collective, true}, shape.ranks, shape.bytes);
    return wanted != Algorithm::kMpich && applies(collective, wanted, shape)
               ? wanted
               : fallback_for(collective, shape);
}

void Choice::set_hint(ib_rma_coll_state& state, std::string_view key, std::string_view value) {
    for (const Collective collective : kCollectives) {
        if (key == concat("ib_rma_", name_of(collective), "_algorithm")) {
            state.forced[static_cast<size_t>(collective)] = parse_forced(collective, key, value);
        }
    }
}

}  // namespace ib_rma
