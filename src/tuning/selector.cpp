#include "tuning/selector.hpp"

#include <atomic>
#include <memory>

#include "tuning/cost_model.hpp"

namespace ib_rma {
namespace {

using tuning::Quadtree;

// Never freed: a program may call a collective from its own exit handlers.
std::array<std::atomic<const Quadtree*>, kCollectives.size()> built_in_trees;

[[gnu::cold, gnu::noinline]] const Quadtree& make_built_in(Collective collective) {
    auto tree = std::make_unique<Quadtree>(build_tree(tuning::CostModel().map(collective)));
    const Quadtree* earlier = nullptr;
    const bool first = built_in_trees[static_cast<size_t>(collective)].compare_exchange_strong(
        earlier, tree.get());
    return first ? *tree.release() : *earlier;
}

tuning::Trees load_trees(const std::string& path) {
    try {
        return path.empty() ? tuning::Trees() : tuning::load(path, tuning::parse_trees);
    } catch (const Error& error) {
        fail(kSettingPrefix, "TUNING_FILE=", error.what());
    }
}

}  // namespace

Selector::Selector(tuning::Trees trees) : trees_(std::move(trees)) {
    trees_.for_each([&](Collective collective, const Quadtree& tree) {
        fingerprint_ = tuning::mix(tuning::mix(fingerprint_, static_cast<uint64_t>(collective)),
                                   tree.fingerprint());
    });
}

Selector::Selector(const Settings& settings) : Selector(load_trees(settings.tuning_file)) {}

const Quadtree& Selector::built_in(Collective collective) {
    const Quadtree* tree =
        built_in_trees[static_cast<size_t>(collective)].load(std::memory_order_acquire);
    return tree != nullptr ? *tree : make_built_in(collective);
}

}  // namespace ib_rma
