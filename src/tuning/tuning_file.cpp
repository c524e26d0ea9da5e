#include "tuning/tuning_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "base/text.hpp"
#include "memory/file_descriptor.hpp"

namespace ib_rma::tuning {
namespace {

Algorithm read_algorithm(const Json& leaf, Collective collective) {
    const std::optional<Algorithm> algorithm =
        find_algorithm(collective, lower_case(trim(leaf.text())));
    if (!algorithm) {
        leaf.refuse("this release has no ", name_of(collective), " algorithm ",
                    excerpt(leaf.text()), "; it has ", list_names(algorithms_of(collective)),
                    ". Correct the name, or make new trees with 'ib-rma-tune build'.");
    }
    return *algorithm;
}

Split read_split(const Json& node) {
    Split split;
    for (const Json& member : node.members()) {
        if (member.key == "ranks") {
            split.ranks = member.whole_number(1, INT_MAX);
        } else if (member.key == "bytes") {
            split.bytes = member.whole_number(0, kLargestNumber);
        } else if (member.key != "branches") {
            member.refuse(excerpt(member.key),
                          R"( is not one of a split's members: "ranks", "bytes" and "branches".)");
        }
    }
    if (!split.ranks && !split.bytes) {
        node.refuse(R"(a split needs "ranks", "bytes" or both.)");
    }
    return split;
}

void read_node(const Json& value, Collective collective, Quadtree& tree, size_t node, int depth) {
    if (value.kind == Json::Kind::kText) {
        tree.set_algorithm(node, read_algorithm(value, collective));
        return;
    }
    if (value.kind != Json::Kind::kObject) {
        value.refuse("expected an algorithm's name in quotes, or a split in braces.");
    }
    const Split split = read_split(value);
    const Json& branches = value.at("branches");
    if (branches.elements().size() != split.branches()) {
        branches.refuse("a split by ", split.branches() == 4 ? "ranks and bytes" : "one size",
                        " has ", split.branches(), " branches, not ", branches.elements().size(),
                        ".");
    }
    constexpr std::string_view kRemedy = ". Make a smaller one with 'ib-rma-tune build'.";
    if (depth == Quadtree::kMaxDepth) {
        value.refuse("the ", name_of(collective), " tree is too deep: more than ",
                     Quadtree::kMaxDepth, " levels", kRemedy);
    }
    if (tree.size() + split.branches() > Quadtree::kMaxNodes) {
        value.refuse("the ", name_of(collective), " tree is too large: more than ",
                     Quadtree::kMaxNodes, " nodes", kRemedy);
    }
    tree.split(node, split);
    for (size_t index = 0; index < split.branches(); ++index) {
        read_node(branches.children[index], collective, tree, tree.branch(node, index), depth + 1);
    }
}

void check_size(size_t size) {
    if (size > kMaxFileSize) {
        fail("too large: a tuning file has at most ", kMaxFileSize >> 20, " MiB.");
    }
}

}  // namespace

Json parse_document(std::string_view bytes, std::string_view skipped) {
    check_size(bytes.size());
    if (bytes.empty()) {
        fail("the file is empty.");
    }
    Json document = parse_json(bytes, skipped);
    const Json* format = document.kind == Json::Kind::kObject ? document.find("format") : nullptr;
    if (format == nullptr || lower_case(format->string) != kFormatName) {
        (format != nullptr ? *format : document)
            .refuse("not a tuning file of ib-rma, which is an object with \"format\": ",
                    quote(kFormatName), ". ib-rma-tune makes one.");
    }
    const Json& version = document.at("version");
    if (version.whole_number(1, INT_MAX) > kFormatVersion) {
        version.refuse("format version ", version.number,
                       " is from a later release; this one reads", " up to version ",
                       kFormatVersion,
                       ". Upgrade, or measure again with this release's ib-rma-tune.");
    }
    return document;
}

std::optional<Subject> find_subject(std::string_view name) {
    const auto* found =
        std::ranges::find_if(kSubjects, [&](Subject each) { return name_of(each) == name; });
    return found != kSubjects.end() ? std::optional(*found) : std::nullopt;
}

Subject subject_of(const Json& member) {
    const std::optional<Subject> subject = find_subject(member.key);
    if (!subject) {
        member.refuse("this release tunes no collective ", excerpt(member.key), "; it tunes ",
                      list_names(kCollectives), ", and each with node_ before its name.");
    }
    return *subject;
}

Trees parse_trees(std::string_view bytes) {
    const Json document = parse_document(bytes, "measurements");
    const Json& listed = document.at("trees");
    if (listed.members().empty()) {
        listed.refuse("there are no trees. If ib-rma-tune was stopped early, run it again.");
    }
    Trees trees;
    for (const Json& member : listed.members()) {
        const Subject subject = subject_of(member);
        read_node(member, subject.collective, trees[subject].emplace(), 0, 0);
    }
    return trees;
}

std::string read_file(const std::string& path) {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    struct stat status {};
    if (file.get() < 0 || fstat(file.get(), &status) != 0) {
        const int error = errno;
        fail("cannot be opened on ", host_name(), ": ", errno_text(error), ".");
    }
    if (!S_ISREG(status.st_mode)) {
        fail(S_ISDIR(status.st_mode) ? "is a directory, not a file." : "is not a regular file.");
    }
    check_size(status.st_size);
    std::string bytes(status.st_size, '\0');
    for (size_t done = 0; done < bytes.size();) {
        const ssize_t count = ::read(file.get(), bytes.data() + done, bytes.size() - done);
        if (count > 0) {
            done += count;
        } else if (count == 0) {
            bytes.resize(done);
        } else if (const int error = errno; error != EINTR) {
            fail("cannot be read on ", host_name(), ": ", errno_text(error), ".");
        }
    }
    return bytes;
}

}  // namespace ib_rma::tuning
