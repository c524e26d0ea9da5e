#include <sys/uio.h>
#include <unistd.h>

#include <catch2/catch.hpp>
#include <set>

#include "rma/footprint.hpp"
#include "rma/reduction.hpp"
#include "support/fake_windows.hpp"

namespace ib_rma::rma {
namespace {

LayoutRef spaced(int64_t first, uint64_t length, int64_t stride, int count, int64_t extent) {
    auto* layout = new Layout(extent);
    for (int i = 0; i < count; ++i) {
        layout->append(first + i * stride, length);
    }
    layout->finish();
    return layout;
}

std::set<uint64_t> bytes_in(const Buffer& buffer) {
    std::set<uint64_t> bytes;
    for (Cursor cursor(buffer); cursor.remaining() != 0; cursor.advance(1)) {
        bytes.insert(cursor.peek().address);
    }
    return bytes;
}

TEST_CASE("footprints overlap whenever their buffers share a byte", "[rma]") {
    std::minstd_rand random(1);
    const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
    int missed = 0;
    int told_apart = 0;
    for (int round = 0; round < 20000; ++round) {
        std::array<LayoutRef, 2> layouts;
        std::array<Buffer, 2> buffers;
        for (int i = 0; i < 2; ++i) {
            layouts[i] = spaced(below(9) - 4, 1 + below(3), 4 * (below(9) - 4), 1 + below(4),
                                4 * (below(21) - 10));
            buffers[i] = {1000U + below(16), 1U + below(20),
                          below(4) != 0 ? layouts[i].get() : nullptr};
        }
        const std::set<uint64_t> first = bytes_in(buffers[0]);
        const bool share = std::ranges::any_of(bytes_in(buffers[1]),
                                               [&](uint64_t byte) { return first.contains(byte); });
        const bool overlap = Footprint(buffers[0]).overlaps(Footprint(buffers[1]));
        missed += share && !overlap ? 1 : 0;
        told_apart +=
            !overlap && Footprint(buffers[0].span()).overlaps(Footprint(buffers[1].span())) ? 1 : 0;
    }
    CHECK(missed == 0);
    CHECK(told_apart > 100);
}

TEST_CASE("the columns of a matrix do not overlap", "[rma]") {
    const LayoutRef column = spaced(0, 8, 80, 10, 728);
    const auto at = [&](uint64_t address) { return Footprint(Buffer{address, 80, column.get()}); };
    CHECK(!at(800).overlaps(at(808)));
    CHECK(!at(800).overlaps(at(872)));
    CHECK(at(800).overlaps(at(880)));
    CHECK(!at(800).overlaps(Footprint(Block{888, 72})));
    CHECK(at(800).overlaps(Footprint(Block{888, 73})));
}

struct Kind {
    const char* name;
    size_t bytes;
    enum { kPut, kGet, kAccumulate } call;
    ib_rma_operation operation;
    ib_rma_element element = IB_RMA_OPAQUE;
};

constexpr size_t kLongest = 64 << 10;
constexpr std::array<Kind, 12> kKinds{{
    {"small put", 8, Kind::kPut, IB_RMA_REPLACE},
    {"small get", 8, Kind::kGet, IB_RMA_NO_OP},
    {"put in place", 8192, Kind::kPut, IB_RMA_REPLACE},
    {"get in place", 8192, Kind::kGet, IB_RMA_NO_OP},
    {"striped put", kLongest, Kind::kPut, IB_RMA_REPLACE},
    {"striped get", kLongest, Kind::kGet, IB_RMA_NO_OP},
    {"atomic sum", 8, Kind::kAccumulate, IB_RMA_SUM, IB_RMA_UINT64},
    {"atomic loop", 8, Kind::kAccumulate, IB_RMA_BXOR, IB_RMA_UINT64},
    {"atomic read", 8, Kind::kAccumulate, IB_RMA_NO_OP, IB_RMA_UINT64},
    {"served sum", 8, Kind::kAccumulate, IB_RMA_SUM, IB_RMA_UINT32},
    {"served read", 8, Kind::kAccumulate, IB_RMA_NO_OP, IB_RMA_UINT32},
    {"pulled sum", 32768, Kind::kAccumulate, IB_RMA_SUM, IB_RMA_UINT32},
}};

// Rank 0 works on rank 1's window, and on a model of it one operation after another.
class Model {
public:
    Model(FakeWindows& windows, FakeJob& job) : windows_(windows), job_(job) {
        windows.create(job);
        memory_.resize(windows.memory(1).size());
        windows.call(0, ib_rma_lock, IB_RMA_ALL_RANKS, false, false);
    }

    void start(const Kind& kind, int64_t at) {
        Step& step = steps_.emplace_back(
            Step{pattern(kind.bytes, ++seed_), Bytes(kind.bytes), Bytes(kind.bytes)});
        const bool is_read = kind.operation == IB_RMA_NO_OP;
        apply(kind.operation, kind.element, &memory_[at], step.operands.data(),
              is_read ? step.expected.data() : nullptr, kind.bytes);
        int result = 0;
        if (kind.call == Kind::kPut) {
            result = windows_.call(0, ib_rma_put, step.operands.data(), kind.bytes, 1, at, nullptr);
        } else if (kind.call == Kind::kGet) {
            result = windows_.call(0, ib_rma_get, step.results.data(), kind.bytes, 1, at, nullptr);
        } else {
            const ib_rma_target target{1, at, {0, kind.bytes, nullptr}};
            ib_rma_accumulation accumulation{};
            (is_read ? accumulation.result : accumulation.origin) = {
                address_of((is_read ? step.results : step.operands).data()), kind.bytes, nullptr};
            accumulation.operation = kind.operation;
            accumulation.element = kind.element;
            accumulation.element_size = size_of(kind.element);
            result = windows_.call(0, ib_rma_accumulate, &accumulation, &target);
        }
        const bool copies = windows_.locality == IB_RMA_MAPPED && kind.call != Kind::kAccumulate;
        REQUIRE(result == (copies ? IB_RMA_HOST_COPIES : 0));
        if (copies) {
            const auto held = job_.process(1).fabric.service().lock();
            apply(kind.operation, kind.element, &windows_.memory(1)[at], step.operands.data(),
                  is_read ? step.results.data() : nullptr, kind.bytes);
        }
    }
    bool agrees() {
        windows_.call(0, ib_rma_flush, 1, true);
        const auto held = job_.process(1).fabric.service().lock();
        const bool were_right = std::ranges::all_of(
            steps_, [](const Step& step) { return step.results == step.expected; });
        steps_.clear();
        return std::exchange(memory_, windows_.memory(1)) == windows_.memory(1) && were_right;
    }
    // Without any call, so only by the adapters and the service threads.
    void await_memory() {
        const Clock::time_point deadline = Clock::system().now() + std::chrono::seconds(30);
        Bytes seen(memory_.size());
        // The kernel copies, since ThreadSanitizer would take a load for a race.
        const iovec to{seen.data(), seen.size()};
        const iovec from{windows_.memory(1).data(), seen.size()};
        while (process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 || seen != memory_) {
            FakeJob::rest_if_idle(0, deadline);
        }
    }
    uint64_t waits() { return job_.counters(0).rma_overlap_waits; }

private:
    struct Step {
        Bytes operands, results, expected;
    };

    FakeWindows& windows_;
    FakeJob& job_;
    Bytes memory_;
    std::deque<Step> steps_;
    unsigned seed_ = 0;
};

TEST_CASE("operations take effect in order where they overlap, and wait nowhere else", "[rma]") {
    const ScopedVariable adversarial("SOFTHCA_ADVERSARIAL", "3");
    const ScopedVariable routing("SOFTHCA_ADAPTIVE_ROUTING", "reorder");
    const ScopedVariable adapters("SOFTHCA_ADAPTERS", "2");
    Settings settings;
    settings.rails = 2;
    settings.stripe_min = kLongest;
    FakeWindows windows(2 * kLongest, 0);
    windows.locality = GENERATE(IB_RMA_REMOTE, IB_RMA_MAPPED);
    FakeJob job(2, settings);
    Model model(windows, job);
    for (const Kind& first : kKinds) {
        for (const Kind& second : kKinds) {
            CAPTURE(first.name, second.name);
            const uint64_t before = model.waits();
            model.start(first, static_cast<int64_t>(second.bytes));
            model.start(second, 0);
            CHECK(model.agrees());
            CHECK(model.waits() == before);

            model.start(first, 0);
            model.start(second, 0);
            CHECK(model.agrees());
            if (first.operation == IB_RMA_NO_OP && second.operation == IB_RMA_NO_OP) {
                CHECK(model.waits() == before);
            }
        }
    }
    const Counters counters = job.counters(0);
    CHECK(counters.rma_overlap_waits != 0);
    CHECK((counters.rail_transfers != 0) == (windows.locality == IB_RMA_REMOTE));
    CHECK(counters.rma_pulled != 0);
    windows.free();
}

TEST_CASE("puts in any order wait only for a put to the same word", "[rma]") {
    constexpr int kWords = 500;
    FakeWindows windows(kWords * 8, 0);
    FakeJob job(2, Settings{});
    Model model(windows, job);
    // In a pause, the service thread would complete the put that the last must wait for.
    const EngineGuard unserved(job.vci(0)->handover());
    std::vector<int64_t> words(kWords);
    std::iota(words.begin(), words.end(), 0);
    std::ranges::shuffle(words, std::minstd_rand(1));
    for (const int64_t word : words) {
        model.start(kKinds[0], 8 * word);
    }
    CHECK(model.waits() == 0);
    model.start(kKinds[0], 8 * words.back());
    CHECK(model.waits() == 1);
    CHECK(model.agrees());
    windows.free();
}

TEST_CASE("every operation of a run takes effect with no further call", "[rma]") {
    const int count = GENERATE(1, 17, 50, 400);
    FakeWindows windows(8 * 8192, 0);
    FakeJob job(2, Settings{});
    Model model(windows, job);
    for (const Kind& kind : kKinds) {
        if (kind.operation == IB_RMA_NO_OP || kind.bytes != 8) {
            continue;
        }
        CAPTURE(kind.name, count);
        // The second run is gathered sooner, and its loops find words that are not 0.
        for (int run = 0; run < 2; ++run) {
            for (int i = 0; i < count; ++i) {
                model.start(kind, 16L * i);
            }
            REQUIRE_NOTHROW(model.await_memory());
            CHECK(model.agrees());
        }
    }
    CHECK(job.counters(0).rma_swap_retries != 0);
    windows.free();
}

TEST_CASE("a short run is posted call by call, and a long one shares doorbells", "[rma]") {
    const Kind& kind = kKinds[GENERATE(0, 1, 6, 9)];
    CAPTURE(kind.name);
    FakeWindows windows(8192, 0);
    FakeJob job(2, Settings{});
    Model model(windows, job);
    // In a pause, the service thread would post part of a run.
    const EngineGuard unserved(job.vci(0)->handover());
    model.start(kind, 0);
    CHECK(model.agrees());
    const auto run = [&](int count) {
        const Counters before = job.counters(0);
        for (int i = 0; i < count; ++i) {
            model.start(kind, 16L * i);
        }
        const Counters after = job.counters(0);
        CHECK(model.agrees());
        return after.doorbells - before.doorbells - (after.credit_packets - before.credit_packets);
    };
    for (int round = 0; round < 4; ++round) {
        run(16);  // which widens the target's window
    }
    CHECK(run(1) == 1);
    CHECK(run(16) == 16);
    run(30);
    CHECK(run(30) == 1);
    CHECK(run(1) == 1);
    windows.free();
}

TEST_CASE("no operation makes a message that is too long for an adapter", "[rma]") {
    const ScopedVariable limit("SOFTHCA_MAX_MSG_SIZE", "4096");
    Settings settings;
    settings.zero_copy = GENERATE(false, true);
    FakeWindows windows(2 * kLongest, 0);
    FakeJob job(2, settings);
    Model model(windows, job);
    for (Kind kind : kKinds) {
        CAPTURE(kind.name);
        for (const size_t bytes : {2400, 4096, 12000, 40000}) {
            kind.bytes = kind.element == IB_RMA_UINT64 ? 8 : bytes;
            for (int i = 0; i < 3; ++i) {
                model.start(kind, static_cast<int64_t>(i * kind.bytes));
            }
            CHECK(model.agrees());
        }
    }
    windows.free();
}

}  // namespace
}  // namespace ib_rma::rma
