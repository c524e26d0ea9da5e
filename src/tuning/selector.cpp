#include "tuning/selector.hpp"

#include <atomic>
#include <memory>

#include "tuning/cost_model.hpp"

namespace ib_rma {
namespace {

using tuning::DecisionTable;

// Never freed: a program may call a collective from its own exit handlers.
using Place = std::atomic<const DecisionTable*>;
std::array<Place, tuning::kSubjects.size()> built_in_tables;

[[gnu::cold, gnu::noinline]] const DecisionTable& make_built_in(tuning::Subject subject,
                                                                Place& place) {
    auto table = std::make_unique<DecisionTable>(tuning::built_in_tree(subject));
    const DecisionTable* earlier = nullptr;
    return place.compare_exchange_strong(earlier, table.get()) ? *table.release() : *earlier;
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
    trees.for_each([&](tuning::Subject subject, const tuning::Quadtree& tree) {
        tables_[subject].emplace(tree);
        fingerprint_ = tuning::mix(tuning::mix(fingerprint_, subject.index()), tree.fingerprint());
    });
}

Selector::Selector(const Settings& settings) : Selector(load_trees(settings.tuning_file)) {}

const DecisionTable& Selector::built_in(tuning::Subject subject) {
    Place& place = built_in_tables[subject.index()];
    const DecisionTable* table = place.load(std::memory_order_acquire);
    return table != nullptr ? *table : make_built_in(subject, place);
}

}  // namespace ib_rma
