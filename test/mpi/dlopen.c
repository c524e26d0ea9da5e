// A program that loads libmpi late, as Python does, has a registration cache that notices free().
//
// RUN: ranks=2 on=ib,rxe ours cflags=-Wl,--as-needed MPIR_CVAR_CH4_IB_RMA_REPORT=1
//      expect='^ib-rma: rank 1: reg_cache_hits 4$' expect='rank 1: reg_cache_invalidations [34]$'
#include <dlfcn.h>
#include <malloc.h>

#include "check.h"

enum { BYTES = 256 * KIB };
static void* library;

static void* find(const char* name) {
    void* function = dlsym(library, name);
    CHECK(function != NULL);
    return function;
}
#define CALL(name) ((__typeof__(&(name)))find(#name))

int main(void) {
    mallopt(M_MMAP_THRESHOLD, BYTES / 2); /* so that glibc gives the pages back each time */
    CHECK(dlopen("libmpi.so", RTLD_NOW | RTLD_NOLOAD) == NULL);
    library = dlopen("libmpi.so", RTLD_NOW | RTLD_LOCAL);
    CHECK(library != NULL);
    CALL(MPI_Init)(NULL, NULL);
    CALL(MPI_Comm_rank)(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < 4; i++) {
        char* buffer = allocate(BYTES);
        for (int seed = 2 * i; seed < 2 * i + 2; seed++) {
            if (rank == 0) {
                fill(buffer, BYTES, seed);
                CALL(MPI_Send)(buffer, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
            } else {
                CALL(MPI_Recv)(buffer, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
                CHECK_PATTERN(buffer, BYTES, seed);
            }
        }
        free(buffer);
    }
    CALL(MPI_Finalize)();
    CHECK_EQ(dlclose(library), 0);
    if (rank == 0) {
        fputs("No Errors\n", stdout); /* in one write, or a report could split the line */
    }
    return 0;
}
