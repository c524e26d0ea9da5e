#include <sstream>

#include "tools/tune/output.hpp"

namespace ib_rma::tuning {
namespace {

// Writes each of `values` by calling `write`, with `separator` between them.
void join(std::ostream& out, const auto& values, std::string_view separator, const auto& write) {
    bool first = true;
    for (const auto& value : values) {
        out << (std::exchange(first, false) ? "" : separator);
        write(value);
    }
}

void write_numbers(std::ostream& out, const auto& numbers) {
    out << '[';
    join(out, numbers, ", ", [&](auto number) { out << number; });
    out << ']';
}

void write_node(std::ostream& out, const Quadtree& tree, size_t node, const std::string& indent) {
    if (tree.is_leaf(node)) {
        out << quote(name_of(tree.algorithm(node)));
        return;
    }
    const Split split = tree.split_of(node);
    out << '{' << (split.ranks ? concat("\"ranks\": ", *split.ranks, ", ") : "")
        << (split.bytes ? concat("\"bytes\": ", *split.bytes, ", ") : "") << "\"branches\": [";
    std::vector<size_t> branches;
    for (size_t index = 0; index < split.branches(); ++index) {
        branches.push_back(tree.branch(node, index));
    }
    const bool one_line = std::ranges::all_of(branches, [&](size_t b) { return tree.is_leaf(b); });
    const std::string inner = indent + "  ";
    out << (one_line ? "" : inner);
    join(out, branches, one_line ? ", " : "," + inner,
         [&](size_t branch) { write_node(out, tree, branch, inner); });
    out << (one_line ? "" : indent) << "]}";
}

void write_series(std::ostream& out, const Series& series) {
    out << "{\n      \"ranks\": ";
    write_numbers(out, series.grid.ranks);
    out << ",\n      \"bytes\": ";
    write_numbers(out, series.grid.bytes);
    out << ",\n      \"points\": [";
    join(out, series.points, ",", [&](const auto& point) {
        out << "\n        {\"ranks\": " << point.first.first
            << ", \"bytes\": " << point.first.second << ", \"nanoseconds\": {";
        join(out, point.second, ", ", [&](const auto& samples) {
            out << quote(samples.first) << ": ";
            write_numbers(out, samples.second);
        });
        out << "}}";
    });
    out << "\n      ]\n    }";
}

void write_member(std::ostream& out, std::string_view name, const auto& by_subject,
                  const auto& write) {
    out << ",\n  " << quote(name) << ": {";
    const char* separator = "";
    by_subject.for_each([&](Subject subject, const auto& value) {
        out << std::exchange(separator, ",") << "\n    " << quote(name_of(subject)) << ": ";
        write(value);
    });
    out << "\n  }";
}

}  // namespace

std::string tuning_file_text(const Trees& trees, const Measurements& measurements) {
    std::ostringstream out;
    out << "{\n  \"format\": " << quote(kFormatName) << ",\n  \"version\": " << kFormatVersion
        << ",\n  \"origin\": " << quote(measurements.origin);
    write_member(out, "trees", trees,
                 [&](const Quadtree& tree) { write_node(out, tree, 0, "\n    "); });
    if (!measurements.series.empty()) {
        write_member(out, "measurements", measurements.series,
                     [&](const Series& series) { write_series(out, series); });
    }
    out << "\n}\n";
    if (out.view().size() > kMaxFileSize) {
        fail("the tuning file would have more than the ", kMaxFileSize >> 20,
             " MiB that can be read back. Measure fewer sizes or take fewer samples.");
    }
    return out.str();
}

}  // namespace ib_rma::tuning
