// Times Selector::choose on random sizes. Usage: tuning_lookup [built-in|DEPTH [LOOKUPS]]
#include <chrono>
#include <cstdio>
#include <random>
#include <string>

#include "tuning/selector.hpp"

namespace {

using namespace ib_rma;  // NOLINT(google-build-using-namespace)

constexpr size_t kQueries = 4096;
constexpr int kRankBits = 8;
constexpr int kByteBits = 24;

struct Query {
    int ranks;
    size_t bytes;
};

// Every leaf is at the full depth.
void grow(tuning::Quadtree& tree, size_t node, int depth, Query low, Query width) {
    if (depth == 0) {
        const auto algorithms = algorithms_of(Collective::kBcast);
        tree.set_algorithm(node, algorithms[node % algorithms.size()]);
        return;
    }
    const Query half{width.ranks / 2, width.bytes / 2};
    tree.split(node, {low.ranks + half.ranks, low.bytes + half.bytes});
    for (int index = 0; index < 4; ++index) {
        grow(tree, tree.branch(node, index), depth - 1,
             {low.ranks + index / 2 * half.ranks, low.bytes + index % 2 * half.bytes}, half);
    }
}

}  // namespace

// With a mask of 1, each look-up has to wait for the answer to the one before.
extern "C" [[gnu::noinline]] size_t measured_lookups(const Selector& selector, const Query* queries,
                                                     size_t lookups, size_t mask) {
    size_t sum = 0;
    for (size_t index = 0; index < lookups; ++index) {
        const Query& query = queries[(index + (sum & mask)) % kQueries];
        sum += static_cast<size_t>(selector.choose(Collective::kBcast, query.ranks, query.bytes));
    }
    return sum;
}

namespace {

void run(const std::string& name, size_t lookups) {
    tuning::Trees trees;
    const bool built_in = name == "built-in";
    if (!built_in) {
        grow(trees[Collective::kBcast].emplace(), 0, std::clamp(std::stoi(name), 0, 6), {0, 0},
             {1 << kRankBits, size_t{1} << kByteBits});
    }
    const Selector selector(trees);
    selector.choose(Collective::kBcast, 2, 8);

    std::mt19937 random(1);
    std::vector<Query> queries(kQueries);
    for (Query& query : queries) {
        // The built-in tree's axes are logarithmic.
        const auto draw = [&](int bits) {
            return 2 + random() % (size_t{1} << (built_in ? 1 + random() % bits : bits));
        };
        query = {static_cast<int>(draw(kRankBits)), draw(kByteBits)};
    }
    const auto nanoseconds = [&](const std::vector<Query>& asked) {
        const auto start = std::chrono::steady_clock::now();
        const volatile size_t mask = 1;
        const volatile size_t sum = measured_lookups(selector, asked.data(), lookups, mask);
        static_cast<void>(sum);
        const std::chrono::duration<double, std::nano> taken =
            std::chrono::steady_clock::now() - start;
        return taken.count() / static_cast<double>(lookups);
    };
    const double changing = nanoseconds(queries);
    const double repeated = nanoseconds(std::vector(kQueries, queries.front()));
    std::printf("%-9s %6.1f ns with random sizes, %6.1f ns with one size\n", name.c_str(), changing,
                repeated);
}

}  // namespace

int main(int argc, char** argv) try {
    const size_t lookups = argc > 2 ? std::stoul(argv[2]) : 20000000;
    using Names = std::vector<std::string>;
    for (const std::string& name : argc > 1 ? Names{argv[1]} : Names{"built-in", "3", "6"}) {
        run(name, lookups);
    }
} catch (const std::exception&) {
    static_cast<void>(std::fputs("Usage: tuning_lookup [built-in|DEPTH [LOOKUPS]]\n", stderr));
    return 2;
}
