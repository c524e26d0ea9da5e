// The entry points for libFuzzer. IB_RMA_FUZZ_TARGET names the target, and its examples are first
// written to the directory IB_RMA_FUZZ_CORPUS, if that is set.
#include <cstdint>
#include <filesystem>
#include <fstream>

#include "test/fuzz/targets.hpp"

namespace {

const ib_rma::fuzz::Target* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,concurrency-mt-unsafe): libFuzzer's names, and no
// thread
extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
    const char* name = std::getenv("IB_RMA_FUZZ_TARGET");
    std::string names;
    for (const auto* target : ib_rma::fuzz::kTargets) {
        names.append(" ").append(target->name);
        chosen = name != nullptr && std::string_view(name) == target->name ? target : chosen;
    }
    if (chosen == nullptr) {
        std::cerr << "set IB_RMA_FUZZ_TARGET to one of:" << names << '\n';
        std::exit(2);
    }
    if (const char* corpus = std::getenv("IB_RMA_FUZZ_CORPUS")) {
        for (const auto& [example, input, refusals] : chosen->examples()) {
            std::ofstream(std::filesystem::path(corpus) / example, std::ios::binary)
                .write(reinterpret_cast<const char*>(input.data()), std::ssize(input));
        }
    }
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    chosen->run(std::as_bytes(std::span(data, size)));
    return 0;
}
// NOLINTEND(readability-identifier-naming,concurrency-mt-unsafe)
