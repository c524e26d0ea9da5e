#include "tuning/selector.hpp"

#include <atomic>
#include <memory>

#include "tuning/cost_model.hpp"

namespace ib_rma {
namespace {

using tuning::DecisionTable;

// Never freed: a program may call a collective from its own exit handlers.
std::array<std::atomic<const DecisionTable*>, kCollectives.size()> built_in_tables;

[[gnu::cold, gnu::noinline]] const DecisionTable& make_built_in(Collective collective) {
    auto table = std::make_unique<DecisionTable>(build_tree(tuning::CostModel().map(collective)));
    const DecisionTable* earlier = nullptr;
    const bool first = built_in_tables[static_cast<size_t>(collective)].compare_exchange_strong(
        earlier, table.get());
    return first ? *table.release() : *earlier;
}

tuning::Trees load_trees(const std::string& path) {
    try {
        return path.empty() ? tuning::Trees() : tuning::load(path, tuning::parse_trees);
    } catch (const Error& error) {
        fail(kSettingPrefix, "TUNING_FILE=", error.what());
    }
}

}  // namespace

Selector::Selector(const tuning::Trees& trees) {
    trees.for_each([&](Collective collective, const tuning::Quadtree& tree) {
        tables_[collective].emplace(tree);
        fingerprint_ = tuning::mix(tuning::mix(fingerprint_, static_cast<uint64_t>(collective)),
                                   tree.fingerprint());
    });
}

Selector::Selector(const Settings& settings) : Selector(load_trees(settings.tuning_file)) {}

const DecisionTable& Selector::built_in(Collective collective) {
    const DecisionTable* table =
        built_in_tables[static_cast<size_t>(collective)].load(std::memory_order_acquire);
    return table != nullptr ? *table : make_built_in(collective);
}

}  // namespace ib_rma
