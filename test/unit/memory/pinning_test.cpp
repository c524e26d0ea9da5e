// Only an adapter that pins pages can show a stale registration, so these tests are hidden:
//   test/guest/run unit_tests '[pinning]'
//   test/guest/run --unprivileged --memlock 8192 unit_tests '[memlock]'

#include <sys/wait.h>

#include <algorithm>
#include <catch2/catch.hpp>

#include "memory/file_descriptor.hpp"
#include "memory/page.hpp"
#include "memory/pinned_buffer.hpp"
#include "memory/registration_cache.hpp"
#include "memory/ways_to_release.hpp"
#include "verbs/loopback.hpp"
#include "verbs/memlock.hpp"

namespace ib_rma {
namespace {

using Catch::Contains;

constexpr size_t kMebibyte = 1 << 20;

// Moves a buffer's bytes by RDMA, under keys from a cache.
class Bench {
public:
    explicit Bench(const CacheConfig& config = {}) : cache_(adapter_, config) {}

    RegistrationCache& cache() { return cache_; }

    // The first byte of each page, as the adapter reads it.
    std::string read(const char* buffer, size_t size) {
        transfer(IBV_WR_RDMA_READ, buffer, size, Access::kRemoteRead);
        std::string firsts;
        for (size_t offset = 0; offset < size; offset += kPage) {
            firsts += static_cast<char>(bounce_.data()[offset]);
        }
        return firsts;
    }

    void write(char* buffer, size_t size, char value) {
        std::memset(bounce_.data(), value, size);
        transfer(IBV_WR_RDMA_WRITE, buffer, size, Access::kRemoteWrite);
    }

private:
    void transfer(ibv_wr_opcode opcode, const char* buffer, size_t size, Access access) {
        Region* region = cache_.acquire(buffer, size, access);
        REQUIRE(region != nullptr);
        REQUIRE(loopback_.transfer(opcode, {bounce_.data(), bounce_.lkey()}, {buffer, region->rkey},
                                   size) == IBV_WC_SUCCESS);
        cache_.release(region);
    }

    Adapter adapter_;
    PinnedBuffer bounce_{adapter_, 8 * kPage};
    Loopback loopback_{adapter_};
    RegistrationCache cache_;
};

TEST_CASE("replaced pages give stale data exactly when invalidation is off", "[.][pinning]") {
    const bool invalidate = GENERATE(true, false);
    Bench bench({.invalidate = invalidate});
    REQUIRE(bench.cache().why_not_caching().empty());
    for (const WayToRelease& way : all_ways()) {
        CAPTURE(way.name, invalidate);
        const Pages pages(4);
        bench.cache().flush();
        bench.write(pages.data(), pages.size(), 'a');
        REQUIRE(bench.read(pages.data(), pages.size()) == "aaaa");

        way.replace(pages.page(1), 2 * kPage);
        std::memset(pages.data(), 'b', pages.size());
        CHECK(bench.read(pages.data(), pages.size()) == (invalidate ? "bbbb" : "baab"));
        bench.write(pages.data(), pages.size(), 'c');
        CHECK(*pages.page(1) == (invalidate ? 'c' : 'b'));
    }
}

TEST_CASE("a block that malloc maps again is stale exactly when invalidation is off",
          "[.][pinning]") {
    const bool invalidate = GENERATE(true, false);
    Bench bench({.invalidate = invalidate});
    const auto read_new_block = [&](char value) {
        // Above any threshold that malloc adapts to, and touched only where it is read.
        const auto block = std::make_unique_for_overwrite<char[]>(64 * kMebibyte);
        block[0] = value;
        return bench.read(block.get(), 1);
    };
    REQUIRE(read_new_block('a') == "a");
    CHECK(read_new_block('b') == (invalidate ? "b" : "a"));
}

TEST_CASE("pages first touched after their registration are read as written", "[.][pinning]") {
    Bench bench;
    const Pages pages(2);
    REQUIRE(bench.read(pages.data(), pages.size()) == std::string(2, '\0'));
    std::memset(pages.data(), 'a', pages.size());
    CHECK(bench.read(pages.data(), pages.size()) == "aa");
    CHECK(bench.cache().statistics().hits == 1);
}

TEST_CASE("read-only memory is sent, and a file is followed through truncation", "[.][pinning]") {
    Bench bench;
    const Pages pages(1);
    *pages.data() = 'r';
    REQUIRE(mprotect(pages.data(), kPage, PROT_READ) == 0);
    CHECK(bench.read(pages.data(), kPage) == "r");
    CHECK(bench.cache().acquire(pages.data(), kPage, Access::kLocalWrite) == nullptr);

    const FileDescriptor file(memfd_create("buffer", 0));
    const int sharing = GENERATE(MAP_PRIVATE, MAP_SHARED);
    for (const char* text : {"a", "b"}) {
        REQUIRE(ftruncate(file.get(), 0) == 0);
        REQUIRE(pwrite(file.get(), text, 1, 0) == 1);
        if (*text == 'a' || sharing == MAP_PRIVATE) {
            REQUIRE(mmap(pages.data(), kPage, PROT_READ, sharing | MAP_FIXED, file.get(), 0) ==
                    pages.data());
        }
        // Older kernels do not pin a read-only shared mapping; the caller then copies.
        if (Region* region = bench.cache().acquire(pages.data(), 1, Access::kRemoteRead)) {
            bench.cache().release(region);
            CHECK(bench.read(pages.data(), 1) == text);
        } else {
            CHECK(sharing == MAP_SHARED);
        }
    }
}

TEST_CASE("a registration follows the parent through fork() and system()", "[.][pinning]") {
    Bench bench;
    const Pages pages(2);
    std::memset(pages.data(), 'a', pages.size());
    REQUIRE(bench.read(pages.data(), pages.size()) == "aa");

    std::array<int, 2> gate{};
    REQUIRE(pipe(gate.data()) == 0);
    const FileDescriptor wait_end(gate[0]);
    FileDescriptor open_end(gate[1]);
    const pid_t child = fork();
    if (child == 0) {
        open_end.close();
        char nothing = 0;
        _exit(::read(wait_end.get(), &nothing, 1) == 0 && *pages.page(1) == 'a' ? 0 : 1);
    }
    CHECK(std::system("true") == 0);
    std::memset(pages.data(), 'b', pages.size());
    CHECK(bench.read(pages.data(), pages.size()) == "bb");
    CHECK(bench.cache().statistics().hits == 1);
    open_end.close();
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
}

TEST_CASE("under a locked-memory limit the cache evicts, or declines", "[.][memlock]") {
    REQUIRE(memlock_limit() == 8 * kMebibyte);
    const Adapter adapter;
    RegistrationCache cache(adapter, {});
    const Pages pages(32 * kMebibyte / kPage);
    const auto can_pin = [&](size_t first_mebibyte, size_t mebibytes) {
        Region* region = cache.acquire(pages.data() + first_mebibyte * kMebibyte,
                                       mebibytes * kMebibyte, Access::kLocalWrite);
        if (region != nullptr) {
            cache.release(region);
        }
        return region != nullptr;
    };
    for (size_t first = 0; first < 16; ++first) {
        REQUIRE(can_pin(first, 1));
    }
    CHECK(cache.statistics().bytes_pinned == 4 * kMebibyte);
    CHECK_FALSE(can_pin(16, 9));
    CHECK(cache.statistics().bytes_pinned == 4 * kMebibyte);
    CHECK(can_pin(16, 7));
    CHECK(cache.statistics().bytes_pinned <= kMebibyte);

    cache.flush();
    const PinnedBuffer held(adapter, kMebibyte);
    CHECK_THROWS_WITH(PinnedBuffer(adapter, 9 * kMebibyte),
                      Contains(host_name()) && Contains("(ulimit -l) is 8192 KiB") &&
                          Contains("at least 10240 KiB") && Contains("limits.conf"));
}

}  // namespace
}  // namespace ib_rma
