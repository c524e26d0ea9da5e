#include <catch2/catch.hpp>
#include <climits>
#include <random>
#include <set>
#include <sstream>

#include "tools/tune/assessment.hpp"
#include "tools/tune/output.hpp"
#include "tools/tune/sweep.hpp"
#include "tuning/cost_model.hpp"
#include "tuning/selector.hpp"

namespace ib_rma::tuning {
namespace {

using Catch::Contains;
using enum Algorithm;
using enum Collective;

std::string file_with(const std::string& trees) {
    return R"({"format": "ib-rma-tuning", "version": 1, "trees": {)"
           "\n" +
           trees + "}}";
}

uint64_t fingerprint_of(const std::string& trees) {
    return Selector(parse_trees(file_with(trees))).fingerprint();
}

std::string nested(int depth, bool full) {
    if (depth == 0) {
        return R"("binomial")";
    }
    const std::string inner = nested(depth - 1, full);
    return concat(R"({"bytes": )", depth, R"(, "branches": [)", inner, ", ",
                  full ? inner : R"("knomial")", "]}");
}

DecisionMap random_map(std::mt19937& random) {
    DecisionMap map{
        kCollectives.at(1 + random() % 5),
        {usual_ranks(2 + static_cast<int>(random() % 40)), usual_bytes(size_t{8} << random() % 14)},
        {}};
    for (const int ranks : map.grid.ranks) {
        for (const size_t bytes : map.grid.bytes) {
            Point& point = map.points.emplace_back(Point{ranks, bytes});
            for (const Algorithm algorithm : algorithms_of(map.collective)) {
                if (applies(map.collective, algorithm, shape_of(ranks, bytes))) {
                    point.time(algorithm) = static_cast<double>(100 + random() % 1000);
                }
            }
        }
    }
    return map;
}

TEST_CASE("A tuning file's names may have any letter case", "[tuning]") {
    const auto fingerprint = [](const char* trees) {
        return Selector(parse_trees(file_with(trees))).fingerprint();
    };
    CHECK(fingerprint(R"("Node_Bcast": {"BYTES": 8, "Branches": ["SLOTS", "Binomial"]})") ==
          fingerprint(R"("node_bcast": {"bytes": 8, "branches": ["slots", "binomial"]})"));
    CHECK_THROWS_WITH(fingerprint(R"("bcast": "slots", "BCAST": "mpich")"),
                      Contains("given already"));
}

TEST_CASE("A bad tuning file is refused with its place and cause", "[tuning]") {
    const auto [text, message] = GENERATE(table<std::string, std::string>({
        {"", "the file is empty"},
        {"\n\n  [1]", "line 3, column 3: not a tuning file"},
        {R"({"format": "ib-rma-tuning"})", R"(line 1, column 1: this object lacks "version")"},
        {R"({"format": "ib-rma-tuning", "version": 2})",
         "column 40: format version 2 is from a later"},
        {R"({"format": "ib-rma-tuning", "version": "1"})",
         R"(for "version", but found the string)"},
        {"{\r\n\"format\": 1,\r\n}", "line 3, column 1: not valid JSON: unexpected '}'"},
        {"{\r\"format\": 1,\r}", "line 3, column 1: not valid JSON"},
        {std::string("\xff\xfe{\0", 4), "save it as UTF-8"},
        {file_with(R"("bcast": "slots")") + std::string(1, '\0'), "line 2, column 19: a zero byte"},
        {file_with(R"("bcast": "slots")") + "{}", "line 2, column 19: not valid JSON"},
        {file_with(""), "there are no trees"},
        {file_with(R"("exscan": "mpich")"),
         R"(line 2, column 17: this release tunes no collective "exscan")"},
        {file_with(R"("bcast": "ring")"),
         R"(no bcast algorithm "ring"; it has mpich, slots, binomial)"},
        {file_with("\"bcast\": \"slots\",\n\"bcast\": \"mpich\""),
         "line 3, column 16: \"bcast\" was given already, on line 2"},
        {file_with(R"("bcast": 3)"), "line 2, column 10: expected an algorithm's name"},
        {file_with(R"("bcast": {"branches": []})"), "a split needs"},
        {file_with(R"("bcast": {"byte": 8})"), R"("byte" is not one of a split's members)"},
        {file_with(R"("bcast": {"bytes": 8})"), R"(lacks "branches")"},
        {file_with(R"("bcast": {"bytes": -8})"),
         "from 0 to 9007199254740991 for \"bytes\", but found -8"},
        {file_with(R"("bcast": {"bytes": 1.5})"), "but found 1.5"},
        {file_with(R"("bcast": {"bytes": 1e999})"), "not valid JSON: number overflow"},
        {file_with(R"("bcast": {"ranks": 2147483648})"), "from 1 to 2147483647"},
        {file_with(R"("bcast": {"ranks": 2, "bytes": 8, "branches": ["slots", "mpich"]})"),
         "has 4 branches, not 2"},
        {file_with(R"("bcast": )" + nested(17, false)), "the bcast tree is too deep: more than 16"},
        {file_with(R"("bcast": )" + nested(13, true)),
         "the bcast tree is too large: more than 8192"},
        {std::string(100000, '['), "line 1, column 65: too deep"},
        {R"({"measurements": )" + std::string(100000, '['), "too deep"},
    }));
    CAPTURE(text.substr(0, 200));
    REQUIRE_THROWS_WITH(parse_trees(text), Contains(message));
}

TEST_CASE("Files at the limits load, and those beyond do not", "[tuning]") {
    CHECK(parse_trees(file_with(R"("bcast": )" + nested(16, false)))[kBcast]->size() == 33);
    CHECK(parse_trees(file_with(R"("bcast": )" + nested(12, true)))[kBcast]->size() == 8191);
    CHECK_THROWS_WITH(parse_trees(std::string(kMaxFileSize + 1, ' ')), Contains("at most 16 MiB"));
}

TEST_CASE("A limit belongs to the lower side, and the outermost leaves reach on", "[tuning]") {
    const Selector selector(parse_trees(file_with(R"("bcast": {"ranks": 8, "bytes": 1.024e3,
        "branches": ["slots", "binomial", "knomial",
                     {"ranks": 20.0, "branches": ["scatter_ring", "mpich"]}]})")));
    CHECK(selector.choose(kBcast, 1, 0) == kSlots);
    CHECK(selector.choose(kBcast, 8, 1024) == kSlots);
    CHECK(selector.choose(kBcast, 8, 1025) == kBinomial);
    CHECK(selector.choose(kBcast, 9, 1024) == kKnomial);
    CHECK(selector.choose(kBcast, 20, SIZE_MAX) == kScatterRing);
    CHECK(selector.choose(kBcast, INT_MAX, SIZE_MAX) == kMpich);
    CHECK(selector.choose(kAllreduce, 64, 1 << 24) == Selector().choose(kAllreduce, 64, 1 << 24));
}

TEST_CASE("A table decides as its tree does", "[tuning]") {
    const int seed = GENERATE(range(0, 40));
    std::mt19937_64 random(seed);
    // Sizes of every magnitude; or crowded, so that a bucket holds many and a double confuses them.
    const auto draw = [&](int bits) -> uint64_t {
        const uint64_t most = UINT64_MAX >> (64 - bits);
        return seed % 4 == 0 ? (most >> (seed / 2)) - random() % 50
                             : (random() & most) >> random() % bits;
    };
    Quadtree tree;
    for (size_t node = 0; node < tree.size(); ++node) {
        const uint64_t axes = 1 + random() % 3;
        if (tree.size() > 5U * seed) {
            tree.set_algorithm(node, static_cast<Algorithm>(random() % kAlgorithmNames.size()));
        } else {
            tree.split(node, {(axes & 1) != 0 ? std::optional<uint32_t>(draw(31)) : std::nullopt,
                              (axes & 2) != 0 ? std::optional(draw(64)) : std::nullopt});
        }
    }
    const DecisionTable table(tree);
    int wrong = 0;
    const auto compare = [&](uint64_t any_ranks, uint64_t bytes) {
        const auto ranks = static_cast<int>(any_ranks & INT_MAX);
        wrong += table.choose(ranks, bytes) != tree.choose(ranks, bytes) ? 1 : 0;
    };
    const std::vector<uint64_t> byte_limits = tree.byte_limits();
    for (const uint64_t ranks : tree.rank_limits()) {
        for (const uint64_t bytes : byte_limits) {
            for (const int offset : {-1, 0, 1}) {
                compare(ranks + offset, bytes + offset);
            }
            compare(draw(31), draw(64));
        }
    }
    CHECK(wrong == 0);
}

TEST_CASE("A shallow tree cuts where the best algorithm changes", "[tuning]") {
    DecisionMap map{kBcast, {usual_ranks(16), usual_bytes(1 << 20)}, {}};
    const auto fastest = [](int ranks, size_t bytes) {
        if (bytes > 65536) {
            return ranks > 8 && bytes > 262144 ? kScatterRing : kPipelinedChain;
        }
        return ranks > 2 ? kKnomial : kBinomial;
    };
    for (const int ranks : map.grid.ranks) {
        for (const size_t bytes : map.grid.bytes) {
            Point& point = map.points.emplace_back(Point{ranks, bytes});
            point.times.fill(200);
            point.time(fastest(ranks, bytes)) = 100;
        }
    }
    const auto losses = [&](int depth) {
        const Quadtree tree = build_tree(map, {.depth = depth});
        return std::ranges::count_if(map.points, [&](const Point& point) {
            return tree.choose(point.ranks, point.bytes) != fastest(point.ranks, point.bytes);
        });
    };
    CHECK(losses(1) == 4);
    CHECK(losses(2) == 0);
}

TEST_CASE("The fingerprint follows the decisions and not the tree's shape", "[tuning]") {
    const uint64_t base = fingerprint_of(
        R"("bcast": {"ranks": 4, "bytes": 64, "branches": ["slots", "mpich", "slots", "knomial"]})");
    CHECK(base == fingerprint_of(R"("bcast": {"bytes": 64, "branches": [
        {"bytes": 8, "branches": ["slots", "slots"]},
        {"ranks": 4, "branches": ["mpich", {"ranks": 9, "branches": ["knomial", "knomial"]}]}]})"));
    std::set<uint64_t> seen{base, Selector().fingerprint()};
    for (
        const char* other :
        {R"("bcast": {"ranks": 5, "bytes": 64, "branches": ["slots", "mpich", "slots", "knomial"]})",
         R"("bcast": {"ranks": 4, "bytes": 65, "branches": ["slots", "mpich", "slots", "knomial"]})",
         R"("bcast": {"ranks": 4, "bytes": 64, "branches": ["slots", "knomial", "slots", "mpich"]})",
         R"("bcast": "mpich")", R"("bcast": "slots")", R"("barrier": "slots")",
         R"("barrier": "mpich")", R"("bcast": "slots", "barrier": "slots")"}) {
        CHECK(seen.insert(fingerprint_of(other)).second);
    }
}

TEST_CASE("Trees keep their limits, improve with depth, and survive a file", "[tuning]") {
    std::mt19937 random(GENERATE(range(1, 25)));
    const DecisionMap map = random_map(random);
    double shallower = INFINITY;
    for (int depth = 0; depth <= 4; ++depth) {
        const Quadtree tree = build_tree(map, {.depth = depth});
        const double mean = Penalties(map.collective, tree, map.points).mean;
        REQUIRE(TreeShape(tree).depth <= depth);
        REQUIRE(mean <= shallower + 1e-6);
        shallower = mean;
    }
    REQUIRE(shallower == 0);  // 4 levels resolve 16 by 16 points

    const Quadtree rough = build_tree(map, {.accuracy = 60});
    const size_t right = std::ranges::count_if(map.points, [&](const Point& point) {
        return point.penalty(map.collective, rough.choose(point.ranks, point.bytes)) == 0;
    });
    REQUIRE(right * 100 >= map.points.size() * 60);
    REQUIRE(rough.size() <= build_tree(map).size());

    Measurements measurements;
    measurements.series[map.collective] = series_of(map);
    const std::string text = tuning_file_text(measurements.build_trees({}), measurements);
    REQUIRE(parse_trees(text)[map.collective]->fingerprint() == build_tree(map).fingerprint());
    REQUIRE(tuning_file_text(parse_trees(text), parse_measurements(text)) == text);
}

TEST_CASE("A damaged file loads or is refused, and nothing worse", "[tuning]") {
    std::mt19937 random(7);
    Measurements measurements;
    measurements.series[kBcast] = Series{{{2, 3}, {8, 4096}}, {}};
    for (const auto& place : {std::pair{2, 8}, {2, 4096}, {3, 8}, {3, 4096}, {3, 64}}) {
        measurements.series[kBcast]->points[place] = {{"knomial", {place.first * 1000UL}},
                                                      {"binomial", {2500, 9}}};
    }
    const std::string good = tuning_file_text(measurements.build_trees({}), measurements);
    int loaded = 0;
    for (int round = 0; round < 600; ++round) {
        std::string text = good;
        text.replace(random() % text.size(), random() % 3,
                     good.substr(random() % good.size(), random() % 3));
        try {
            const Selector selector(parse_trees(text));
            parse_measurements(text).build_trees({});
            ++loaded;
        } catch (const Error& error) {
            REQUIRE_THAT(error.what(), Catch::StartsWith("line ") || Contains("no measurements"));
        }
    }
    CHECK(loaded > 30);
    CHECK(loaded < 570);
}

TEST_CASE("The built-in choices are the model's best, and the textbook's", "[tuning]") {
    const Selector selector;
    for (const Collective collective : kCollectives) {
        for (const Point& point : CostModel().map(collective).points) {
            const Algorithm chosen = selector.choose(collective, point.ranks, point.bytes);
            if (point.penalty(collective, chosen) != 0) {
                FAIL(name_of(collective) << ' ' << point.ranks << ' ' << point.bytes);
            }
        }
    }
    const auto used = [&](Collective collective, int ranks, size_t bytes) {
        return name_of(in_effect(collective, selector.choose(collective, ranks, bytes),
                                 shape_of(ranks, bytes)));
    };
    for (const Collective collective : kCollectives) {
        for (int ranks = collective == kReduceScatter ? 4 : 2; ranks <= 64; ++ranks) {
            CAPTURE(name_of(collective), ranks);
            CHECK(used(collective, ranks, 8).starts_with("slots"));
        }
    }
    CHECK(used(kBcast, 8, 256 << 20) == "pipelined_chain");
    CHECK(used(kAllreduce, 64, 4096) == "recursive_doubling");
    CHECK(used(kAllreduce, 1024, 1 << 20) == "rabenseifner");
    CHECK(used(kAllreduce, 12, 64 << 20) == "ring");
    CHECK(used(kAlltoall, 1000, 8) == "bruck");
    CHECK(used(kAlltoall, 64, 1 << 20) == "pairwise");
}

// A job in which each sample takes a second, knomial is the fastest, and one sample in five is
// wild.
struct FakeJob {
    SweepEnd run() {
        const SweepServices services{
            [&](const tune_trial& trial) {
                const bool wild = asked[{trial.algorithm, trial.ranks, trial.bytes}]++ == 1;
                const bool fastest = trial.algorithm == std::string_view("knomial");
                return ++calls == refused_call ? 0.0 : fastest ? (wild ? 1e9 : 100) : 200;
            },
            [&] { return static_cast<double>(calls); }, [&] { return calls >= interrupt_after; },
            [&] {
                saved = tuning_file_text(measurements.build_trees({}), measurements);
                ++saves;
            },
            progress};
        return sweep(plan, measurements, services);
    }

    SweepPlan plan{{kBcast}, {{2, 4}, {8, 64, 4096}}, 5, 1e6};
    Measurements measurements;
    std::map<std::tuple<std::string, int, size_t>, int> asked;
    int calls = 0;
    int saves = 0;
    int interrupt_after = INT_MAX;
    int refused_call = 0;
    std::string saved;
    std::ostringstream progress;
};

TEST_CASE("A sweep", "[tuning]") {
    // Four points with all 8 algorithms, two without slots, and a held-out one on 3 ranks.
    constexpr int kSamples = 5 * (4 * 8 + 2 * 7 + 6);
    FakeJob job;
    SECTION("takes every sample once, saves as it goes, and is not misled by outliers") {
        REQUIRE(job.run() == SweepEnd::kFinished);
        CHECK(job.calls == kSamples);
        CHECK(job.asked.at({"knomial", 3, 2080}) == 5);
        CHECK(job.saves > 10);
        CHECK(parse_trees(job.saved)[kBcast]->fingerprint() ==
              parse_trees(file_with(R"("bcast": "knomial")"))[kBcast]->fingerprint());
        CHECK_THAT(job.progress.str(), Contains("[####################] 100%  sample 5 of 5"));
    }
    SECTION("goes on from its file after an interrupt") {
        job.interrupt_after = GENERATE(0, 20, 100);
        REQUIRE(job.run() == SweepEnd::kInterrupted);
        REQUIRE(job.calls < job.interrupt_after + 8);
        job.measurements = parse_measurements(job.saved);
        job.interrupt_after = INT_MAX;
        REQUIRE(job.run() == SweepEnd::kFinished);
        CHECK(job.calls == kSamples);
    }
    SECTION("keeps to its budget, and has a tree once each point has a sample") {
        job.plan.seconds = 30;
        REQUIRE(job.run() == SweepEnd::kOutOfTime);
        CHECK(job.calls == 8 + 8 + 7 + 6 + 8);  // the point in hand is finished
        CHECK_THROWS_WITH(parse_trees(job.saved), Contains("stopped early"));
        REQUIRE(job.run() == SweepEnd::kOutOfTime);
        CHECK(parse_trees(job.saved)[kBcast].has_value());
    }
    SECTION("stops if another algorithm ran, and keeps the points before") {
        job.refused_call = 10;
        CHECK_THROWS_WITH(job.run(),
                          Contains("did not run the bcast algorithm slots for 64 bytes"));
        const auto points = parse_measurements(job.saved).series[kBcast]->points;
        CHECK(points.at({2, 8}).at("mpich").size() == 1);
        CHECK(points.at({2, 64}).at("mpich").empty());
    }
    SECTION("leaves measurements of other sizes alone") {
        job.measurements.series[kBcast] = Series{{{2}, {8}}, {}};
        CHECK_THROWS_WITH(job.run(), Contains("--restart"));
        CHECK(job.saves == 0);
    }
}

}  // namespace
}  // namespace ib_rma::tuning
