#include <atomic>
#include <catch2/catch.hpp>
#include <functional>
#include <thread>

#include "base/error.hpp"
#include "rma/exposed.hpp"
#include "rma/lock.hpp"
#include "rma/window.hpp"
#include "support/fake_job.hpp"

namespace ib_rma::rma {
namespace {

class Word final : public LockWord {
public:
    uint64_t add(uint64_t amount) override { return value_.fetch_add(amount); }
    void idle() override { on_idle(); }

    std::function<void()> on_idle = [] { std::this_thread::yield(); };
    uint32_t history = 0;

private:
    std::atomic<uint64_t> value_{0};
};

TEST_CASE("a free lock is taken without waiting, also when its tickets wrap around", "[rma]") {
    Word word;
    word.on_idle = [] { FAIL("it waited"); };
    for (int round = 0; round < 140000; ++round) {
        word.add(lock_exclusive(word));
        word.add(lock_shared(word, false, word.history) + lock_shared(word, false, word.history));
    }
    const uint64_t turns = 140000 % 65536;
    CHECK(word.add(0) == (turns << 48 | turns << 32));
}

TEST_CASE("a reader passes a waiting writer only if it holds other locks", "[rma]") {
    const bool holds_others = GENERATE(false, true);
    Word word;
    const uint64_t first = lock_shared(word, false, word.history);
    std::atomic<bool> waiting{false};
    std::atomic<bool> written{false};
    const std::thread::id reader = std::this_thread::get_id();
    bool released = false;
    word.on_idle = [&] {
        waiting = true;
        if (std::this_thread::get_id() == reader && !holds_others &&
            !std::exchange(released, true)) {
            word.add(first);
        }
        std::this_thread::yield();
    };
    std::thread writer([&] {
        const uint64_t release = lock_exclusive(word);
        written = true;
        word.add(release);
    });
    while (!waiting) {
        std::this_thread::yield();
    }
    const uint64_t second = lock_shared(word, holds_others, word.history);
    CHECK(written == !holds_others);
    word.add(second + (released ? 0 : first));
    writer.join();
}

TEST_CASE("hints spare a window its lock word, and shorten what ranks tell each other", "[rma]") {
    FakeJob job(1, Settings{});
    const auto exposure_with = [&](bool ib_rma_window_spec::*hint) {
        ib_rma_window_spec spec{};
        spec.ranks = 1;
        spec.*hint = true;
        const ib_rma_window_host host{
            &job, [](void* context) { ib_rma_poll(static_cast<FakeJob*>(context)->vci(0)); },
            [](void* context, int, bool*) {
                return static_cast<FakeJob*>(context)->peer(0, 0, 0, IB_RMA_SERVICE_VCI);
            },
            nullptr};
        ib_rma_exposures all{};
        ib_rma_window* window = ib_rma_window_create(job.vci(0), &spec, &host, &all);
        REQUIRE(window != nullptr);
        Exposure told{};
        std::memcpy(&told, all.records, all.size);
        CHECK(ib_rma_window_free(window) == 0);
        return std::pair(all.size, told.lock_address != 0);
    };
    const auto [whole, has_lock] = exposure_with(&ib_rma_window_spec::same_operation);
    CHECK(has_lock);
    CHECK(exposure_with(&ib_rma_window_spec::no_locks) == std::pair(whole, false));
    CHECK(exposure_with(&ib_rma_window_spec::same_size) == std::pair(whole - 8, true));
    CHECK(exposure_with(&ib_rma_window_spec::same_displacement_unit) == std::pair(whole - 4, true));
}

TEST_CASE("a window refuses every malformed request and leaves its memory alone", "[rma]") {
    const Adapter adapter;
    std::array<int32_t, 6> memory{};
    const Rails rails(adapter, {}, 0, SIZE_MAX);
    Exposed window(adapter, rails, 2);
    Exposed::Area area;
    area.reach = {address_of(&memory[1]), 4 * sizeof(int32_t)};
    REQUIRE(window.add(std::move(area)));

    struct Message {
        Record record;
        std::array<int32_t, 2> operands{3, 4};
    };
    const Message good{{.address = address_of(&memory[1]),
                        .stride = 12,
                        .length = 4,
                        .count = 2,
                        .operation = IB_RMA_SUM,
                        .element = IB_RMA_INT32,
                        .fetches = 1}};
    std::array<std::byte, kPacketBytes> reply{};
    const auto serve = [&](const Message& message, size_t size = sizeof(Message), int origin = 1) {
        return window.serve(origin, std::as_bytes(std::span(&message, 1)).first(size), reply);
    };
    const auto refuses = [&](void (*spoil)(Record&)) {
        Message message = good;
        spoil(message.record);
        CHECK_THROWS_AS(serve(message), Error);
    };

    refuses([](Record& record) { record.address -= 1; });
    refuses([](Record& record) { record.address += 13; });
    refuses([](Record& record) { record.length = 3; });
    refuses([](Record& record) { record.length = 0; });
    refuses([](Record& record) { record.count = 3; });
    refuses([](Record& record) { record.operation = IB_RMA_OPERATIONS; });
    refuses([](Record& record) { record.operation = IB_RMA_MAXLOC; });
    refuses([](Record& record) { record.element = IB_RMA_ELEMENTS; });
    refuses([](Record& record) { record.request = Request::kLookUp; });
    refuses([](Record& record) { record.request = Request::kFence; });
    refuses([](Record& record) { record.request = static_cast<Request>(99); });
    refuses([](Record& record) {
        record = {.address = record.address, .length = 4, .count = 60000, .fetches = 1};
    });
    CHECK_THROWS_AS(serve(good, sizeof(Record) - 8), Error);
    CHECK_THROWS_AS(serve(good, sizeof(Record)), Error);
    CHECK_THROWS_AS(serve(good, sizeof(Message), 2), Error);
    CHECK(memory == std::array<int32_t, 6>{});

    CHECK(serve(good) == 8);
    CHECK(memory == std::array<int32_t, 6>{0, 3, 0, 0, 4, 0});
    refuses([](Record& record) { record.stride = 16; });
    CHECK(memory.back() == 0);
}

}  // namespace
}  // namespace ib_rma::rma
