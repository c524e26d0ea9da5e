#include "tools/tune/commands.hpp"

#include <chrono>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <iomanip>
#include <iostream>

#include "tools/tune/output.hpp"
#include "tuning/selector.hpp"

namespace ib_rma::tuning {
namespace {

volatile std::sig_atomic_t interrupted = 0;

// A second signal has its usual effect.
void catch_interrupts() {
    struct sigaction action {};
    action.sa_handler = [](int) { interrupted = 1; };
    action.sa_flags = SA_RESTART | SA_RESETHAND;
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
}

void deliver(const std::string& path, const std::string& text) {
    if (!path.empty()) {
        save(path, text);
    } else if (!(std::cout << text << std::flush)) {
        fail("standard output cannot be written.");
    }
}

bool is_input(const Options& options) {
    std::error_code ignored;
    return std::filesystem::equivalent(options.input, options.output, ignored);
}

void protect_input(const Options& options) {
    if (is_input(options)) {
        fail(options.output, " is the input, whose measurements would be lost. Name another file.");
    }
}

Measurements load_measurements(const std::string& path) {
    Measurements measurements = load(path, parse_measurements);
    for (const std::string& name : measurements.unknown_algorithms()) {
        std::cerr << "ib-rma-tune: " << path << ": this release has no " << name
                  << "; its times are ignored.\n";
    }
    return measurements;
}

template <class T>
std::vector<T> axis(std::vector<T> given, std::vector<T> usual, const char* option) {
    std::ranges::sort(given);
    given.erase(std::unique(given.begin(), given.end()), given.end());
    if (given.size() > Grid::kLongestAxis) {
        fail(option, " takes at most ", Grid::kLongestAxis, " sizes.");
    }
    return given.empty() ? usual : given;
}

SweepPlan complete_plan(const Options& options, int nodes, int ranks_on_node) {
    if (nodes < 2 && ranks_on_node < 2) {
        fail("measuring needs a job of at least 2 ranks: mpiexec -n N -ppn P ib-rma-tune -o FILE.");
    }
    SweepPlan plan = options.plan;
    const auto ranks_up_to = [&](int most) {
        std::vector<int> counts = axis(options.plan.grid.ranks, usual_ranks(most), "--ranks");
        std::erase_if(counts, [&](int count) { return count > most; });
        return counts;
    };
    plan.grid = {ranks_up_to(nodes),
                 axis(plan.grid.bytes, usual_bytes(options.max_bytes), "--bytes")};
    plan.ranks_on_node = ranks_up_to(ranks_on_node);
    const auto lacks_ranks = [&](Subject subject) {
        return (subject.within_node ? plan.ranks_on_node : plan.grid.ranks).empty();
    };
    std::vector<Subject> possible;
    std::ranges::remove_copy_if(kSubjects, std::back_inserter(possible), lacks_ranks);
    plan.subjects = axis(plan.subjects, possible, "--collectives");
    int most = 0;
    for (const Subject subject : plan.subjects) {
        most = std::max(most, subject.within_node ? ranks_on_node : nodes);
    }
    for (const int ranks : options.plan.grid.ranks) {
        if (ranks > most) {
            fail("--ranks ", ranks, " needs as many nodes, but the job has ", nodes,
                 "; or, for the collectives node_*, as many ranks on the first, which has ",
                 ranks_on_node, ".");
        }
    }
    if (const auto lacking = std::ranges::find_if(plan.subjects, lacks_ranks);
        lacking != plan.subjects.end()) {
        fail("measuring ", name_of(*lacking), " needs ",
             lacking->within_node
                 ? "more ranks on the first node. Raise mpiexec's -ppn."
                 : "more nodes. On one machine, MPIR_CVAR_NOLOCAL=1 makes each rank a node.");
    }
    for (const size_t bytes : plan.grid.bytes) {
        if (bytes % sizeof(double) != 0) {
            fail("--bytes ", bytes,
                 " is not a multiple of 8, the size of the doubles that are sent.");
        }
    }
    return plan;
}

Measurements earlier_or_new(const Options& options, int nodes) {
    if (std::error_code ignored;
        !options.restart && std::filesystem::exists(options.output, ignored)) {
        try {
            return load_measurements(options.output);
        } catch (const Error& error) {
            fail("cannot resume from ", error.what(), " To replace the file, add --restart.");
        }
    }
    const std::time_t now = std::time(nullptr);
    std::tm date{};
    gmtime_r(&now, &date);
    return {concat("Measured on ", nodes, " nodes from ", host_name(), ", ",
                   std::put_time(&date, "%Y-%m-%d %H:%M UTC"), "."),
            {}};
}

int lead_sweep(const Options& options, const tune_job& job, int nodes, int ranks_on_node) {
    const SweepPlan plan = complete_plan(options, nodes, ranks_on_node);
    Measurements measurements = earlier_or_new(options, nodes);
    Trees trees;
    const SweepServices services{
        [&](const tune_trial& trial) { return job.time(&trial); },
        [] {
            using namespace std::chrono;
            return duration<double>(steady_clock::now().time_since_epoch()).count();
        },
        [] { return interrupted != 0; },
        [&] {
            trees = measurements.build_trees(options.limits);
            save(options.output, tuning_file_text(trees, measurements));
        },
        std::cerr};
    const SweepEnd end = sweep(plan, measurements, services);
    const bool usable = std::ranges::all_of(
        plan.subjects, [&](Subject subject) { return trees[subject].has_value(); });
    if (end != SweepEnd::kFinished) {
        std::cerr << (end == SweepEnd::kInterrupted ? "Interrupted" : "The time is up")
                  << (usable ? "; every point has a sample" : " before every point had a sample")
                  << ". Run the same command again to go on.\n";
    }
    deliver({}, concat("Saved ", options.output, "\n", usable ? summary_text(trees) : ""));
    return usable && end != SweepEnd::kInterrupted ? 0 : kStoppedEarly;
}

void deliver_tuning_file(const Options& options, Measurements measurements) {
    Trees trees = measurements.build_trees(options.limits);
    const std::vector<Subject>& named = options.plan.subjects;
    for (const Subject subject : named) {
        if (!trees[subject]) {
            fail(options.input, ": ", name_of(subject),
                 " is not completely measured. Measure it, or leave it out of --collectives.");
        }
    }
    measurements.series.for_each([&](Subject subject, const Series& /*series*/) {
        if (!named.empty() && std::ranges::count(named, subject) == 0) {
            trees[subject].reset();
        } else if (!trees[subject]) {
            std::cerr << "ib-rma-tune: " << name_of(subject)
                      << " gets no tree, since some of its points have no sample.\n";
        }
    });
    if (trees.empty()) {
        fail(options.input, ": no collective is complete. Run the sweep again to go on.");
    }
    if (options.strip) {
        protect_input(options);
        measurements.series = {};
    }
    deliver(options.output, tuning_file_text(trees, measurements));
    if (!options.output.empty()) {
        deliver({}, summary_text(trees));
    }
}

}  // namespace

int measure(const Options& options, const tune_job* job) {
    if (job == nullptr) {
        fail("this copy was built without MPI and cannot measure. Use the one beside mpiexec.");
    }
    catch_interrupts();
    int ranks_on_node = 0;
    const int nodes = job->open(&ranks_on_node);
    if (nodes == 0) {
        return 0;
    }
    const auto close = [](const tune_job* opened) { opened->close(); };
    const std::unique_ptr<const tune_job, decltype(close)> closer(job, close);
    return lead_sweep(options, *job, nodes, ranks_on_node);
}

void build(const Options& options) {
    deliver_tuning_file(options, load_measurements(options.input));
}

void model(const Options& options) {
    const CostModel& costs = options.model;
    Measurements modelled{
        concat("Modelled, not measured: latency ", costs.latency, " ns, slot latency ",
               costs.slot_latency, " ns, gap ", costs.gap, " ns, bandwidth ", costs.bandwidth,
               " GB/s, memory bandwidth ", costs.memory_bandwidth, " GB/s."),
        {}};
    for (const Collective collective : kCollectives) {
        modelled.series[collective] = series_of(costs.map(collective));
    }
    deliver_tuning_file(options, std::move(modelled));
}

void report(const Options& options) {
    const Measurements measurements = load_measurements(options.input);
    deliver({}, report_text(load(options.input, parse_trees), measurements));
}

void draw(const Options& options) {
    protect_input(options);
    const Measurements measurements = load_measurements(options.input);
    deliver(options.output, svg_text(load(options.input, parse_trees), measurements));
}

void emit_c(const Options& options) {
    protect_input(options);
    deliver(options.output, c_text(load(options.input, parse_trees)));
}

void check(const Options& options) {
    const Trees trees = load(options.input, parse_trees);
    deliver({}, concat(summary_text(trees), "fingerprint: ", std::hex, std::setfill('0'),
                       std::setw(16), Selector(trees).fingerprint(), "\n"));
}

void choose(const Options& options) {
    const Selector selector(options.input.empty() ? Trees() : load(options.input, parse_trees));
    std::ostringstream out;
    const std::vector<Subject> all(kSubjects.begin(), kSubjects.end());
    for (const Subject subject : axis(options.plan.subjects, all, "--collectives")) {
        const Collective collective = subject.collective;
        for (const int ranks : options.plan.grid.ranks) {
            for (const size_t given : options.plan.grid.bytes) {
                const size_t bytes = collective == Collective::kBarrier ? 0 : given;
                const Algorithm chosen = selector.choose(subject, ranks, bytes);
                const Algorithm used = in_effect(collective, chosen, shape_of(ranks, bytes));
                out << name_of(subject) << ' ' << ranks << ' ' << bytes << ' ' << name_of(chosen)
                    << (used == chosen ? "" : concat(" (does not apply: ", name_of(used), " runs)"))
                    << '\n';
            }
        }
    }
    deliver({}, out.str());
}

}  // namespace ib_rma::tuning
