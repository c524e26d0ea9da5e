// Neighbours connect at the start. Others do when they first exchange a message, once, even if both
// start at the same time. With DC they need not.
//
// RUN: ranks=6
#include "check.h"

static void exchange(int distance) {
    int received, source = (rank + ranks - distance) % ranks;
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + distance) % ranks, distance, &received, 1, MPI_INT,
                 source, distance, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(received, source);
}

/* Waits for every rank, by messages to its neighbours alone. Until then nobody may contact anyone
 * new, since that would be counted at both ends. */
static void ring_barrier(void) {
    for (int step = 1; step < ranks; step++) {
        exchange(1);
    }
}

int main(void) {
    test_start(4);
    describe("a ring");
    ring_barrier();
    exchange(ranks - 1);
    CHECK_COUNTED("connections", 0);
    ring_barrier();

    describe("all pairs");
    for (int distance = 2; distance < ranks; distance++) {
        exchange(distance);
    }
    CHECK_COUNTED("connections", has_used_dc() ? 0 : ranks - 3);
    return test_end();
}
