// What a program may do with its memory, it may do once that is watched.

#include <fcntl.h>
#include <sys/ioctl.h>

#include <catch2/catch.hpp>

#include "memory/fake_registrar.hpp"
#include "memory/page.hpp"
#include "memory/ways_to_release.hpp"

namespace ib_rma {
namespace {

size_t mappings_in(const char* begin, size_t size) {
    size_t count = 0;
    MappingTable().for_each([&](const Mapping& mapping) {
        count +=
            mapping.pages.end > address_of(begin) && mapping.pages.begin < address_of(begin + size);
    });
    return count;
}

// Writing gives the pages an owner in the kernel, which can keep two mappings apart for good.
bool write_and_use(FakeCache& cache, char* page, char value = 1) {
    *page = value;
    return is_cached(cache, page, 1);
}

TEST_CASE("mremap takes memory that was mapped and used piece by piece", "[memory]") {
    Ledger ledger;
    FakeCache cache(ledger);
    const Pages room(8);
    const Pages elsewhere(8);
    REQUIRE(mprotect(room.data(), room.size(), PROT_READ) == 0);
    // Or the pieces could all take their owner from the room.
    REQUIRE(madvise(room.data(), room.size(), MADV_DONTDUMP) == 0);
    for (char piece = 0; piece < 3; ++piece) {
        REQUIRE(write_and_use(cache, map_anonymous(room.page(piece), kPage, MAP_FIXED), piece));
    }
    REQUIRE(mappings_in(room.data(), 3 * kPage) == 3);
    const auto remap = [&](size_t pages, int flags) {
        return static_cast<char*>(
            mremap(room.data(), 3 * kPage - 1, pages * kPage, flags, elsewhere.data()));
    };
    const auto check_result = [&](char* result, size_t pages) {
        REQUIRE(result != MAP_FAILED);
        for (size_t page = 0; page < pages; ++page) {
            CHECK(result[page * kPage] == static_cast<char>(page < 3 ? page : 0));
            CHECK(write_and_use(cache, result + page * kPage));
        }
    };
    SECTION("to grow in place") {
        CHECK((remap(6, 0) == MAP_FAILED && errno == ENOMEM));
        REQUIRE(munmap(room.page(3), 3 * kPage) == 0);
        REQUIRE(remap(6, GENERATE(0, MREMAP_MAYMOVE)) == room.data());
        check_result(room.data(), 6);
    }
    SECTION("to move") {
        const size_t pages = GENERATE(2, 3, 6);
        const int fixed = pages == 6 ? GENERATE(0, MREMAP_FIXED) : MREMAP_FIXED;
        char* moved = remap(pages, MREMAP_MAYMOVE | fixed);
        CHECK(mappings_in(room.data(), 3 * kPage) == 0);
        map_anonymous(room.data(), 3 * kPage, MAP_FIXED_NOREPLACE);
        cache.collect();
        CHECK(ledger.live.empty());
        CHECK((moved == elsewhere.data()) == (fixed != 0));
        check_result(moved, pages);
        if (fixed == 0) {
            munmap(moved, pages * kPage);
        }
    }
    SECTION("but not what differs in its rights") {
        REQUIRE(mprotect(room.page(1), kPage, PROT_READ) == 0);
        CHECK((remap(6, MREMAP_MAYMOVE) == MAP_FAILED && errno == EFAULT));
    }
}

TEST_CASE("unlike mappings move as one if they do so unwatched", "[memory]") {
    Ledger ledger;
    FakeCache cache(ledger);
    const auto moves = [&](bool is_used) {
        const Pages from(2);
        const Pages to(2);
        REQUIRE(mprotect(from.page(1), kPage, PROT_READ) == 0);
        REQUIRE((!is_used || write_and_use(cache, from.data())));
        return mremap(from.data(), from.size(), to.size(), MREMAP_MAYMOVE | MREMAP_FIXED,
                      to.data()) == to.data();
    };
    const bool moves_unwatched = moves(false);
    CHECK(moves(true) == moves_unwatched);
    CHECK(cache.key(&ledger, 1) == 2);
    CHECK_FALSE(ledger.live.contains(1));
}

TEST_CASE("a reserve that is taken into use page by page stays one mapping", "[memory]") {
    Ledger ledger;
    FakeCache cache(ledger);
    const Pages room(100);
    REQUIRE(mprotect(room.data(), room.size(), PROT_NONE) == 0);
    for (size_t page = 0; page < 100; ++page) {
        REQUIRE(mprotect(room.page(page), kPage, PROT_READ | PROT_WRITE) == 0);
        REQUIRE(write_and_use(cache, room.page(page)));
    }
    CHECK(mappings_in(room.data(), room.size()) == 1);
}

TEST_CASE("a heap that grows by buffers does not split", "[memory]") {
    Ledger ledger;
    FakeCache cache(ledger);
    const char* start = static_cast<char*>(sbrk(0));
    int cached = 0;
    for (int buffer = 0; buffer < 300; ++buffer) {
        cached += write_and_use(cache,
                                static_cast<char*>(sbrk(static_cast<intptr_t>(4 * kPage))) + kPage);
    }
    CHECK(cached == 300);
    CHECK(mappings_in(start, static_cast<char*>(sbrk(0)) - start) <= 3);
}

TEST_CASE("buffers that are mapped side by side split little, and stay cacheable", "[memory]") {
    constexpr size_t kBuffers = 3000;
    Ledger ledger;
    FakeCache cache(ledger);
    const Pages room(kBuffers);
    REQUIRE(mprotect(room.data(), room.size(), PROT_READ) == 0);
    REQUIRE(madvise(room.data(), room.size(), MADV_DONTDUMP) == 0);
    for (size_t buffer = kBuffers; buffer-- > 0;) {
        *map_anonymous(room.page(buffer), kPage, MAP_FIXED) = 1;
        cache.key(room.page(buffer), 1);
    }
    CHECK(mappings_in(room.data(), room.size()) < 400);
    const Pages another(1);
    for (int use = 0; use < 40; ++use) {
        cache.key(another.data(), 1);
    }
    CHECK(is_cached(cache, another.data(), 1));
}

TEST_CASE("the program's own userfaultfd gets the pages that it asks for", "[memory]") {
    Ledger ledger;
    const Pages pages(3);
    FakeCache cache(ledger);
    for (size_t page = 0; page < 3; ++page) {
        REQUIRE(write_and_use(cache, pages.page(page)));
    }
    const auto open_userfaultfd = [] {
        const int number =
            static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));
        uffdio_api api{UFFD_API, 0, 0};
        must(ioctl(number, UFFDIO_API, &api) == 0, "userfaultfd");
        return number;
    };
    const FileDescriptor own(open_userfaultfd());
    uffdio_register middle{{address_of(pages.page(1)), kPage}, UFFDIO_REGISTER_MODE_MISSING, 0};
    REQUIRE(ioctl(own.get(), UFFDIO_REGISTER, &middle) == 0);
    CHECK_FALSE(is_cached(cache, pages.page(1), 1));
    CHECK(cache.key(pages.page(2), 1) == 3);

    const FileDescriptor rival(open_userfaultfd());
    CHECK((ioctl(rival.get(), UFFDIO_REGISTER, &middle) == -1 && errno == EBUSY));

    uffdio_range all{address_of(pages.data()), pages.size()};
    REQUIRE(ioctl(own.get(), UFFDIO_UNREGISTER, &all) == 0);
    unmap_and_map(pages.page(2), kPage);
    CHECK(cache.key(pages.page(2), 1) > 3);
}

}  // namespace
}  // namespace ib_rma
