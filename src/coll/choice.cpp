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

}  // namespace

Choice::Choice(const Settings& settings)
    : selector_(settings),
      forced_{settings.barrier_algorithm,   settings.bcast_algorithm,
              settings.reduce_algorithm,    settings.allreduce_algorithm,
              settings.allgather_algorithm, settings.alltoall_algorithm},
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
                                                       Counters& counters) const {
    if (!is_enabled_ || (shape.bytes == 0 && collective != Collective::kBarrier)) [[unlikely]] {
        return Algorithm::kMpich;
    }
    if (forced != 0) [[unlikely]] {
        const Algorithm algorithm = algorithms_of(collective)[forced - 1];
        if (applies(collective, algorithm, shape)) {
            return algorithm;
        }
        ++counters.coll_refused;
    }
    const Algorithm algorithm = selector_.choose(collective, shape.ranks, shape.bytes);
    const bool bits_may_differ =
        collective == Collective::kAllreduce && algorithm == Algorithm::kMpich;
    return applies(collective, algorithm, shape) && !bits_may_differ
               ? algorithm
               : fallback_for(collective, shape);
}

Algorithm Choice::choose(Collective collective, const CallShape& shape,
                         const ib_rma_coll_state& state, Counters& counters) const {
    const auto index = static_cast<size_t>(collective);
    const int forced = state.forced[index] != 0 ? state.forced[index] : forced_[index];
    return decide(collective, shape, forced, counters);
}

void Choice::set_hint(ib_rma_coll_state& state, std::string_view key, std::string_view value) {
    for (const Collective collective : kCollectives) {
        if (key == concat("ib_rma_", name_of(collective), "_algorithm")) {
            state.forced[static_cast<size_t>(collective)] = parse_forced(collective, key, value);
        }
    }
}

}  // namespace ib_rma
