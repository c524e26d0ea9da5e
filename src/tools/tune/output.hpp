// The texts that ib-rma-tune writes.
#pragma once

#include <string>

#include "tools/tune/measurements.hpp"

namespace ib_rma::tuning {

// Measurements without a series are left out.
std::string tuning_file_text(const Trees& trees, const Measurements& measurements);
// A header with one function for each tree.
std::string c_text(const Trees& trees);
// For each collective with a tree and a complete grid: the fastest algorithms, and the tree's.
std::string svg_text(const Trees& trees, const Measurements& measurements);
// Size and penalties of the given trees, and of those that other limits would give.
std::string report_text(const Trees& trees, const Measurements& measurements);
// One line for each tree.
std::string summary_text(const Trees& trees);

// Whatever happens, the path holds either all of its old contents or all of the new.
void save(const std::string& path, std::string_view text);

}  // namespace ib_rma::tuning
