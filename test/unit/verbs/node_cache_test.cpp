#include "verbs/node_cache.hpp"

#include <atomic>
#include <catch2/catch.hpp>
#include <thread>
#include <vector>

namespace ib_rma {
namespace {

class CacheMemory {
public:
    CacheMemory() { set_node_cache(memory_); }
    CacheMemory(const CacheMemory&) = delete;
    CacheMemory& operator=(const CacheMemory&) = delete;
    ~CacheMemory() { set_node_cache({}); }

    std::optional<std::string> ask(const std::string& question,
                                   const std::optional<std::string>& answer) {
        return read_once_per_node(question, [&] {
            ++reads;
            std::this_thread::yield();
            return answer;
        });
    }

    static constexpr size_t kBytes = 16384;
    std::atomic<int> reads = 0;

private:
    std::vector<std::byte> memory_{kBytes};
};

TEST_CASE_METHOD(CacheMemory, "of those who ask at once, one reads", "[verbs]") {
    std::atomic<int> right = 0;
    {
        std::vector<std::jthread> askers;
        for (const char* name : {"a", "b", "a", "b", "a", "b"}) {
            askers.emplace_back([&, name] { right += ask(name, name) == name ? 1 : 0; });
        }
    }
    CHECK(right == 6);
    CHECK(reads == 2);
}

TEST_CASE_METHOD(CacheMemory, "one process's failure is not another's", "[verbs]") {
    CHECK_FALSE(ask("a", std::nullopt));
    CHECK(ask("a", "works") == "works");
}

TEST_CASE_METHOD(CacheMemory, "what does not fit the node cache is read by each", "[verbs]") {
    CHECK(ask("first", "kept") == "kept");
    for (int round = 0; round < 2; ++round) {
        const std::string answer(kBytes, static_cast<char>('a' + round));
        CHECK(ask("long", answer) == answer);
    }
    for (int number = 0; number < 1000; ++number) {
        REQUIRE(ask(std::to_string(number), "own") == "own");
    }
    CHECK(ask("first", "read again") == "kept");
}

}  // namespace
}  // namespace ib_rma
