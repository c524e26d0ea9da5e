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

    void row(const std::string& label, const Quadtree& tree) {
        const TreeShape shape(tree);
        out_ << std::left << std::setw(15) << label << std::right << std::setw(6) << tree.size()
             << std::setw(7) << shape.leaves << std::setprecision(2) << std::setw(6)
             << shape.mean_depth << std::setw(5) << shape.depth << std::setprecision(1);
        penalties(tree, map_.points);
        if (!held_out_.empty()) {
            penalties(tree, held_out_);
        }
        out_ << '\n';
    }

private:
    void penalties(const Quadtree& tree, std::span<const Point> points) {
        const Penalties found(map_.collective, tree, points);
        out_ << ' ';
        for (const double value : {found.mean, found.median, found.worst}) {
            out_ << ' ' << std::setw(7) << value;
        }
    }

    std::ostream& out_;
    const DecisionMap& map_;
    std::vector<Point> held_out_;
};

}  // namespace

std::string report_text(const Trees& trees, const Measurements& measurements) {
    std::ostringstream out;
    out << measurements.origin << '\n';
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
        table.row("built-in", built_in_tree(subject));
        if (map->points.front().time(Algorithm::kMpich) > 0 &&
            may_be_chosen(subject.collective, Algorithm::kMpich)) {
            Quadtree always_mpich;
            always_mpich.set_algorithm(0, Algorithm::kMpich);
            table.row("always mpich", always_mpich);
        }
        const int exact_depth = TreeShape(build_tree(*map)).depth;
        for (int depth = 0; depth <= exact_depth; ++depth) {
            table.row(concat("--depth ", depth), build_tree(*map, {.depth = depth}));
        }
        for (const int accuracy : {50, 60, 70, 80, 90, 95}) {
            table.row(concat("--accuracy ", accuracy), build_tree(*map, {.accuracy = accuracy}));
        }
    });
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
