// A root that has filled a peer's unpolled ring is not kept waiting for ever, and its messages keep
// their order. The peer is not yet in the broadcast: it waits for a later message of the root's.
//
// RUN: ranks=2 on=ib ours needs=ch4 MPIR_CVAR_CH4_IB_RMA_YIELD=never
#include "coll.h"

enum { ROUNDS = 200, BYTES = KIB };

static void broadcast_all(void) {
    char buffer[BYTES];
    for (int round = 0; round < ROUNDS; round++) {
        if (rank == 0) {
            fill(buffer, BYTES, round);
        }
        MPI_Bcast(buffer, BYTES, MPI_BYTE, 0, MPI_COMM_WORLD);
        CHECK_PATTERN(buffer, BYTES, round);
    }
}

int main(void) {
    test_start(2);
    force(MPI_COMM_WORLD, "bcast", "slots");
    for (int round = 0; round < 20; round++) { /* earns the ring */
        MPI_Barrier(MPI_COMM_WORLD);
    }
    mark_counters();
    if (rank == 0) {
        await_turn(1); /* which follows its offer */
        broadcast_all();
        CHECK_COUNTED_AT_LEAST("coll_slot_writes", ROUNDS * 3 / 4);
        give_turn(1);
        await_turn(1);
    } else {
        give_turn(0);
        await_turn(0);
        CHECK_COUNTED("coll_set_aside", ROUNDS);
        give_turn(0);
        broadcast_all();
    }
    return test_end();
}
