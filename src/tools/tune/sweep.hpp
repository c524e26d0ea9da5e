// Decides what to measure next. It goes over all points once for each sample, so that a
// disturbance spoils one sample of many points and not all samples of one.
#pragma once

#include <functional>
#include <ostream>

#include "tools/tune/job.h"
#include "tools/tune/measurements.hpp"

namespace ib_rma::tuning {

struct SweepPlan {
    // A collective with a block for each rank leaves out the sizes that would need a larger buffer.
    static constexpr size_t kLargestBuffer = size_t{1} << 30;

    Grid grid_of(Subject subject) const;

    std::vector<Subject> subjects;
    Grid grid;
    int samples = 7;
    double seconds = 600;
    std::vector<int> ranks_on_node{};  // the grid's, within a node
};

// Between the grid's points, at a third of them.
std::vector<std::pair<int, size_t>> held_out_places(const Grid& grid);

struct SweepServices {
    std::function<double(const tune_trial&)> time;  // as in tune_job
    std::function<double()> clock;                  // in seconds
    std::function<bool()> interrupted;
    std::function<void()> save;  // called at the start, every few seconds, and however it ends
    std::ostream& progress;
};

enum class SweepEnd { kFinished, kOutOfTime, kInterrupted };

// Takes the samples that `measurements` still lacks.
SweepEnd sweep(const SweepPlan& plan, Measurements& measurements, const SweepServices& services);

}  // namespace ib_rma::tuning
