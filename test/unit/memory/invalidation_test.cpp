#include <sys/resource.h>
#include <sys/wait.h>

#include <atomic>
#include <catch2/catch.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "memory/address_space_monitor.hpp"
#include "memory/fake_registrar.hpp"
#include "memory/page.hpp"
#include "memory/ways_to_release.hpp"

namespace ib_rma {
namespace {

int exit_status(pid_t child) {
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

std::vector<std::filesystem::path> listing(const char* directory) {
    return {std::filesystem::directory_iterator(directory), {}};
}

// A thread that has been joined stays listed until it has had a core for the rest of its exit.
bool is_live(const std::filesystem::path& task) {
    constexpr unsigned kExiting = 4;  // the kernel's PF_EXITING
    std::string line;
    std::getline(std::ifstream(task / "stat"), line);
    std::istringstream fields(line.substr(line.rfind(')') + 1));
    std::string skipped;
    for (int field = 0; field < 6; ++field) {
        fields >> skipped;
    }
    unsigned flags = 0;
    return fields >> flags && (flags & kExiting) == 0;
}

TEST_CASE("every way to release pages invalidates the regions on them, and no other", "[memory]") {
    const WayToRelease way = GENERATE(from_range(kWaysToRelease));
    const auto [first, count] = GENERATE(table<size_t, size_t>({{2, 4}, {1, 2}, {3, 1}, {5, 2}}));
    CAPTURE(way.name, first, count);
    Ledger ledger;
    const Pages pages(8);
    FakeCache cache(ledger);
    const uint32_t below = cache.key(pages.page(0), kPage);
    const uint32_t above = cache.key(pages.page(7), kPage);

    // The second round finds out whether the new pages are watched in their turn.
    for (uint64_t round = 1; round <= 2; ++round) {
        REQUIRE(is_cached(cache, pages.page(2), 4 * kPage));
        const uint32_t stale = cache.key(pages.page(2), 4 * kPage);
        (round == 1 ? way : kWaysToRelease.front()).replace(pages.page(first), count * kPage);
        CHECK(cache.key(pages.page(2), 4 * kPage) > stale);
        CHECK_FALSE(ledger.live.contains(stale));
        CHECK(cache.statistics().invalidations == round);
    }
    CHECK(cache.key(pages.page(0), kPage) == below);
    CHECK(cache.key(pages.page(7), kPage) == above);
}

TEST_CASE("MADV_FREE invalidates, and collect() gives the pages back", "[memory]") {
    Ledger ledger;
    const Pages pages(2);
    FakeCache cache(ledger, {.thread_safe = GENERATE(false, true)});
    REQUIRE(is_cached(cache, pages.data(), pages.size()));
    REQUIRE(madvise(pages.data(), kPage, MADV_FREE) == 0);
    cache.collect();
    CHECK(ledger.live.empty());
}

TEST_CASE("a region invalidated in use stays registered, but is not found", "[memory]") {
    Ledger ledger;
    const Pages pages(2);
    FakeCache cache(ledger);
    Region* old = cache.acquire(pages.data(), pages.size(), Access::kRemoteRead);
    unmap_and_map(pages.page(1), kPage);
    CHECK(cache.key(pages.data(), kPage) == 2);
    CHECK(ledger.live.contains(1));
    cache.release(old);
    CHECK_FALSE(ledger.live.contains(1));
}

TEST_CASE("a pin whose pages are discarded is renewed", "[memory]") {
    Ledger ledger;
    const Pages pages(4);
    FakeCache cache(ledger);
    REQUIRE(cache.pin(pages.data(), pages.size()));
    REQUIRE(cache.key(pages.data(), 1) == 1);
    REQUIRE(madvise(pages.page(3), kPage, MADV_DONTNEED) == 0);
    CHECK(cache.key(pages.page(3), 1) == 2);
    CHECK_FALSE(ledger.live.contains(1));
}

TEST_CASE("the heap is followed as it grows and shrinks", "[memory]") {
    Ledger ledger;
    FakeCache cache(ledger);
    const auto size = static_cast<intptr_t>(64 * kPage);
    for (int round = 0; round < 3; ++round) {
        // Nothing may move the break in between, so the checks come afterwards.
        const uint64_t hits = cache.statistics().hits;
        char* grown = static_cast<char*>(sbrk(size));
        const char* buffer = grown + 2 * kPage;
        cache.key(buffer, kPage);
        const uint32_t before = cache.key(buffer, kPage);
        const bool undisturbed = sbrk(0) == grown + size;
        if (!undisturbed) {
            --round;
            continue;
        }
        sbrk(-size);
        sbrk(size);
        const uint32_t after = cache.key(buffer, kPage);
        CHECK(cache.statistics().hits == hits + 1);
        CHECK(after > before);
    }
}

[[gnu::noinline]] bool deep_stack_is_cached(FakeCache& cache) {
    std::array<char, 2 << 20> buffer;
    buffer.fill(1);
    return is_cached(cache, buffer.data(), buffer.size());
}

TEST_CASE("stacks are cached as they grow, and a thread's goes with it", "[memory]") {
    Ledger ledger;
    FakeCache cache(ledger);
    CHECK(is_cached(cache, &ledger, sizeof ledger));
    CHECK(deep_stack_is_cached(cache));

    bool cached = false;
    std::thread([&] { cached = deep_stack_is_cached(cache); }).join();
    CHECK(cached);
    const uint32_t on_thread_stack = ledger.last_key;
    cache.collect();
    CHECK_FALSE(ledger.live.contains(on_thread_stack));
}

TEST_CASE("file and shared mappings are registered for each use", "[memory]") {
    Ledger ledger;
    const Pages pages(4);
    FakeCache cache(ledger);
    const FileDescriptor file(memfd_create("buffer", 0));
    REQUIRE(ftruncate(file.get(), static_cast<off_t>(kPage)) == 0);
    const int flags = GENERATE(MAP_PRIVATE, MAP_SHARED, MAP_SHARED | MAP_ANONYMOUS);
    REQUIRE(mmap(pages.page(2), kPage, PROT_READ, flags | MAP_FIXED, file.get(), 0) != MAP_FAILED);
    for (int use = 0; use < 10; ++use) {
        cache.key(pages.page(2), kPage);
        cache.key(pages.data(), pages.size());
    }
    CHECK(cache.statistics().uncached == 20);
    CHECK(ledger.live.empty());

    unmap_and_map(pages.page(2), kPage);
    for (int use = 0; use < 20; ++use) {
        cache.key(pages.page(2), kPage);
    }
    CHECK(is_cached(cache, pages.page(2), kPage));
}

TEST_CASE("mremap and realloc work after a use of part of their memory", "[memory]") {
    Ledger ledger;
    FakeCache cache(ledger);
    constexpr size_t kSize = 1 << 20;
    char* pages = map_anonymous(nullptr, kSize);
    pages[kSize / 2] = 'x';
    REQUIRE(is_cached(cache, pages + kSize / 2, 100));
    auto* moved = static_cast<char*>(mremap(pages, kSize, 64 * kSize, MREMAP_MAYMOVE));
    REQUIRE(moved != MAP_FAILED);
    CHECK(moved[kSize / 2] == 'x');
    CHECK(is_cached(cache, moved + 60 * kSize, 100));
    REQUIRE(munmap(moved, 64 * kSize) == 0);
    cache.collect();
    CHECK(ledger.live.empty());

    auto* block = static_cast<char*>(std::calloc(1, kSize));
    block[kSize / 2] = 'y';
    CHECK(is_cached(cache, block + kSize / 2, 100));
    // NOLINTNEXTLINE(bugprone-suspicious-realloc-usage)
    block = static_cast<char*>(std::realloc(block, 64 * kSize));
    CHECK(block[kSize / 2] == 'y');
    std::free(block);
}

TEST_CASE("more releases than the log holds invalidate everything", "[memory]") {
    Ledger ledger;
    const Pages pages(2);
    FakeCache cache(ledger);
    const uint32_t stale = cache.key(pages.page(0), kPage);
    for (uint64_t count = 0; count < ReleaseLog::kCapacity; ++count) {
        madvise(pages.page(1), kPage, MADV_DONTNEED);
    }
    unmap_and_map(pages.page(0), kPage);
    const uint32_t fresh = cache.key(pages.page(0), kPage);
    CHECK(fresh > stale);
    unmap_and_map(pages.page(0), kPage);
    CHECK(cache.key(pages.page(0), kPage) > fresh);
}

TEST_CASE("threads of the program are told from the library's", "[memory]") {
    const auto others = std::ranges::count_if(listing("/proc/self/task"), is_live) - 1;
    bool seen = false;
    std::thread([&] { seen = LibraryThread::program_has_threads(); }).join();
    CHECK(seen);
    std::thread([&] {
        const LibraryThread ours;
        seen = LibraryThread::program_has_threads();
    }).join();
    CHECK(seen == (others != 0));
}

// The other thread is still inside munmap when this one maps the same address and looks it up.
TEST_CASE("an address is not stale while its former owner is still unmapping it", "[memory]") {
    constexpr int kRounds = 300;
    Ledger ledger;
    const Pages pages(1);
    FakeCache cache(ledger);
    std::atomic<int> unmaps_asked = 0;
    std::thread unmapper([&] {
        for (int round = 0; round < kRounds; ++round) {
            unmaps_asked.wait(round);
            munmap(pages.data(), kPage);
        }
    });
    int stale = 0;
    for (int round = 0; round < kRounds; ++round) {
        const uint32_t before = cache.key(pages.data(), kPage);
        ++unmaps_asked;
        unmaps_asked.notify_one();
        while (syscall(SYS_mmap, pages.data(), kPage, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) == -1) {
            std::this_thread::yield();
        }
        stale += cache.key(pages.data(), kPage) == before;
    }
    unmapper.join();
    CHECK(stale == 0);
    CHECK(cache.statistics().invalidations > 0);
}

TEST_CASE("threads that map, use and unmap at once never get each other's regions", "[memory]") {
    Ledger ledger;
    FakeCache cache(ledger, {.max_entries = 3, .thread_safe = true});
    std::atomic<uint32_t> newest_key = 0;
    std::atomic<int> stale = 0;
    const auto work = [&] {
        for (int round = 0; round < 200; ++round) {
            char* pages = map_anonymous(nullptr, 4 * kPage);
            const uint32_t before_mapping = newest_key;
            const uint32_t key = cache.key(pages, 4 * kPage);
            stale += key <= before_mapping;
            cache.key(pages + kPage, 1);
            for (uint32_t newest = 0; newest < key;) {
                newest_key.compare_exchange_weak(newest, key);
            }
            munmap(pages, 4 * kPage);
        }
    };
    std::array threads{std::thread(work), std::thread(work), std::thread(work)};
    for (std::thread& thread : threads) {
        thread.join();
    }
    CHECK(stale == 0);
    CHECK(cache.statistics().hits > 0);
    cache.collect();
    CHECK(ledger.live.empty());
}

TEST_CASE("a forked child leaves its parent's cache alone", "[memory]") {
    Ledger ledger;
    const Pages pages(1);
    auto cache = std::make_unique<FakeCache>(ledger);
    const uint32_t key = cache->key(pages.data(), kPage);
    const pid_t child = fork();
    if (child == 0) {
        unmap_and_map(pages.data(), kPage);
        const bool fresh = cache->key(pages.data(), kPage) != key;
        cache.reset();
        _exit(fresh ? 0 : 1);
    }
    CHECK(exit_status(child) == 0);
    CHECK(std::system("true") == 0);
    CHECK(cache->key(pages.data(), kPage) == key);
    unmap_and_map(pages.data(), kPage);
    CHECK(cache->key(pages.data(), kPage) != key);
}

TEST_CASE("munmap does not wait for a child that outlives the cache", "[memory]") {
    Ledger ledger;
    const Pages pages(1);
    auto cache = std::make_unique<FakeCache>(ledger);
    REQUIRE(is_cached(*cache, pages.data(), kPage));
    const pid_t child = _Fork();  // runs no handlers, so the child keeps every descriptor
    if (child == 0) {
        sleep(20);
        _exit(0);
    }
    cache.reset();
    unmap_and_map(pages.data(), kPage);
    kill(child, SIGKILL);
    CHECK(WIFSIGNALED(exit_status(child)));
}

TEST_CASE("the monitor takes no signals and leaves no descriptor", "[memory]") {
    const size_t descriptors = listing("/proc/self/fd").size();
    {
        Ledger ledger;
        const FakeCache cache(ledger);
        uint64_t blocked = 0;
        for (const auto& task : listing("/proc/self/task")) {
            std::ifstream status(task / "status");
            std::string word;
            if (status >> word >> word && word == "ib-rma-monitor") {
                while (status >> word && word != "SigBlk:") {
                }
                status >> std::hex >> blocked;
            }
        }
        for (const int signal : {SIGINT, SIGTERM, SIGALRM, SIGCHLD, SIGUSR1, SIGPROF}) {
            CHECK((blocked >> (signal - 1) & 1) == 1);
        }
    }
    CHECK(listing("/proc/self/fd").size() == descriptors);
}

TEST_CASE("without userfaultfd nothing is cached, and the reason is kept", "[memory]") {
    Ledger ledger;
    const Pages pages(1);
    rlimit files{};
    REQUIRE(getrlimit(RLIMIT_NOFILE, &files) == 0);
    const rlimit no_files{0, files.rlim_max};
    REQUIRE(setrlimit(RLIMIT_NOFILE, &no_files) == 0);
    FakeCache cache(ledger);
    REQUIRE(setrlimit(RLIMIT_NOFILE, &files) == 0);

    CHECK_THAT(cache.why_not_caching(), Catch::StartsWith("userfaultfd is refused"));
    CHECK(cache.key(pages.data(), kPage) == 1);
    CHECK(cache.key(pages.data(), kPage) == 2);
    CHECK(ledger.live.empty());
}

}  // namespace
}  // namespace ib_rma
