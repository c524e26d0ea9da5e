// The softhca command: sets up a fabric and the environment, then becomes the user's command.

#include <getopt.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "softhca/config.hpp"
#include "softhca/fabric.hpp"
#include "softhca/parse.hpp"
#include "softhca/report.hpp"

namespace softhca {
namespace {

namespace fs = std::filesystem;

// As env and timeout have them.
constexpr int kOwnFailure = 125;
constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;

constexpr const char* kGenericLibrary = "libsofthca.so";
constexpr const char* kConnectXLibrary = "libsofthca-connectx.so";
constexpr const char* kConnectXSysfs = "connectx-sysfs";

void print_help() {
    std::puts(
        "Usage: softhca [OPTION]... COMMAND [ARGUMENT]...\n"
        "Run COMMAND with a software InfiniBand adapter. All the processes that it starts\n"
        "are on one fabric, for example: softhca mpiexec -n 4 ./a.out\n");
    for (const Option& option : options()) {
        const std::string usage =
            option.name +
            (option.value_name != nullptr ? " " + std::string(option.value_name) : "");
        std::printf("  --%-20s %s\n", usage.c_str(), option.help);
    }
    std::puts(
        "  --help                 Print this text\n\n"
        "Each option is also an environment variable, which may differ between processes:\n"
        "--mtu 1024 is SOFTHCA_MTU=1024, and --no-srq is SOFTHCA_NO_SRQ=1.\n"
        "From --host on, a value may be a list with an item for each adapter: --speed 10,100.");
}

// Exports the options, and leaves optind at the command. False if help was asked for.
bool export_options(int argc, char** argv) {
    constexpr int kFirstCode = 256;
    std::vector<option> table{{"help", no_argument, nullptr, 'h'}};
    int code = kFirstCode;
    for (const Option& known : options()) {
        table.push_back({known.name, known.value_name != nullptr ? required_argument : no_argument,
                         nullptr, code++});
    }
    table.push_back({});
    while ((code = getopt_long(argc, argv, "+h", table.data(), nullptr)) != -1) {
        if (code == 'h') {
            return false;
        }
        require(code >= kFirstCode, EINVAL, "see 'softhca --help' for the options");
        setenv(options()[code - kFirstCode].variable().c_str(), optarg != nullptr ? optarg : "1",
               1);
    }
    require(optind < argc, EINVAL, "no command was given; see 'softhca --help'");
    configured_adapters();  // refuses a bad value before the command starts
    return true;
}

std::string find_installed(const char* name) {
    const fs::path own = fs::read_symlink("/proc/self/exe").parent_path();
    const fs::path installed = fs::path(SOFTHCA_LIBDIR).lexically_relative(SOFTHCA_BINDIR);
    std::string tried;
    for (const fs::path& directory : {own / ".libs", own / installed}) {
        std::string library = (directory / name).lexically_normal();
        if (access(library.c_str(), R_OK) == 0) {
            if (library.find_first_of(" :") != std::string::npos) {
                throw Refusal(EINVAL, "LD_PRELOAD cannot hold '" + library +
                                          "'; install under a path without spaces or colons");
            }
            return library;
        }
        tried += (tried.empty() ? "" : " or ") + library;
    }
    throw Refusal(ENOENT, "cannot read " + tried + "; build or install softhca again");
}

// After the user's own libraries, so that those can wrap verbs calls, and in place of the one that
// an outer softhca chose.
void preload(const std::string& library) {
    const char* current = std::getenv("LD_PRELOAD");
    std::string given = current != nullptr ? current : "";
    std::ranges::replace(given, ' ', ':');
    std::string list;
    for (const Text item : split(given, ':')) {
        const fs::path name = fs::path(item).filename();
        if (!item.empty() && name != kGenericLibrary && name != kConnectXLibrary) {
            list.append(item).append(":");
        }
    }
    setenv("LD_PRELOAD", (list + library).c_str(), 1);
}

int launch(int argc, char** argv) {
    if (!export_options(argc, argv)) {
        print_help();
        return EXIT_SUCCESS;
    }
    if (configured_model() == Model::ConnectX) {
        preload(find_installed(kConnectXLibrary));
        setenv("SYSFS_PATH", find_installed(kConnectXSysfs).c_str(), 1);  // libibverbs reads it
    } else {
        preload(find_installed(kGenericLibrary));
    }
    // Under another softhca, stay on its fabric.
    if (const char* outer = std::getenv(kFabricVariable); outer == nullptr || *outer == '\0') {
        setenv(kFabricVariable, create_fabric().c_str(), 1);
    }
    execvp(argv[optind], argv + optind);
    const Refusal failure = system_failure("cannot run '" + std::string(argv[optind]) + "'");
    std::fprintf(stderr, "softhca: %s\n", failure.what());
    return failure.code() == ENOENT ? kNotFound : kCannotRun;
}

}  // namespace
}  // namespace softhca

int main(int argc, char** argv) {
    try {
        return softhca::launch(argc, argv);
    } catch (const std::exception& failure) {
        std::fprintf(stderr, "softhca: %s\n", failure.what());
        return softhca::kOwnFailure;
    }
}
