// Busy senders get a ring, there are never more rings than allowed, and idle senders give theirs
// back. Rank 0 has two rings for three senders.
//
// RUN: ranks=4 ours MPIR_CVAR_CH4_IB_RMA_RINGS=2 MPIR_CVAR_CH4_IB_RMA_RING_SIZE=16K
#include "check.h"

enum { RINGS = 2, EXCHANGES = 40, LARGEST = 2000 };

/* Sizes vary, so that packets meet the ring's end at many offsets. */
static void exchange(int sender) {
    static char buffer[LARGEST];
    for (int i = 0; i < EXCHANGES; i++) {
        int bytes = (int)(hash(i) % LARGEST);
        if (rank == sender) {
            fill(buffer, bytes, i);
            /* Synchronous, so that the sender polls and learns of room in its ring. */
            MPI_Ssend(buffer, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(buffer, bytes, MPI_BYTE, sender, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK_PATTERN(buffer, bytes, i);
        }
    }
}

static long long rings_in_use(void) {
    return counted("ring_promotions") - counted("ring_demotions");
}

static void order(int sender, int more) {
    MPI_Send(&more, 1, MPI_INT, sender, 1, MPI_COMM_WORLD);
}

/* Until most of a sender's messages come through a ring. */
static void keep_busy(int sender) {
    for (long long before = -EXCHANGES;
         counted("ring_received") - before < EXCHANGES * 3 / 4 || before < 0;) {
        before = counted("ring_received");
        order(sender, true);
        exchange(sender);
        CHECK(rings_in_use() <= RINGS);
    }
}

static void direct(void) {
    int flag;
    for (int sender = 1; sender < ranks; sender++) {
        describe("sender %d", sender);
        keep_busy(sender);
    }
    CHECK_COUNTED_AT_LEAST("ring_promotions", RINGS + 1);
    CHECK_COUNTED_AT_LEAST("ring_demotions", 1);

    describe("all idle");
    while (rings_in_use() > 0) {
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    }
    mark_counters();
    keep_busy(1);
    CHECK_COUNTED_AT_LEAST("ring_promotions", 1);
    for (int sender = 1; sender < ranks; sender++) {
        order(sender, false);
    }
}

int main(void) {
    test_start(RINGS + 2);
    if (rank == 0) {
        direct();
        return test_end();
    }
    for (int more = true; more;) {
        MPI_Recv(&more, 1, MPI_INT, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (more) {
            exchange(rank);
        }
    }
    CHECK_COUNTED_AT_LEAST("ring_sent", EXCHANGES * 3 / 4);
    return test_end();
}
