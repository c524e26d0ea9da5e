// With UCX 1.13, stock MPICH moves a window to the start of the block that UCX registered, so puts
// and gets miss. See 12-ucx-window-base.patch.
//
// RUN: on=none needs=ucx MPIR_CVAR_CH4_NETMOD=ucx UCX_TLS=sm,self
// RUN: name=one-node layout=node on=none needs=ucx MPIR_CVAR_CH4_NETMOD=ucx UCX_TLS=sm,self
#include "check.h"
#include "ucx.h"

enum { BYTES = 40, ROOM = 16 * KIB };

static void exchange(MPI_Win window, char* base) {
    char sent[BYTES];
    char fetched[BYTES];
    fill(sent, BYTES, rank);
    MPI_Win_fence(0, window);
    MPI_Put(sent, BYTES, MPI_BYTE, 1 - rank, 0, BYTES, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK_PATTERN(base, BYTES, 1 - rank);
    fill(base, BYTES, 2 + rank);
    MPI_Win_fence(0, window);
    MPI_Get(fetched, BYTES, MPI_BYTE, 1 - rank, 0, BYTES, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK_PATTERN(fetched, BYTES, 3 - rank);

    void* reported;
    int found;
    MPI_Win_get_attr(window, MPI_WIN_BASE, &reported, &found);
    CHECK(found && reported == base);
    MPI_Win_free(&window);
}

int main(void) {
    static _Alignas(4096) char memory[ROOM];
    static const int offsets[] = {0, 8, 1001, 4090};
    test_start(2);
    MPI_Win window;
    for (int i = 0; i < LENGTH(offsets); i++) {
        describe("offset %d", offsets[i]);
        char* base = (char*)erase(memory, ROOM) + offsets[i];
        MPI_Win_create(base, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
        exchange(window, base);
        CHECK_UNTOUCHED(memory, offsets[i]);
        CHECK_UNTOUCHED(base + BYTES, ROOM - BYTES - offsets[i]);
    }
    describe("allocated");
    char* base;
    MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    exchange(window, base);
    CHECK(ucx_polls > 0);
    return test_end();
}
