// The input is a tuning file. What its parser accepts must be fit for every use.
#include <climits>

#include "test/fuzz/targets.hpp"
#include "tools/tune/measurements.hpp"
#include "tools/tune/output.hpp"
#include "tuning/selector.hpp"

namespace ib_rma::fuzz {
namespace {

using tuning::Measurements;
using tuning::Trees;

template <class Parser>
auto parsed(Input input, Parser parse) -> std::optional<decltype(parse(""))> {
    try {
        return parse({reinterpret_cast<const char*>(input.data()), input.size()});
    } catch (const Error&) {
        return std::nullopt;
    }
}

void use(const Trees& trees, const Measurements& measurements) {
    const Selector selector(trees);
    trees.for_each([&](tuning::Subject subject, const tuning::Quadtree& /*tree*/) {
        for (const int ranks : {1, 2, 9, INT_MAX}) {
            for (const size_t bytes : {size_t{0}, size_t{2041}, SIZE_MAX}) {
                insist(std::ranges::count(algorithms_of(subject.collective),
                                          selector.choose(subject, ranks, bytes)) == 1,
                       "a tree chooses one of its collective's algorithms");
            }
        }
    });
    const Selector reread(tuning::parse_trees(tuning_file_text(trees, measurements)));
    insist(reread.fingerprint() == selector.fingerprint(), "a rewritten file decides alike");
    c_text(trees);
    summary_text(trees);
    svg_text(trees, measurements);
    report_text(trees, measurements);
}

size_t run_trees(Input input) {
    const auto trees = parsed(input, tuning::parse_trees);
    if (trees) {
        use(*trees, {});
    }
    return trees ? 0 : 1;
}

size_t run_measurements(Input input) {
    const auto measurements = parsed(input, tuning::parse_measurements);
    if (!measurements) {
        return 1;
    }
    measurements->unknown_algorithms();
    const Trees given = parsed(input, tuning::parse_trees).value_or(Trees());
    for (const Trees& trees :
         {given, measurements->build_trees({}), measurements->build_trees({1, 60})}) {
        if (!trees.empty()) {
            use(trees, *measurements);
        }
    }
    return 0;
}

Example file(const char* name, const std::string& members, size_t refusals = 0) {
    const std::string text = R"({"format":"ib-rma-tuning","version":1,)" + members + "}";
    const Input bytes = std::as_bytes(std::span(text));
    return {name, {bytes.begin(), bytes.end()}, refusals};
}

std::vector<Example> tree_examples() {
    return {file("leaves", R"("trees":{"barrier":"slots","allreduce":"ring","alltoall":"bruck"})"),
            file("splits", R"("trees":{"bcast":{"ranks":8,"bytes":2040,"branches":["slots",
                {"ranks":2147483647,"branches":["mpich","binomial"]},"slots",
                {"bytes":9007199254740991,"branches":["knomial","scatter_ring"]}]}})"),
            file("few-branches", R"("trees":{"bcast":{"ranks":8,"branches":["slots"]}})", 1),
            file("too-deep", R"("trees":)" + std::string(100, '['), 1)};
}

std::vector<Example> measurement_examples() {
    return {file("grid", R"("origin":"<é>","trees":{"reduce":"ring"},"measurements":{"reduce":
                {"ranks":[2,9],"bytes":[0,4096],"points":[
                {"ranks":2,"bytes":0,"nanoseconds":{"slots":[11,10],"mpich":[17]}},
                {"ranks":9,"bytes":0,"nanoseconds":{"binomial":[1],"new":[]}},
                {"ranks":2,"bytes":4096,"nanoseconds":{"ring":[5],"mpich":[9]}},
                {"ranks":9,"bytes":4096,"nanoseconds":{"binomial":[9007199254740991]}},
                {"ranks":3,"bytes":64,"nanoseconds":{"mpich":[4]}}]}})"),
            file("point", R"("measurements":{"barrier":{"ranks":[2],"bytes":[0],"points":[
                {"ranks":2,"bytes":0,"nanoseconds":{"slots":[1]}}]}})"),
            file("descending",
                 R"("measurements":{"bcast":{"ranks":[4,2],"bytes":[0],"points":[]}})", 1)};
}

}  // namespace

const Target kTrees{"trees", run_trees, tree_examples};
const Target kMeasurements{"measurements", run_measurements, measurement_examples};

}  // namespace ib_rma::fuzz
