#pragma once

#include <array>
#include <memory>
#include <vector>

#include "verbs/adapter.hpp"

namespace ib_rma {

inline constexpr size_t kMostFurtherRails = 3;

// The keys of some memory on the first `count` further adapters. It travels as it is.
struct RailKeys {
    uint32_t count;
    std::array<uint32_t, kMostFurtherRails> keys;
};

struct RailRegions {
    std::array<MemoryRegion, kMostFurtherRails> regions;
    RailKeys local{};
    RailKeys remote{};
};

// The adapters that share large transfers with the chosen one, which carries everything else.
class Rails {
public:
    // Does without those that cannot be opened.
    Rails(const Adapter& first, const AdapterConfig& config, size_t most, size_t least_bytes);

    const std::vector<std::unique_ptr<Adapter>>& adapters() const { return adapters_; }
    size_t least_bytes() const { return least_bytes_; }

    // On as many as will pin it. Null if that is none, or if it is too short to be striped.
    std::unique_ptr<RailRegions> register_memory(const void* address, size_t length,
                                                 Access access) const;

private:
    std::vector<std::unique_ptr<Adapter>> adapters_;
    size_t least_bytes_;
};

}  // namespace ib_rma
