// With several VCIs, a loop of probes serves them all, and puts and gets take their shortcuts.
//
// RUN: on=ib ours needs=per-vci MPIR_CVAR_CH4_NUM_VCIS=3
// RUN: name=no-global on=ib ours needs=per-vci MPIR_CVAR_CH4_NUM_VCIS=3
//      MPIR_CVAR_CH4_GLOBAL_PROGRESS=0 timeout=20
#include "check.h"

static void probes_serve_other_vcis(void) {
    MPI_Comm first, second;
    MPI_Comm_dup(MPI_COMM_WORLD, &first);
    MPI_Comm_dup(MPI_COMM_WORLD, &second);
    int word = rank;
    if (rank == 0) {
        MPI_Request request;
        MPI_Irecv(&word, 1, MPI_INT, 1, 0, first, &request);
        for (int found = false; !found;) {
            MPI_Iprobe(1, 0, second, &found, MPI_STATUS_IGNORE);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(word, 1);
        MPI_Recv(&word, 1, MPI_INT, 1, 0, second, MPI_STATUS_IGNORE);
    } else {
        MPI_Ssend(&word, 1, MPI_INT, 0, 0, first);
        MPI_Send(&word, 1, MPI_INT, 0, 0, second);
    }
    MPI_Comm_free(&first);
    MPI_Comm_free(&second);
}

static void puts_and_gets_take_shortcuts(void) {
    MPI_Win win;
    long* exposed;
    const long given = rank + 1;
    long fetched = 0;
    MPI_Win_allocate(sizeof given, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &win);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1 - rank, 0, win);
    mark_counters();
    MPI_Put(&given, 1, MPI_LONG, 1 - rank, 0, 1, MPI_LONG, win);
    MPI_Get(&fetched, 1, MPI_LONG, 1 - rank, 0, 1, MPI_LONG, win);
    CHECK_COUNTED("shortcuts", 2);
    MPI_Win_unlock(1 - rank, win);
    CHECK_EQ(fetched, given);
    MPI_Win_free(&win);
}

int main(void) {
    test_start(2);
    probes_serve_other_vcis();
    puts_and_gets_take_shortcuts();
    return test_end();
}
