#include <cmath>
#include <sstream>

#include "tools/tune/assessment.hpp"
#include "tools/tune/output.hpp"

namespace ib_rma::tuning {
namespace {

constexpr size_t kCellWidth = 30;
constexpr size_t kCellHeight = 22;
constexpr size_t kLeftMargin = 64;
constexpr size_t kHeadingHeight = 48;
constexpr size_t kFooterHeight = 84;
constexpr size_t kLeastPanelWidth = 14 * kCellWidth;
constexpr size_t kLegendEntryWidth = 135;
constexpr size_t kLeastWidth = 9 * kLegendEntryWidth;
constexpr double kLeastPenaltyShown = 5;

// Paul Tol's light scheme, which colour-blind readers can tell apart and black text stands out on.
const char* colour(Collective collective, Algorithm algorithm) {
    constexpr std::array kColours{"#dddddd", "#77aadd", "#ee8866", "#eedd88", "#44bb99",
                                  "#ffaabb", "#99ddff", "#aaaa00", "#bbcc33"};
    const auto all = algorithms_of(collective);
    return kColours.at((std::ranges::find(all, algorithm) - all.begin()) % kColours.size());
}

std::string escape(std::string_view text) {
    std::string escaped;
    for (const char c : text) {
        const bool printable = c >= ' ' && c <= '~';
        escaped += c == '&'   ? "&amp;"
                   : c == '<' ? "&lt;"
                   : c == '>' ? "&gt;"
                              : std::string(1, printable ? c : '?');
    }
    return escaped;
}

void write_text(std::ostream& out, size_t x, size_t y, const std::string& text,
                std::string_view attributes = "") {
    out << "<text x='" << x << "' y='" << y << "' " << attributes << '>' << escape(text)
        << "</text>\n";
}

// A map with message sizes from left to right, and communicator sizes from the bottom up.
class Panel {
public:
    Panel(std::ostream& out, const DecisionMap& map, size_t left, size_t top)
        : out_(out), map_(map), left_(left), top_(top) {}

    void draw_fastest() {
        draw_axes("fastest");
        for_each_cell([&](const Point& point, size_t row, size_t column) {
            draw_cell(point, point.best(map_.collective), row, column);
        });
    }

    void draw_tree(const Quadtree& tree) {
        const double penalty = Penalties(map_.collective, tree, map_.points).mean;
        draw_axes(concat("tree of depth ", TreeShape(tree).depth, ", mean penalty ",
                         std::round(penalty * 10) / 10, "% (numbers: % lost)"));
        for_each_cell([&](const Point& point, size_t row, size_t column) {
            const Algorithm chosen = tree.choose(point.ranks, point.bytes);
            draw_cell(point, in_effect(map_.collective, chosen, shape_of(point.ranks, point.bytes)),
                      row, column);
            const double lost = 100 * point.penalty(map_.collective, chosen);
            if (lost >= kLeastPenaltyShown) {
                write_text(out_, x(column) + kCellWidth / 2, y(row) - 7, concat(std::lround(lost)),
                           "font-size='10' text-anchor='middle' pointer-events='none'");
            }
        });
        outline(tree, 0, {0, rows()}, {0, columns()});
    }

private:
    using Range = std::pair<size_t, size_t>;

    size_t rows() const { return map_.grid.ranks.size(); }
    size_t columns() const { return map_.grid.bytes.size(); }
    size_t x(size_t column) const { return left_ + column * kCellWidth; }
    size_t y(size_t row) const { return top_ + (rows() - row) * kCellHeight; }

    void for_each_cell(const auto& action) const {
        for (size_t row = 0; row < rows(); ++row) {
            for (size_t column = 0; column < columns(); ++column) {
                action(map_.at(row, column), row, column);
            }
        }
    }

    void draw_axes(const std::string& title) {
        write_text(out_, left_, top_ - 8, title);
        write_text(out_, left_ - 6, top_ - 8, "ranks", "font-size='10' text-anchor='end'");
        for (size_t row = 0; row < rows(); ++row) {
            write_text(out_, left_ - 6, y(row) - 7, concat(map_.grid.ranks[row]),
                       "font-size='10' text-anchor='end'");
        }
        for (size_t column = 0; column < columns(); ++column) {
            write_text(out_, x(column) + kCellWidth / 2, y(0) + 14,
                       size_label(map_.grid.bytes[column]), "font-size='9' text-anchor='middle'");
        }
        write_text(out_, x(columns()), y(0) + 28, "bytes", "font-size='10' text-anchor='end'");
    }

    void start_rectangle(Range rows, Range columns) {
        out_ << "<rect x='" << x(columns.first) << "' y='" << y(rows.second) << "' width='"
             << x(columns.second) - x(columns.first) << "' height='"
             << y(rows.first) - y(rows.second) << "' ";
    }

    void draw_cell(const Point& point, Algorithm algorithm, size_t row, size_t column) {
        start_rectangle({row, row + 1}, {column, column + 1});
        out_ << "fill='" << colour(map_.collective, algorithm) << "' stroke='white'><title>"
             << point.ranks << " ranks, " << point.bytes << " bytes: " << name_of(algorithm) << ", "
             << point.time(algorithm) / 1000 << " us</title></rect>\n";
    }

    // The parts of `range` on each side of the limit, or all of it.
    static std::vector<Range> cut(Range range, const auto& axis, const auto& limit) {
        if (!limit) {
            return {range};
        }
        const size_t above = std::ranges::count_if(
            axis, [&](auto size) { return static_cast<uint64_t>(size) <= *limit; });
        const size_t middle = std::clamp(above, range.first, range.second);
        return {{range.first, middle}, {middle, range.second}};
    }

    void outline(const Quadtree& tree, size_t node, Range rows, Range columns) {
        if (rows.first == rows.second || columns.first == columns.second) {
            return;
        }
        if (tree.is_leaf(node)) {
            start_rectangle(rows, columns);
            out_ << "fill='none' stroke='black'/>\n";
            return;
        }
        const Split split = tree.split_of(node);
        size_t branch = tree.branch(node, 0);
        for (const Range& some_rows : cut(rows, map_.grid.ranks, split.ranks)) {
            for (const Range& some_columns : cut(columns, map_.grid.bytes, split.bytes)) {
                outline(tree, branch++, some_rows, some_columns);
            }
        }
    }

    std::ostream& out_;
    const DecisionMap& map_;
    size_t left_;
    size_t top_;
};

void write_legend(std::ostream& out, Collective collective, size_t y) {
    size_t x = kLeftMargin;
    for (const Algorithm algorithm : algorithms_of(collective)) {
        out << "<rect x='" << x << "' y='" << y - 11 << "' width='13' height='13' fill='"
            << colour(collective, algorithm) << "'/>\n";
        write_text(out, x + 17, y, std::string(name_of(algorithm)), "font-size='11'");
        x += kLegendEntryWidth;
    }
}

}  // namespace

std::string svg_text(const Trees& trees, const Measurements& measurements) {
    std::ostringstream body;
    size_t width = kLeastWidth;
    size_t height = 40;
    write_text(body, kLeftMargin, 22, measurements.origin, "font-size='11'");
    trees.for_each([&](Subject subject, const Quadtree& tree) {
        const std::optional<Series>& series = measurements.series[subject];
        const std::optional<DecisionMap> map =
            series ? series->map(subject.collective) : std::nullopt;
        if (!map) {
            return;
        }
        const size_t panel =
            kLeftMargin + std::max(kLeastPanelWidth, map->grid.bytes.size() * kCellWidth);
        write_text(body, kLeftMargin, height + 16, name_of(subject),
                   "font-size='17' font-weight='bold'");
        height += kHeadingHeight;
        Panel(body, *map, kLeftMargin, height).draw_fastest();
        Panel(body, *map, kLeftMargin + panel, height).draw_tree(tree);
        height += map->grid.ranks.size() * kCellHeight;
        write_legend(body, subject.collective, height + 50);
        height += kFooterHeight;
        width = std::max(width, 2 * panel + kCellWidth);
    });
    return concat("<svg xmlns='http://www.w3.org/2000/svg' width='", width, "' height='", height,
                  "' viewBox='0 0 ", width, ' ', height,
                  "' font-family='sans-serif' font-size='12'>\n"
                  "<rect width='100%' height='100%' fill='white'/>\n",
                  body.view(), "</svg>\n");
}

}  // namespace ib_rma::tuning
