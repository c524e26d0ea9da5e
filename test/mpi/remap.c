// A buffer that is used again hits the registration cache; one whose pages were replaced must not.
// Only Soft-RoCE pins pages and would deliver stale data. On softhca the counters tell.
//
// RUN: ranks=2 on=ib,rxe
// RUN: name=no-cache ranks=2 on=ib,rxe args=uncached MPIR_CVAR_CH4_IB_RMA_REG_CACHE=0
// RUN: name=unprivileged ranks=2 on=rxe ours memlock=65536
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

enum { BYTES = 256 * KIB };
enum release { MUNMAP, RAW_MUNMAP, MAP_OVER, MIDDLE_ONLY, DONTNEED, RELEASES };

static char* map(char* address, size_t bytes) {
    char* mapped = mmap(address, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);
    CHECK(mapped != MAP_FAILED);
    return mapped;
}

static void replace_pages(char* buffer, enum release how) {
    if (how == DONTNEED) {
        CHECK_EQ(madvise(buffer, BYTES, MADV_DONTNEED), 0);
    } else if (how == MIDDLE_ONLY) {
        map(buffer + BYTES / 2, BYTES / 4);
    } else {
        if (how != MAP_OVER) {
            CHECK_EQ(how == MUNMAP ? munmap(buffer, BYTES) : syscall(SYS_munmap, buffer, BYTES), 0);
        }
        map(buffer, BYTES);
    }
}

static void transfer(char* buffer) {
    static int seed;
    seed++;
    if (rank == 0) {
        fill(buffer, BYTES, seed);
        MPI_Send(buffer, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(buffer, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(buffer, BYTES, seed);
    }
}

int main(int argc, char** argv) {
    bool cached = argc < 2 || strcmp(argv[1], "uncached") != 0;
    test_start(2);
    char* buffer = map(NULL, BYTES);
    transfer(buffer);
    for (enum release how = 0; how < RELEASES; how++) {
        for (int releaser = 0; releaser < 2; releaser++) {
            describe("release %d at rank %d", how, releaser);
            mark_counters();
            transfer(buffer);
            CHECK_COUNTED("reg_cache_hits", cached);
            CHECK_COUNTED("send_rendezvous+rendezvous_read", 1);

            mark_counters();
            if (rank == releaser) {
                replace_pages(buffer, how);
            }
            transfer(buffer);
            CHECK_COUNTED("reg_cache_hits", cached && rank != releaser);
            if (cached && rank == releaser) {
                CHECK_COUNTED("reg_cache_misses", 1);
                CHECK_COUNTED_AT_LEAST("reg_cache_invalidations", 1);
            }
        }
    }
    munmap(buffer, BYTES);
    return test_end();
}
