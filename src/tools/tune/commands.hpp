// The commands of ib-rma-tune. They throw an Error, or return the exit status.
#pragma once

#include "tools/tune/sweep.hpp"
#include "tuning/cost_model.hpp"

namespace ib_rma::tuning {

struct Options {
    std::string input;
    std::string output;  // empty for standard output
    TreeLimits limits;
    bool strip = false;
    bool restart = false;
    // In the plan, an empty list stands for the usual one.
    SweepPlan plan;
    size_t max_bytes = size_t{4} << 20;
    CostModel model;
};

inline constexpr int kStoppedEarly = 3;

int measure(const Options& options, const tune_job* job);
void build(const Options& options);
void model(const Options& options);
void report(const Options& options);
void draw(const Options& options);
void emit_c(const Options& options);
void check(const Options& options);
void choose(const Options& options);

}  // namespace ib_rma::tuning
