// A rank that stays out of MPI for many times the time limits is probed, and not taken for dead.
// Arguments: the seconds for which it is awaited, and for which it is then flooded.
//
// RUN: on=ib args='6 2' MPIR_CVAR_CH4_IB_RMA_PEER_TIMEOUT=1 MPIR_CVAR_CH4_IB_RMA_PROBE_INTERVAL=1
//      needs=ch4
// RUN: name=no-buffers on=rxe args='6 20' needs=ch4 full MPIR_CVAR_CH4_IB_RMA_RINGS=0
//      MPIR_CVAR_CH4_IB_RMA_RECEIVE_BUFFERS=32 MPIR_CVAR_CH4_IB_RMA_PEER_TIMEOUT=2
//      MPIR_CVAR_CH4_IB_RMA_PROBE_INTERVAL=1
// RUN: name=minutes on=ib,rxe args='130 20' timeout=200 needs=ch4 full
#include <unistd.h>

#include "check.h"

enum { MESSAGES = 20000 };

/* Far more than rank 1 has buffers for, and its first contact with rank 0. */
static void flood(void) {
    static int values[MESSAGES];
    static MPI_Request requests[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        values[i] = i;
        MPI_Isend(&values[i], 1, MPI_INT, 1, 1, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
}

int main(int argc, char** argv) {
    CHECK_EQ(argc, 3);
    test_start(2);
    if (rank == 0) {
        await_turn(1);
        CHECK_COUNTED_AT_LEAST("probes", 1);
        flood();
        if (getenv(CVAR("RECEIVE_BUFFERS")) != NULL) {
            CHECK_COUNTED_AT_LEAST("credit_waits", 1);
        }
    } else {
        sleep(strtol(argv[1], NULL, 10));
        give_turn(0);
        sleep(strtol(argv[2], NULL, 10));
        for (int i = 0, value; i < MESSAGES; i++) {
            MPI_Recv(&value, 1, MPI_INT, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK_EQ(value, i);
        }
    }
    CHECK_COUNTED("peers_lost", 0);
    return test_end();
}
