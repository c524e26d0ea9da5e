// A rank does not wait for ever for room in a peer's slots, and its messages keep their order.
// With threads, the peer may itself be waiting for this rank; here it waits for a later message.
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
    for (int round = 0; round < 20; round++) { /* earns the slots */
        MPI_Barrier(MPI_COMM_WORLD);
    }
    mark_counters();
    if (rank == 0) {
        broadcast_all();
        CHECK_COUNTED_AT_LEAST("coll_slot_writes", 10);
        CHECK_COUNTED_AT_LEAST("coll_slot_bypassed", ROUNDS / 2);
        give_turn(1);
    } else {
        await_turn(0);
        broadcast_all();
    }
    return test_end();
}
