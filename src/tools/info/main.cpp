#include <charconv>
#include <iostream>
#include <span>
#include <string_view>
#include <vector>

#include "tools/info/survey.hpp"

namespace {

constexpr int kUnusable = 1;
constexpr int kBadUsage = 2;

constexpr std::string_view kUsage =
    R"(Usage: ib-rma-info [--self-test] [--json]
       ib-rma-info --pid PID...

Shows this node's RDMA ports, the one that ib-rma would choose, its settings, and what would keep
it from working well. The exit status is 0 if the node is usable, and 1 if not.

  --self-test   also send messages through the adapter, to this process
  --json        print JSON
  --pid PID...  instead, ask those ranks of a running job what they wait for
  --version     print the version
  --help        print this
)";

// A rank that cannot be asked does not keep the others from answering.
int ask_ranks(std::span<char*> words) {
    std::vector<int> pids;
    for (const std::string_view word : words) {
        int pid = 0;
        if (std::from_chars(word.begin(), word.end(), pid).ptr == word.end() && pid > 0) {
            pids.push_back(pid);
        }
    }
    if (pids.empty() || pids.size() != words.size()) {
        std::cerr << "ib-rma-info: --pid takes process ids, separated by spaces\n\n" << kUsage;
        return kBadUsage;
    }
    int status = 0;
    for (const int pid : pids) {
        try {
            std::cout << ib_rma::info::ask_rank(pid) << std::flush;
        } catch (const std::exception& error) {
            std::cerr << "ib-rma-info: " << error.what() << '\n';
            status = kUnusable;
        }
    }
    return status;
}

int run(std::span<char*> arguments) {
    if (!arguments.empty() && std::string_view(arguments[0]) == "--pid") {
        return ask_ranks(arguments.subspan(1));
    }
    bool json = false;
    bool self_test = false;
    for (const std::string_view argument : arguments) {
        if (argument == "--json") {
            json = true;
        } else if (argument == "--self-test") {
            self_test = true;
        } else if (argument == "--pid") {
            std::cerr << "ib-rma-info: --pid goes with no other option\n\n" << kUsage;
            return kBadUsage;
        } else if (argument == "--version") {
            std::cout << "ib-rma-info " PACKAGE_VERSION "\n";
            return 0;
        } else if (argument == "--help" || argument == "-h") {
            std::cout << kUsage;
            return 0;
        } else {
            std::cerr << "ib-rma-info: unknown argument " << argument << "\n\n" << kUsage;
            return kBadUsage;
        }
    }
    const ib_rma::info::Survey survey = ib_rma::info::take_survey(self_test);
    std::cout << (json ? as_json(survey) : as_text(survey));
    return survey.is_usable() ? 0 : kUnusable;
}

}  // namespace

int main(int count, char** arguments) {
    try {
        return run(std::span(arguments, count).subspan(1));
    } catch (const std::exception& error) {
        std::cerr << "ib-rma-info: " << error.what() << '\n';
        return kUnusable;
    }
}
