#include <charconv>
#include <iostream>
#include <span>
#include <string_view>

#include "tools/info/survey.hpp"

namespace {

constexpr int kUnusable = 1;
constexpr int kBadUsage = 2;

constexpr std::string_view kUsage =
    R"(Usage: ib-rma-info [--self-test] [--json]
       ib-rma-info --pid PID

Shows this node's RDMA ports, the one that ib-rma would choose, its settings, and what would keep
it from working well. The exit status is 0 if the node is usable, and 1 if not.

  --self-test   also send messages through the adapter, to this process
  --json        print JSON
  --pid PID     instead, ask that rank of a running job what it waits for
  --version     print the version
  --help        print this
)";

int run(std::span<char*> arguments) {
    if (!arguments.empty() && std::string_view(arguments[0]) == "--pid") {
        const std::string_view number = arguments.size() == 2 ? arguments[1] : "";
        int pid = 0;
        if (std::from_chars(number.begin(), number.end(), pid).ptr != number.end() || pid <= 0) {
            std::cerr << "ib-rma-info: --pid takes one process id\n\n" << kUsage;
            return kBadUsage;
        }
        std::cout << ib_rma::info::ask_rank(pid);
        return 0;
    }
    bool json = false;
    bool self_test = false;
    for (const std::string_view argument : arguments) {
        if (argument == "--json") {
            json = true;
        } else if (argument == "--self-test") {
            self_test = true;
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
