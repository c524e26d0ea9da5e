#include <algorithm>
#include <array>
#include <iomanip>
#include <sstream>

#include "tools/tune/assessment.hpp"
#include "tools/tune/output.hpp"
#include "tuning/cost_model.hpp"

namespace ib_rma::tuning {
namespace {

class Table {
public:
    Table(std::ostream& out, Subject subject, const DecisionMap& map, std::vector<Point> held_out)
        : out_(out), map_(map), held_out_(std::move(held_out)) {
        const Grid& grid = map.grid;
        out << '\n'
            << name_of(subject) << ": " << grid.ranks.front() << " to " << grid.ranks.back()
            << " ranks, " << size_label(grid.bytes.front()) << " to "
            << size_label(grid.bytes.back()) << " bytes; " << map.points.size()
            << " points on the grid, " << held_out_.size() << " held out\n"
            << "                               depth       penalty on the grid, %"
               "          held out, %\n"
               "tree            nodes leaves  mean  max     mean  median   worst"
               "     mean  median   worst\n"
            << std::fixed;
    }

    // Returns the mean penalty on the held-out points, or 0 if there are none.
    double row(const std::string& label, const Quadtree& tree) {
        const TreeShape shape(tree);
        out_ << std::left << std::setw(15) << label << std::right << std::setw(6) << tree.size()
             << std::setw(7) << shape.leaves << std::setprecision(2) << std::setw(6)
             << shape.mean_depth << std::setw(5) << shape.depth << std::setprecision(1);
        penalties(tree, map_.points);
        const double penalty = holds_out() ? penalties(tree, held_out_) : 0;
        out_ << '\n';
        return penalty;
    }

    bool holds_out() const { return !held_out_.empty(); }

private:
    double penalties(const Quadtree& tree, std::span<const Point> points) {
        const Penalties found(map_.collective, tree, points);
        out_ << ' ';
        for (const double value : {found.mean, found.median, found.worst}) {
            out_ << ' ' << std::setw(7) << value;
        }
        return found.mean;
    }

    std::ostream& out_;
    const DecisionMap& map_;
    std::vector<Point> held_out_;
};

// One depth serves a whole file, so the collectives' held-out penalties are averaged.
class Overall {
public:
    // A tree's last depth stands for all greater ones.
    void add(double built_in, std::span<const double> by_depth) {
        ++collectives_;
        built_in_ += built_in;
        for (size_t depth = 0; depth < by_depth_.size(); ++depth) {
            by_depth_[depth] += by_depth[std::min(depth, by_depth.size() - 1)];
        }
    }

    void print(std::ostream& out) const {
        if (collectives_ > 0) {
            const auto* best = std::ranges::min_element(by_depth_);
            out << "\nOver all collectives, --depth " << best - by_depth_.data()
                << " has the least held-out penalty: " << *best / collectives_
                << "%. The built-in choices have " << built_in_ / collectives_ << "%.\n";
        }
    }

private:
    int collectives_ = 0;
    double built_in_ = 0;
    std::array<double, Quadtree::kMaxDepth + 1> by_depth_{};
};

}  // namespace

std::string report_text(const Trees& trees, const Measurements& measurements) {
    std::ostringstream out;
    out << measurements.origin << '\n';
    Overall overall;
    measurements.series.for_each([&](Subject subject, const Series& series) {
        const std::optional<DecisionMap> map = series.map(subject.collective);
        if (!map) {
            out << '\n' << name_of(subject) << ": not complete. Run the sweep again.\n";
            return;
        }
        Table table(out, subject, *map, series.held_out(subject.collective));
        if (const std::optional<Quadtree>& saved = trees[subject]) {
            table.row("in the file", *saved);
        }
        const double built_in = table.row("built-in", built_in_tree(subject));
        if (map->points.front().time(Algorithm::kMpich) > 0 &&
            may_be_chosen(subject.collective, Algorithm::kMpich)) {
            Quadtree always_mpich;
            always_mpich.set_algorithm(0, Algorithm::kMpich);
            table.row("always mpich", always_mpich);
        }
        const int exact_depth = TreeShape(build_tree(*map)).depth;
        std::vector<double> by_depth;
        for (int depth = 0; depth <= exact_depth; ++depth) {
            by_depth.push_back(
                table.row(concat("--depth ", depth), build_tree(*map, {.depth = depth})));
        }
        if (table.holds_out()) {
            overall.add(built_in, by_depth);
        }
        for (const int accuracy : {50, 60, 70, 80, 90, 95}) {
            table.row(concat("--accuracy ", accuracy), build_tree(*map, {.accuracy = accuracy}));
        }
    });
    overall.print(out);
    return out.str();
}

std::string summary_text(const Trees& trees) {
    std::ostringstream out;
    for (const Subject subject : kSubjects) {
        out << name_of(subject) << ": ";
        if (const std::optional<Quadtree>& tree = trees[subject]) {
            const TreeShape shape(*tree);
            out << "depth " << shape.depth << ", " << shape.leaves
                << (shape.leaves == 1 ? " leaf\n" : " leaves\n");
        } else {
            out << "built-in\n";
        }
    }
    return out.str();
}

}  // namespace ib_rma::tuning
