#pragma once

#include <array>
#include <string_view>

#include "base/counters.hpp"
#include "base/settings.hpp"
#include "coll/algorithms.hpp"
#include "ib_rma/coll.h"
#include "tuning/selector.hpp"

namespace ib_rma {

// Decides which algorithm a call runs: the one that its communicator forces, else the one that the
// settings force, else the selector's. It uses only what all ranks of the call know alike.
class Choice {
public:
    // Throws if the tuning file is refused.
    explicit Choice(const Settings& settings);

    // Equal for two ranks that choose alike.
    uint32_t digest() const;
    void leave_all_to_mpich() { is_enabled_ = false; }

    bool is_enabled() const { return is_enabled_; }
    // Also notes in the call what is forced, for its stages.
    Algorithm choose(ib_rma_coll_call& call, const CallShape& shape, Counters& counters) const;
    // For the stages of `by_node`. The first counts it, too.
    Algorithm among_nodes(Collective collective, const CallShape& shape,
                          const ib_rma_coll_call& call, Counters& counters) const;
    Algorithm within_node(Collective collective, const CallShape& shape) const;
    void count(Collective collective, Algorithm algorithm, Counters& counters) const {
        ++(counters.*calls_[static_cast<size_t>(collective)][static_cast<size_t>(algorithm)]);
    }

    // Ignores keys that are not its own, and throws if the value is not an algorithm's name.
    static void set_hint(ib_rma_coll_state& state, std::string_view key, std::string_view value);

private:
    Algorithm decide(Collective collective, const CallShape& shape, int forced, bool on_one_node,
                     Counters& counters) const;

    Selector selector_;
    // As in a communicator's state: 0 for none, or else 1 + the index in algorithms_of().
    std::array<int, kCollectives.size()> forced_;
    bool is_enabled_;
    std::array<std::array<uint64_t Counters::*, kAlgorithmNames.size()>, kCollectives.size()>
        calls_{};
};

}  // namespace ib_rma
