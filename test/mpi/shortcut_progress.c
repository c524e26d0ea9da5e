// A probe or a test that takes a shortcut and finds nothing still serves shared memory and MPICH's
// non-blocking collectives at once. Ranks that yield always do, so these must not. That holds
// within one VCI; shortcut_vcis.c has the others.
//
// RUN: ranks=3 on=ib layout=cliques needs=ch4 ours MPIR_CVAR_CH4_IB_RMA_YIELD=never
//      MPIR_CVAR_ISCAN_DEVICE_COLLECTIVE=0 MPIR_CVAR_CH4_NUM_VCIS=1
// RUN: name=threads ranks=3 on=ib layout=cliques needs=ch4 ours MPIR_CVAR_CH4_IB_RMA_YIELD=never
//      MPIR_CVAR_DEFAULT_THREAD_LEVEL=MPI_THREAD_MULTIPLE MPIR_CVAR_ISCAN_DEVICE_COLLECTIVE=0
//      MPIR_CVAR_CH4_NUM_VCIS=1
#include "check.h"

#include <sched.h>
#include <stdatomic.h>

enum { ROUNDS = 8, NEVER_SENT = 9, FEW = 4 };

// Rank 0 is alone with rank 1, and shares its node with rank 2.
static MPI_Request never_matched;

static void look_in_vain(int round) {
    int found = 1;
    if (round % 2 == 0) {
        MPI_Iprobe(1, NEVER_SENT, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    } else {
        MPI_Test(&never_matched, &found, MPI_STATUS_IGNORE);
    }
    CHECK(!found);
}

static void shared_memory_is_served(MPI_Comm node) {
    MPI_Win win;
    atomic_int* step;
    MPI_Aint size;
    int unit;
    MPI_Win_allocate_shared(sizeof *step, 1, MPI_INFO_NULL, node, &step, &win);
    MPI_Win_shared_query(win, 0, &size, &unit, &step);
    *step = 0;
    MPI_Barrier(node);
    for (int round = 0; round < ROUNDS; round++) {
        volatile int word = -1;
        MPI_Request request;
        if (rank == 0) {
            MPI_Irecv((int*)&word, 1, MPI_INT, 2, 0, MPI_COMM_WORLD, &request);
            ++*step;
        }
        while (*step < 2 * round + (rank == 0 ? 2 : 1)) {
            sched_yield();
        }
        if (rank == 0) {
            mark_counters();
            look_in_vain(round);
            CHECK_EQ(word, round);
            CHECK_COUNTED("shortcuts", 1);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            MPI_Send(&round, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
            ++*step;
        }
    }
    MPI_Win_free(&win);
}

// Rank 0 comes second in `pair`, so its sum needs a step after the other's term has arrived.
static void collectives_are_served(MPI_Comm pair) {
    for (int round = 0; round < ROUNDS; round++) {
        volatile int sum = 0;
        const int term = round + 1;
        MPI_Request request;
        if (rank == 1) {
            await_turn(0);
        }
        MPI_Iscan(&term, (int*)&sum, 1, MPI_INT, MPI_SUM, pair, &request);
        if (rank == 0) {
            give_turn(1);
            int has_come = 0;
            while (!has_come) {
                MPI_Iprobe(1, 1, MPI_COMM_WORLD, &has_come, MPI_STATUS_IGNORE);
            }
            for (int look = 0; look < FEW; look++) {
                look_in_vain(round);
            }
            CHECK_EQ(sum, 2 * term);
            MPI_Recv(&has_come, 1, MPI_INT, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (rank == 1) {
            MPI_Send(&round, 1, MPI_INT, 0, 1, MPI_COMM_WORLD);
        }
    }
}

int main(void) {
    test_start(3);
    MPI_Comm node, pair;
    int neighbours, nothing;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_split(MPI_COMM_WORLD, rank < 2, -rank, &pair);
    MPI_Comm_size(node, &neighbours);
    CHECK_EQ(neighbours, rank == 1 ? 1 : 2);
    MPI_Irecv(&nothing, 1, MPI_INT, 1, NEVER_SENT, MPI_COMM_WORLD, &never_matched);
    if (rank != 1) {
        shared_memory_is_served(node);
    }
    if (rank != 2) {
        collectives_are_served(pair);
    }
    MPI_Cancel(&never_matched);
    MPI_Wait(&never_matched, MPI_STATUS_IGNORE);
    MPI_Comm_free(&node);
    MPI_Comm_free(&pair);
    return test_end();
}
