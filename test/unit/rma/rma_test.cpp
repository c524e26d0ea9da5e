#include <catch2/catch.hpp>

#include "base/error.hpp"
#include "rma/local_window.hpp"
#include "support/fake_job.hpp"

namespace ib_rma::rma {
namespace {

TEST_CASE("hints spare a window its lock word, and shorten what ranks tell each other", "[rma]") {
    FakeJob job(1, Settings{});
    const auto descriptor_with = [&](bool ib_rma_window_spec::*hint) {
        ib_rma_window_spec spec{};
        spec.ranks = 1;
        spec.*hint = true;
        const ib_rma_window_host host{&job,
                                      [](void* context, int, ib_rma_locality*) {
                                          return static_cast<FakeJob*>(context)->peer(
                                              0, 0, 0, IB_RMA_SERVICE_VCI);
                                      },
                                      nullptr};
        ib_rma_descriptors all{};
        ib_rma_window* window = nullptr;
        int result = checked(ib_rma_window_create(job.vci(0), &spec, &host, &window, &all));
        job.poll_until([&] { return result == 0 || (result = ib_rma_test(window, result)) == 0; });
        WindowDescriptor told{};
        std::memcpy(&told, all.records, all.size);
        ib_rma_window_free(window);
        return std::pair(all.size, told.lock_address != 0);
    };
    const auto [whole, has_lock] = descriptor_with(&ib_rma_window_spec::same_operation);
    CHECK(has_lock);
    CHECK(descriptor_with(&ib_rma_window_spec::no_locks) == std::pair(whole, false));
    CHECK(descriptor_with(&ib_rma_window_spec::same_size) == std::pair(whole - 8, true));
    CHECK(descriptor_with(&ib_rma_window_spec::same_displacement_unit) ==
          std::pair(whole - 4, true));
}

TEST_CASE("a window refuses every malformed request and leaves its memory alone", "[rma]") {
    const Adapter adapter;
    std::array<int32_t, 6> memory{};
    const Rails rails(adapter, {}, 0, SIZE_MAX);
    uint64_t gate = 0;
    LocalWindow window(adapter, rails, 2, gate);
    LocalWindow::Area area;
    area.region = {address_of(&memory[1]), 4 * sizeof(int32_t)};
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
