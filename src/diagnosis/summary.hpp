// What a whole job has done, from a record of each rank.
#pragma once

#include <span>
#include <string>

#include "base/counters.hpp"
#include "endpoint/meters.hpp"

namespace ib_rma {

// It travels as bytes.
struct RankRecord {
    Counters counters;
    SentTally sent;
    double seconds = 0;  // since MPI_Init
    double waited = 0;
    bool shares_core = false;
    bool is_uncached = false;
    bool is_far_from_adapter = false;
    bool has_fallen_back = false;  // from the direct path
    std::array<char, 64> host{};
};

// There is a record for each rank, in order.
std::string summary_page(std::span<const RankRecord> records);
std::string summary_json(std::span<const RankRecord> records);
std::string summary_picture(std::span<const RankRecord> records);

// The bytes that each bin of ranks has sent to each.
std::vector<std::vector<uint64_t>> traffic_between_bins(std::span<const RankRecord> records);
// Like 1.5 MiB.
std::string bytes_text(double bytes);

}  // namespace ib_rma
