#include <catch2/catch.hpp>

#include "test/fuzz/targets.hpp"

namespace ib_rma::fuzz {
namespace {

TEST_CASE("each example for the fuzzer is taken or refused as it should be", "[fuzz]") {
    for (const Target* target : kTargets) {
        for (const Example& example : target->examples()) {
            CAPTURE(target->name, example.name);
            CHECK(target->run(example.input) == example.refusals);
        }
    }
}

}  // namespace
}  // namespace ib_rma::fuzz
