// A lock_all that has one lock must not wait for ever for another, behind a writer that waits for a
// reader, which in turn waits behind a second writer for the lock_all.
//
// RUN: ranks=4 on=ib
// RUN: name=am ranks=4 on=ib ours needs=ch4 MPIR_CVAR_CH4_IB_RMA_MODE=am
// RUN: name=node ranks=4 layout=node on=none
#include "check.h"

enum { READER, LOCKS_ALL, FIRST_WRITER, SECOND_WRITER };

/* A request for a lock shows no sign of having been queued, so the ranks go by the clock. */
static void wait_steps(int steps) {
    const double end = MPI_Wtime() + steps * 0.1;
    for (int arrived; MPI_Wtime() < end;) {
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
    }
}

static void visit(int target, MPI_Win win) {
    static const int one = 1;
    MPI_Accumulate(&one, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_flush(target, win);
}

static void lock_and_visit(int kind, int target, MPI_Win win) {
    MPI_Win_lock(kind, target, 0, win);
    visit(target, win);
}

int main(void) {
    static int visits;
    MPI_Win win;
    test_start(4);
    MPI_Win_create(&visits, sizeof visits, sizeof visits, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    if (rank == READER) {
        lock_and_visit(MPI_LOCK_SHARED, 0, win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == READER) {
        wait_steps(4);
        lock_and_visit(MPI_LOCK_SHARED, 1, win);
        MPI_Win_unlock(1, win);
        MPI_Win_unlock(0, win);
    } else if (rank == LOCKS_ALL) {
        wait_steps(2);
        MPI_Win_lock_all(0, win);
        visit(1, win);
        visit(0, win);
        MPI_Win_unlock_all(win);
    } else if (rank == FIRST_WRITER || rank == SECOND_WRITER) {
        const int target = rank - FIRST_WRITER;
        wait_steps(1 + 2 * target);
        lock_and_visit(MPI_LOCK_EXCLUSIVE, target, win);
        MPI_Win_unlock(target, win);
    }
    MPI_Win_free(&win);
    CHECK_EQ(visits, rank < 2 ? 3 : 0);
    return test_end();
}
