#include "tools/tune/measurements.hpp"

#include <climits>
#include <set>

namespace ib_rma::tuning {
namespace {

// The lower of two middle samples, since a disturbance only ever adds time.
double median(std::vector<uint64_t> samples) {
    std::ranges::sort(samples);
    return static_cast<double>(samples[(samples.size() - 1) / 2]);
}

// Nothing, unless an algorithm that a tree may choose has a time.
std::optional<Point> point_of(Collective collective, int ranks, size_t bytes,
                              const Samples& samples) {
    Point point{ranks, bytes};
    bool usable = false;
    for (const auto& [name, times] : samples) {
        const std::optional<Algorithm> algorithm = find_algorithm(collective, name);
        if (algorithm && !times.empty() &&
            applies(collective, *algorithm, shape_of(ranks, bytes))) {
            point.time(*algorithm) = median(times);
            usable |= may_be_chosen(collective, *algorithm);
        }
    }
    return usable ? std::optional(point) : std::nullopt;
}

template <class T>
std::vector<T> read_axis(const Json& listed, uint64_t least, uint64_t most) {
    if (listed.elements().empty() || listed.elements().size() > Grid::kLongestAxis) {
        listed.refuse("an axis has from 1 to ", Grid::kLongestAxis, " sizes.");
    }
    std::vector<T> axis;
    for (const Json& element : listed.elements()) {
        const auto size = static_cast<T>(element.whole_number(least, most));
        if (!axis.empty() && size <= axis.back()) {
            element.refuse("an axis must ascend, but ", size, " follows ", axis.back(), ".");
        }
        axis.push_back(size);
    }
    return axis;
}

Series read_series(const Json& value) {
    Series series{{read_axis<int>(value.at("ranks"), 2, INT_MAX),
                   read_axis<size_t>(value.at("bytes"), 0, kLargestNumber)},
                  {}};
    for (const Json& point : value.at("points").elements()) {
        const auto ranks = static_cast<int>(point.at("ranks").whole_number(2, INT_MAX));
        const size_t bytes = point.at("bytes").whole_number(0, kLargestNumber);
        const auto [entry, is_new] = series.points.try_emplace({ranks, bytes});
        if (!is_new) {
            point.refuse("a second point for ", ranks, " ranks and ", bytes, " bytes. Merge them.");
        }
        for (const Json& algorithm : point.at("nanoseconds").members()) {
            std::vector<uint64_t>& samples = entry->second[algorithm.key];
            for (const Json& sample : algorithm.elements()) {
                samples.push_back(sample.whole_number(1, kLargestNumber));
            }
        }
    }
    return series;
}

}  // namespace

std::optional<DecisionMap> Series::map(Collective collective) const {
    DecisionMap map{collective, grid, {}};
    for (const int ranks : grid.ranks) {
        for (const size_t bytes : grid.bytes) {
            const auto samples = points.find({ranks, bytes});
            const std::optional<Point> point =
                samples == points.end() ? std::nullopt
                                        : point_of(collective, ranks, bytes, samples->second);
            if (!point) {
                return std::nullopt;
            }
            map.points.push_back(*point);
        }
    }
    return map;
}

std::vector<Point> Series::held_out(Collective collective) const {
    std::vector<Point> result;
    for (const auto& [place, samples] : points) {
        const auto [ranks, bytes] = place;
        if (std::ranges::binary_search(grid.ranks, ranks) &&
            std::ranges::binary_search(grid.bytes, bytes)) {
            continue;
        }
        if (const std::optional<Point> point = point_of(collective, ranks, bytes, samples)) {
            result.push_back(*point);
        }
    }
    return result;
}

Trees Measurements::build_trees(const TreeLimits& limits) const {
    Trees trees;
    series.for_each([&](Subject subject, const Series& one) {
        if (const std::optional<DecisionMap> map = one.map(subject.collective)) {
            trees[subject] = build_tree(*map, limits);
        }
    });
    return trees;
}

std::vector<std::string> Measurements::unknown_algorithms() const {
    std::set<std::string> names;
    series.for_each([&](Subject subject, const Series& one) {
        for (const auto& [place, samples] : one.points) {
            for (const auto& [name, times] : samples) {
                if (!find_algorithm(subject.collective, name)) {
                    names.insert(concat(name_of(subject), " algorithm ", excerpt(name)));
                }
            }
        }
    });
    return {names.begin(), names.end()};
}

Measurements parse_measurements(std::string_view bytes) {
    const Json document = parse_document(bytes);
    const Json* listed = document.find("measurements");
    if (listed == nullptr) {
        fail("it holds no measurements. Use the file that the sweep wrote.");
    }
    Measurements measurements;
    if (const Json* origin = document.find("origin")) {
        measurements.origin = origin->text();
    }
    for (const Json& member : listed->members()) {
        const Subject subject = subject_of(member);
        measurements.series[subject] = read_series(member);
    }
    return measurements;
}

Series series_of(const DecisionMap& map) {
    Series series{map.grid, {}};
    for (const Point& point : map.points) {
        for (const Algorithm algorithm : algorithms_of(map.collective)) {
            if (point.time(algorithm) > 0) {
                series.points[{point.ranks, point.bytes}][std::string(name_of(algorithm))] = {
                    static_cast<uint64_t>(point.time(algorithm))};
            }
        }
    }
    return series;
}

std::string size_label(size_t bytes) {
    for (const auto& [shift, unit] : {std::pair{30, 'G'}, {20, 'M'}, {10, 'K'}}) {
        if (bytes != 0 && bytes % (size_t{1} << shift) == 0) {
            return concat(bytes >> shift, unit);
        }
    }
    return concat(bytes);
}

}  // namespace ib_rma::tuning
