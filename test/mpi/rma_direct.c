// A contiguous put or get is one RDMA operation, and no message.
//
// RUN: ranks=2 needs=ch4
#include "check.h"
#include "windows.h"

enum { LARGEST = MIB, OFFSET = 3 };
static const int sizes[] = {1, 8, 3000, LARGEST};
static char local[LARGEST];

static void check_path(int puts, int gets) {
    CHECK_COUNTED("put_rdma", puts);
    CHECK_COUNTED("get_rdma", gets);
    CHECK_COUNTED("rma_am_fallback", 0);
    CHECK_COUNTED("am_sent+" ANY_SEND, 0);
}

static void put_then_get(MPI_Win win, int bytes) {
    fill(local, bytes, bytes);
    mark_counters();
    MPI_Put(local, bytes, MPI_BYTE, 1, OFFSET, bytes, MPI_BYTE, win);
    MPI_Win_flush(1, win);
    check_path(1, 0);

    erase(local, bytes);
    mark_counters();
    MPI_Get(local, bytes, MPI_BYTE, 1, OFFSET, bytes, MPI_BYTE, win);
    MPI_Win_flush(1, win);
    check_path(0, 1);
    CHECK_COUNTED("work_requests", 1);
    CHECK_PATTERN(local, bytes, bytes);
}

int main(void) {
    test_start(2);
    for (enum window_kind kind = CREATED; kind <= ALLOCATED; kind++) {
        struct window window = open_window(kind, OFFSET + LARGEST);
        for (int size = 0; size < LENGTH(sizes); size++) {
            describe("%s window, %d bytes", window_names[kind], sizes[size]);
            if (rank == 0) {
                /* With no lock to take, whatever is counted belongs to the transfer. */
                MPI_Win_lock(MPI_LOCK_SHARED, 1, MPI_MODE_NOCHECK, window.win);
                put_then_get(window.win, sizes[size]);
                MPI_Win_unlock(1, window.win);
                give_turn(1);
                await_turn(1);
            } else {
                await_turn(0);
                CHECK_UNTOUCHED(window.memory, OFFSET);
                CHECK_PATTERN((char*)window.memory + OFFSET, sizes[size], sizes[size]);
                give_turn(0);
            }
        }
        close_window(&window);
    }
    return test_end();
}
