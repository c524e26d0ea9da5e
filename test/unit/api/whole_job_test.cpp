// A whole job through the C interface: with failing verbs, with threads, and at a great size.
#include <malloc.h>
#include <sys/mman.h>

#include <catch2/catch.hpp>
#include <filesystem>
#include <future>
#include <thread>

#include "ib_rma/coll.h"
#include "support/fake_windows.hpp"
#include "support/softhca.hpp"

namespace ib_rma {
namespace {

using Catch::Contains;

constexpr size_t kLarge = 160 << 10;  // is striped, and its operands are pulled

void require(bool holds, const char* what) {
    if (!holds) {
        throw std::logic_error(what);
    }
}

// Start-up, first contact, each protocol, a ring and a window. The buffers outlive the job.
class Tour {
public:
    void take() {
        Settings settings;
        settings.receive_buffers = 32;
        FakeJob job(2, settings);
        for (const Bytes* data : {&small_, &large_}) {
            job.send(0, 1, 0, *data);
            require(job.wait(job.receive(1, 0, 0, data->size())).data == *data, "a wrong message");
        }
        for (int round = 0; round < 20; ++round) {
            job.send(1, 0, 0, small_);
            require(job.wait(job.receive(0, 1, 0, 8)).data == small_, "a wrong small message");
        }
        windows_.create(job);
        windows_.call(0, ib_rma_lock, 1, true, false);
        windows_.add(0, 1, terms_, old_);
        windows_.call(0, ib_rma_flush, 1, true);
        // The reply has ordered this read, but ThreadSanitizer cannot see through an adapter.
        job.process(1).fabric.service().lock().unlock();
        // NOLINTNEXTLINE(*-memory-comparison): the very bits are expected
        require(std::memcmp(windows_.memory(1).data(), terms_.data(), kLarge) == 0, "a wrong sum");
        windows_.put(0, 1, large_);
        windows_.call(0, ib_rma_flush, 1, true);
        windows_.get(0, 1, fetched_);
        windows_.call(0, ib_rma_unlock, 1);
        require(fetched_ == large_, "a wrong get");
        windows_.free();
    }

private:
    static inline const Bytes small_ = pattern(8, 1);
    static inline const Bytes large_ = pattern(kLarge, 2);
    Bytes fetched_ = Bytes(kLarge);
    std::vector<double> terms_ = std::vector<double>(kLarge / sizeof(double), 3);
    std::vector<double> old_ = terms_;
    FakeWindows windows_{kLarge, 0};
};

ptrdiff_t open_descriptors() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

// Fails the first such call, then in a new job the one `step` later, until a job has no more.
void fail_in_turn(const std::string& call, const char* suffix, int step = 1) {
    Tour().take();
    const long objects = softhca::objects();
    const ptrdiff_t descriptors = open_descriptors();
    int errors = 0;
    int number = 1;
    for (;; number += step) {
        const std::string plan = concat(call, "@", number, suffix);
        const long injected = softhca::failures();
        std::string message;
        softhca::plan_failure(plan.c_str());
        try {
            Tour().take();
        } catch (const std::exception& error) {
            message = error.what();
        }
        softhca::plan_failure(nullptr);
        CAPTURE(plan);
        REQUIRE(softhca::objects() == objects);
        REQUIRE(open_descriptors() == descriptors);
        if (softhca::failures() == injected) {
            REQUIRE(message.empty());
            break;
        }
        if (!message.empty()) {
            ++errors;
            CHECK_THAT(message, Contains("softhca") || Contains("adapter"));
            CHECK_THAT(message, Contains(host_name()));
        }
    }
    CHECK(number > 1);
    CHECK((errors > 0 || call != "any"));
}

TEST_CASE("a verbs call that fails gives a clear error or a fallback, and no leak", "[failures]") {
    fail_in_turn("any", "", 7);
}

TEST_CASE("so does every verbs call in turn, once or for good", "[.][every-failure]") {
    const auto [name, value] =
        GENERATE(std::pair("SOFTHCA_LINK_LAYER", "infiniband"), std::pair("SOFTHCA_ADAPTERS", "2"),
                 std::pair("SOFTHCA_NO_SRQ", "1"), std::pair("SOFTHCA_LINK_LAYER", "roce"));
    CAPTURE(name, value);
    const ScopedVariable fabric(name, value);
    fail_in_turn("any", "");
    fail_in_turn("any", "+", 3);
    fail_in_turn("ibv_reg_mr", "+");
}

// Ranks 0 and 1 on one VCI. Rank 2 never polls, so only its service thread can serve it.
void work_on_vci(FakeJob& job, int vci, FakeWindows& windows, int rounds) {
    const std::array<double, 1> one{1};
    for (int round = 0; round < rounds; ++round) {
        const int from = round % 2;
        FakeRequest sent;
        FakeRequest received;
        sent.data = pattern(round % 4 == 0 ? 20000 : 100, round);
        // Fresh pages, whose release the monitor reports while other VCIs use the cache.
        const size_t size = sent.data.size();
        void* pages =
            mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        require(pages != MAP_FAILED, "no memory");
        const ib_rma_buffer data = sent.buffer();
        const ib_rma_buffer place{address_of(pages), size, nullptr};
        const ib_rma_envelope envelope{0, from, round};
        checked(ib_rma_send(job.vci(from, vci), job.peer(from, 1 - from, vci, vci), &data,
                            &envelope, false, &sent));
        checked(
            ib_rma_post_receive(job.vci(1 - from, vci), &received.storage, &place, 0, from, round));
        while (!sent.done || !received.done) {
            checked(ib_rma_poll(job.vci(0, vci)));
            checked(ib_rma_poll(job.vci(1, vci)));
        }
        require(std::memcmp(pages, sent.data.data(), size) == 0, "a wrong message");
        munmap(pages, size);

        for (const int target : {1 - from, 2}) {
            windows.call(from, ib_rma_lock, target, round % 3 == 0, false);
            windows.add(from, target, one);
            windows.call(from, ib_rma_unlock, target);
        }
    }
}

TEST_CASE("VCIs work at once on several threads, beside the library's own", "[threads]") {
    constexpr int kVcis = 3;
    constexpr int kRounds = 48;
    std::deque<FakeWindows> windows;
    FakeJob job(3, Settings(), kVcis);
    for (int vci = 0; vci < kVcis; ++vci) {
        windows.emplace_back(sizeof(double), vci).create(job);
        windows.back().polled = 2;
    }
    std::vector<std::future<void>> workers;
    workers.reserve(kVcis);
    for (int vci = 0; vci < kVcis; ++vci) {
        workers.push_back(std::async(std::launch::async, work_on_vci, std::ref(job), vci,
                                     std::ref(windows[vci]), kRounds));
    }
    for (auto& worker : workers) {
        worker.get();
    }
    CHECK(job.counters(0).rma_served == kVcis * kRounds);
    CHECK(job.counters(1).rendezvous_read == kVcis * kRounds / 4);
    CHECK(job.counters(2).service_wakeups > 0);
    for (FakeWindows& window : windows) {
        window.free();
        double sum = 0;
        std::memcpy(&sum, window.memory(2).data(), sizeof(sum));
        CHECK(sum == kRounds);
    }
}

// The sanitizers replace the heap that this asks about.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST_CASE("the core keeps nothing for a rank that it has not contacted", "[scale]") {
    const auto heap_of_rank = [](int job_size) {
        const auto heap = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
        const size_t before = heap();
        const ib_rma_host host{};
        ib_rma_process* process = nullptr;
        ib_rma_address address{};
        ib_rma_job job{};
        job.size = job_size;
        job.ranks_on_node = job.vcis = 1;
        job.needs_adapter = true;
        REQUIRE(ib_rma_open(&host, &job, &process) == 0);
        checked(ib_rma_coll_open(process, job_size, 1, &address));
        const size_t grown = heap() - before;
        ib_rma_coll_close();
        ib_rma_close(process);
        return grown;
    };
    const size_t small = heap_of_rank(2);
    CHECK(small > 0);
    // Under a bit for each rank.
    CHECK(heap_of_rank(1'000'000) < small + 100'000);
}
#endif

}  // namespace
}  // namespace ib_rma
