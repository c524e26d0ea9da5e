// The only file that includes CLI11, which is slow to compile.
#include <CLI/CLI.hpp>
#include <climits>
#include <cstdlib>
#include <iostream>

#include "tools/tune/commands.hpp"

namespace ib_rma::tuning {
namespace {

constexpr int kUsageError = 2;

class CommandLine {
public:
    CommandLine() {
        app_.footer(
            "Without a command it measures: mpiexec -n N -ppn P ib-rma-tune -o site.json\n"
            "The commands need no MPI job. See ib-rma-tune(1).");
        app_.require_subcommand(0, 1);
        add_measuring_options();

        CLI::App& rebuild = command("build", "Build new trees from a file's measurements", build);
        add_input(rebuild);
        add_tree_options(rebuild);
        add_collectives(rebuild);
        add_input(command("report", "Show size and penalty of trees under each limit", report));
        add_output(add_input(command("svg", "Draw the decision maps", draw)));
        add_output(add_input(command("c", "Write the trees as a C header", emit_c)));
        add_input(command("check", "Load a file as the library would", check));

        CLI::App& ask =
            command("choose", "Show what a file, or the built-in model, chooses", choose);
        ask.add_option("FILE", options_.input, "Tuning file; without one, the built-in choices");
        add_size_options(ask, size_t{kLargestNumber});
        ask.get_option("--ranks")->required();
        ask.get_option("--bytes")->required();
        add_model_options(command("model", "Write a tuning file from the cost model", model));
    }

    int run(int argc, char** argv, const tune_job* job) {
        try {
            app_.parse(argc, argv);
            check_use();
        } catch (const CLI::ParseError& error) {
            // Under mpiexec every rank finds the same fault, and one is enough to tell of it.
            const char* rank = std::getenv("PMI_RANK");  // NOLINT(concurrency-mt-unsafe)
            const bool silent = rank != nullptr && std::string_view(rank) != "0";
            return silent || app_.exit(error) == 0 ? 0 : kUsageError;
        }
        for (const std::string& name : collectives_) {
            if (const std::optional<Subject> subject = find_subject(name)) {
                options_.plan.subjects.push_back(*subject);
            }
        }
        if (action_ == nullptr) {
            return measure(options_, job);
        }
        action_(options_);
        return 0;
    }

private:
    using Action = void (*)(const Options&);

    void check_use() const {
        if (action_ == nullptr && options_.output.empty()) {
            throw CLI::RequiredError("-o FILE, to measure, or a command");
        }
        for (const CLI::Option* option : app_.get_options()) {
            if (action_ != nullptr && option->count() > 0) {
                throw CLI::ValidationError(option->get_name(), "a command's options follow it");
            }
        }
    }

    CLI::App& command(const char* name, const char* description, Action action) {
        return *app_.add_subcommand(name, description)->callback([=, this] { action_ = action; });
    }

    CLI::App& add_input(CLI::App& app) {
        app.add_option("FILE", options_.input, "Tuning file")->required();
        return app;
    }

    void add_output(CLI::App& app,
                    const char* description = "Where to write; else standard output") {
        app.add_option("-o,--output", options_.output, description)->type_name("FILE");
    }

    template <class T>
    static CLI::Option* add_number(CLI::App& app, const char* name, T& value, T least, T most,
                                   const char* description) {
        return app.add_option(name, value, description)
            ->check(CLI::Range(least, most).description(""))
            ->capture_default_str();
    }

    void add_limits(CLI::App& app) {
        add_number(app, "--depth", options_.limits.depth, 0, Quadtree::kMaxDepth,
                   "Most levels of a tree");
        add_number(app, "--accuracy", options_.limits.accuracy, 1, 100,
                   "Stop splitting where one algorithm wins this percentage of the points");
    }

    void add_tree_options(CLI::App& app) {
        add_output(app);
        add_limits(app);
        app.add_flag("--strip", options_.strip, "Leave the measurements out");
    }

    static void as_size(CLI::Option* option, size_t least, size_t most) {
        option->transform(CLI::AsSizeValue(false).description(""))
            ->check(CLI::Range(least, most).description(""))
            ->type_name("SIZE");
    }

    template <class T>
    static CLI::Option* add_list(CLI::App& app, const char* name, std::vector<T>& values,
                                 const char* description) {
        return app.add_option(name, values, description)->delimiter(',')->allow_extra_args(false);
    }

    void add_collectives(CLI::App& app) {
        std::vector<std::string> names;
        std::ranges::transform(kSubjects, std::back_inserter(names),
                               [](Subject each) { return name_of(each); });
        add_list(app, "--collectives", collectives_, "Separated by commas; by default all")
            ->check(CLI::IsMember(names));
    }

    void add_size_options(CLI::App& app, size_t most_bytes) {
        add_collectives(app);
        add_list(app, "--ranks", options_.plan.grid.ranks,
                 "Communicator sizes, separated by commas")
            ->check(CLI::Range(2, INT_MAX).description(""));
        as_size(
            add_list(app, "--bytes", options_.plan.grid.bytes, "Message sizes, such as 8,4K,1M"),
            &app == &app_ ? sizeof(double) : 0, most_bytes);
    }

    void add_measuring_options() {
        add_output(app_, "Tuning file to write, or to resume");
        add_number(app_, "--time", options_.plan.seconds, 0.001, 1e7, "Seconds to spend at most");
        add_number(app_, "--samples", options_.plan.samples, 1, 99,
                   "Samples of each algorithm at each point");
        add_size_options(app_, SweepPlan::kLargestBuffer);
        as_size(app_.add_option("--max-bytes", options_.max_bytes, "Largest message; by default 4M")
                    ->excludes("--bytes"),
                sizeof(double), SweepPlan::kLargestBuffer);
        add_limits(app_);
        app_.add_flag("--restart", options_.restart, "Discard what the file holds");
    }

    void add_model_options(CLI::App& app) {
        CostModel& costs = options_.model;
        add_tree_options(app);
        add_number(app, "--latency", costs.latency, 1.0, 1e7, "Of a small message, in ns");
        add_number(app, "--slot-latency", costs.slot_latency, 1.0, 1e7, "Of a slot write, in ns");
        add_number(app, "--gap", costs.gap, 0.0, 1e7, "Between messages sent at once, in ns");
        add_number(app, "--bandwidth", costs.bandwidth, 0.01, 1e4, "Of the link, in GB/s");
        add_number(app, "--memory-bandwidth", costs.memory_bandwidth, 0.01, 1e4,
                   "Of a copy or a reduction, in GB/s");
    }

    CLI::App app_{"Measures collective algorithms, and builds the trees that choose among them.",
                  "ib-rma-tune"};
    Options options_;
    std::vector<std::string> collectives_;
    Action action_ = nullptr;
};

}  // namespace
}  // namespace ib_rma::tuning

int tune_main(int argc, char** argv, const tune_job* job) {
    try {
        return ib_rma::tuning::CommandLine().run(argc, argv, job);
    } catch (const std::exception& error) {
        std::cerr << ib_rma::concat("ib-rma-tune: ", error.what(), "\n");
        return 1;
    }
}
