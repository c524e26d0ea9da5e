// Says which algorithm a collective call should use.
#pragma once

#include "base/settings.hpp"
#include "tuning/decision_table.hpp"
#include "tuning/tuning_file.hpp"

namespace ib_rma {

// Any number of threads may use one at once.
class Selector {
public:
    // The built-in decisions. Each collective's are worked out when first asked for.
    Selector() = default;
    // Collectives without a tree get the built-in decisions.
    explicit Selector(const tuning::Trees& trees);
    // Loads the tuning file, if one is set. An Error names variable, file, place and cause.
    explicit Selector(const Settings& settings);

    // One of the collective's algorithms, which may not apply to the call: see fallback_for.
    Algorithm choose(tuning::Subject subject, int ranks, size_t bytes) const {
        const std::optional<tuning::DecisionTable>& table = tables_[subject];
        return (table ? *table : built_in(subject)).choose(ranks, bytes);
    }

    // Selectors with the same fingerprint decide alike. Files that decide alike give the same one,
    // however they are written. It is 0 without a file.
    uint64_t fingerprint() const { return fingerprint_; }

private:
    static const tuning::DecisionTable& built_in(tuning::Subject subject);

    tuning::BySubject<tuning::DecisionTable> tables_;
    uint64_t fingerprint_ = 0;
};

}  // namespace ib_rma
