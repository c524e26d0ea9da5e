// Persistent requests carry fresh contents at each start.
//
// RUN: ranks=2
#include "check.h"

enum { LARGEST = 100000, ROUNDS = 4 };
static const int sizes[] = {0, 8, 3000, LARGEST};
static int (*const initializers[])(const void*, int, MPI_Datatype, int, int, MPI_Comm,
                                   MPI_Request*) = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init,
                                                    MPI_Rsend_init};
static char outgoing[LARGEST], incoming[LARGEST];

static void exchange(int mode, int bytes, int source) {
    static int seed;
    MPI_Request send, receive;
    MPI_Status status;
    int peer = 1 - rank;
    initializers[mode](outgoing, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &send);
    MPI_Recv_init(incoming, LARGEST, MPI_BYTE, source, 0, MPI_COMM_WORLD, &receive);
    for (int round = 0; round < ROUNDS; round++, seed += 2) {
        describe("mode %d, %d bytes, source %d, round %d", mode, bytes, source, round);
        fill(outgoing, bytes, seed + rank);
        MPI_Start(&receive);
        MPI_Barrier(MPI_COMM_WORLD);
        mark_counters();
        MPI_Start(&send);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        MPI_Wait(&receive, &status);
        CHECK_COUNTED_WITHIN(ANY_SEND, 1, 1 + on_ch3()); /* with its answer to a synchronous one */
        CHECK_EQ(status.MPI_SOURCE, peer);
        CHECK_EQ(received_count(&status, MPI_BYTE), bytes);
        CHECK_PATTERN(incoming, bytes, seed + peer);
    }

    int cancelled;
    MPI_Start(&receive);
    MPI_Cancel(&receive);
    MPI_Wait(&receive, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    MPI_Request_free(&send);
    MPI_Request_free(&receive);
}

int main(void) {
    test_start(2);
    int space = 4 * (LARGEST + MPI_BSEND_OVERHEAD);
    void* attached = allocate(space);
    MPI_Buffer_attach(attached, space);
    for (int mode = 0; mode < LENGTH(initializers); mode++) {
        for (int size = 0; size < LENGTH(sizes); size++) {
            exchange(mode, sizes[size], 1 - rank);
            exchange(mode, sizes[size], MPI_ANY_SOURCE);
        }
    }
    MPI_Buffer_detach(&attached, &space);
    free(attached);
    return test_end();
}
