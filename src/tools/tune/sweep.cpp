#include "tools/tune/sweep.hpp"

#include <cmath>
#include <iomanip>
#include <set>
#include <tuple>

namespace ib_rma::tuning {
namespace {

constexpr double kSecondsBetweenSaves = 10;
constexpr double kSecondsBetweenLines = 3;
constexpr double kLongestSample = 0.005;

// Ordered by its group of ranks first, since a new communicator is costly.
struct Task {
    auto operator<=>(const Task&) const = default;

    std::vector<Algorithm> algorithms() const {
        std::vector<Algorithm> result;
        std::ranges::copy_if(algorithms_of(collective), std::back_inserter(result),
                             [&](Algorithm algorithm) {
                                 return applies(collective, algorithm, shape_of(ranks, bytes));
                             });
        return result;
    }

    Subject subject() const { return {collective, within_node}; }

    bool within_node;
    int ranks;
    Collective collective;
    size_t bytes;
};

class Sweep {
public:
    Sweep(const SweepPlan& plan, Measurements& measurements, const SweepServices& services)
        : plan_(plan), measurements_(measurements), services_(services) {
        for (const Subject subject : plan.subjects) {
            add_tasks(subject);
        }
        for (const Task& task : tasks_) {
            for (const Algorithm algorithm : task.algorithms()) {
                total_ += plan.samples;
                done_ += std::min<size_t>(samples_of(task, algorithm).size(), plan.samples);
            }
        }
        // Half of the limit, since each list of samples and each point counts too.
        if (total_ + total_ / plan.samples * 3 > Json::kMaxValues / 2) {
            fail(total_, " samples are more than a tuning file holds. Measure fewer sizes or take ",
                 "fewer samples.");
        }
        done_before_ = done_;
    }

    SweepEnd run() {
        if (done_ > 0) {
            services_.progress << "Resuming with " << done_ << " of " << total_ << " samples\n";
        }
        for (int pass = 0; pass < plan_.samples; ++pass) {
            for (const Task& task : tasks_) {
                if (done_ == total_) {
                    return SweepEnd::kFinished;
                }
                if (services_.interrupted()) {
                    return SweepEnd::kInterrupted;
                }
                if (elapsed() >= plan_.seconds) {
                    return SweepEnd::kOutOfTime;
                }
                measure(task, pass);
                keep_up(task, pass);
            }
        }
        return SweepEnd::kFinished;
    }

    void summarize() const {
        services_.progress << done_ << " of " << total_ << " samples after "
                           << std::lround(elapsed()) << " s" << std::endl;
    }

private:
    double elapsed() const { return services_.clock() - start_; }

    Series& series_of(Subject subject) {
        std::optional<Series>& series = measurements_.series[subject];
        return series ? *series : series.emplace(Series{plan_.grid_of(subject), {}});
    }

    void add_tasks(Subject subject) {
        const Grid& grid = series_of(subject).grid;
        if (grid != plan_.grid_of(subject)) {
            fail("the output file has measurements of ", name_of(subject),
                 " at other sizes (up to ", grid.ranks.back(), " ranks and ", grid.bytes.back(),
                 " bytes). To resume, give the same nodes and options as then; to discard them, ",
                 "add --restart; or name another file.");
        }
        for (const int ranks : grid.ranks) {
            for (const size_t bytes : grid.bytes) {
                tasks_.insert({subject.within_node, ranks, subject.collective, bytes});
            }
        }
        for (const auto& [ranks, bytes] : held_out_places(grid)) {
            tasks_.insert({subject.within_node, ranks, subject.collective, bytes});
        }
    }

    std::vector<uint64_t>& samples_of(const Task& task, Algorithm algorithm) {
        return series_of(task.subject())
            .points[{task.ranks, task.bytes}][std::string(name_of(algorithm))];
    }

    // Records all of the point's algorithms or none, so that no tree is built from a part of them.
    void measure(const Task& task, int pass) {
        std::vector<Algorithm> algorithms = task.algorithms();
        // Each is first in turn, and so takes its share of cold caches.
        std::rotate(algorithms.begin(), algorithms.begin() + pass % std::ssize(algorithms),
                    algorithms.end());
        std::erase_if(algorithms, [&](Algorithm algorithm) {
            return std::ssize(samples_of(task, algorithm)) > pass;
        });
        std::vector<uint64_t> times;
        times.reserve(algorithms.size());
        for (const Algorithm algorithm : algorithms) {
            times.push_back(time(task, algorithm));
        }
        for (size_t index = 0; index < times.size(); ++index) {
            samples_of(task, algorithms[index]).push_back(times[index]);
        }
        done_ += times.size();
    }

    uint64_t time(const Task& task, Algorithm algorithm) const {
        // The rest of a sample's share of the budget goes on barriers, warming up and large sizes.
        const double seconds = plan_.seconds / static_cast<double>(total_) / 4;
        tune_trial trial{{},         {},         task.within_node,
                         task.ranks, task.bytes, std::min(seconds, kLongestSample)};
        name_of(task.collective).copy(trial.collective, sizeof(trial.collective) - 1);
        name_of(algorithm).copy(trial.algorithm, sizeof(trial.algorithm) - 1);
        const double nanoseconds = services_.time(trial);
        if (nanoseconds <= 0) {
            fail("the library did not run the ", name_of(task.collective), " algorithm ",
                 name_of(algorithm), " for ", task.bytes, " bytes on ", task.ranks,
                 " ranks. Unset the control variables that force an algorithm or turn off ",
                 "ib-rma's collectives, and check that the job uses the ib-rma netmod.");
        }
        return static_cast<uint64_t>(std::ceil(nanoseconds));
    }

    void keep_up(const Task& task, int pass) {
        const double now = elapsed();
        if (now - saved_at_ >= kSecondsBetweenSaves) {
            services_.save();
            saved_at_ = now;
        }
        if (now - shown_at_ < kSecondsBetweenLines || done_ == done_before_) {
            return;
        }
        shown_at_ = now;
        constexpr size_t kBarWidth = 20;
        const size_t filled = done_ * kBarWidth / total_;
        const double needed =
            now * static_cast<double>(total_ - done_) / static_cast<double>(done_ - done_before_);
        // Whole lines: mpiexec passes on a rank's output through a pipe.
        services_.progress << concat(
                                  '[', std::string(filled, '#'),
                                  std::string(kBarWidth - filled, '.'), "] ", std::setw(3),
                                  done_ * 100 / total_, "%  sample ", pass + 1, " of ",
                                  plan_.samples, ", ", name_of(task.subject()), " on ", task.ranks,
                                  " ranks; about ",
                                  std::lround(std::max(0.0, std::min(needed, plan_.seconds - now))),
                                  " s left\n")
                           << std::flush;
    }

    const SweepPlan& plan_;
    Measurements& measurements_;
    const SweepServices& services_;
    std::set<Task> tasks_;
    size_t total_ = 0;
    size_t done_ = 0;
    size_t done_before_ = 0;
    double start_ = services_.clock();
    double saved_at_ = 0;
    double shown_at_ = 0;
};

}  // namespace

Grid SweepPlan::grid_of(Subject subject) const {
    using enum Collective;
    const Collective collective = subject.collective;
    Grid own{subject.within_node ? ranks_on_node : grid.ranks, grid.bytes};
    if (collective == kBarrier) {
        own.bytes = {0};
    } else if (collective >= kAllgather && collective != kScan) {
        std::erase_if(own.bytes,
                      [&](size_t bytes) { return bytes > kLargestBuffer / own.ranks.back(); });
    }
    if (own.bytes.empty()) {
        fail("every size is too large for ", name_of(collective), " on ", own.ranks.back(),
             " ranks: its buffers would have over ", size_label(kLargestBuffer), " bytes.");
    }
    return own;
}

std::vector<std::pair<int, size_t>> held_out_places(const Grid& grid) {
    std::vector<std::pair<int, size_t>> places;
    for (size_t row = 0; row < grid.ranks.size(); ++row) {
        for (size_t column = 0; column < grid.bytes.size(); ++column) {
            const int ranks = grid.ranks[row];
            const size_t bytes = grid.bytes[column];
            // Halfway down to the previous size; the size itself where there is nothing between.
            const int fewer = row == 0 ? 0 : (ranks - grid.ranks[row - 1]) / 2;
            const size_t smaller = column == 0 ? 0 : (bytes - grid.bytes[column - 1]) / 2;
            const std::pair place{ranks - fewer, bytes - smaller / sizeof(double) * sizeof(double)};
            if (((row + column) % 3 == 0 || grid.bytes.size() == 1) &&
                place != std::pair{ranks, bytes}) {
                places.push_back(place);
            }
        }
    }
    return places;
}

SweepEnd sweep(const SweepPlan& plan, Measurements& measurements, const SweepServices& services) {
    Sweep sweep(plan, measurements, services);
    services.save();
    SweepEnd end{};
    try {
        end = sweep.run();
    } catch (...) {
        services.save();
        throw;
    }
    services.save();
    sweep.summarize();
    return end;
}

}  // namespace ib_rma::tuning
