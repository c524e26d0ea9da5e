// A connection is made although its first handshake packets are lost on the wire.
//
// RUN: ranks=4 on=pair,lossy ours MPIR_CVAR_CH4_IB_RMA_CONNECT_TIMEOUT=0
#include "link.h"

enum { LOST = 3, STRANGER = 3, BYTES = KIB };

int main(void) {
    char message[BYTES];
    test_start(4);
    if (rank == 0) {
        MPI_Request request;
        int done;
        /* The guests learn each other's Ethernet address while they can. */
        give_turn(1);
        await_turn(1);
        fill(message, BYTES, 1);
        change_link("loss 100");
        mark_counters();
        MPI_Issend(message, BYTES, MPI_BYTE, STRANGER, 0, MPI_COMM_WORLD, &request);
        while (counted("handshake_retries") < LOST) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            CHECK(!done);
        }
        change_link("restore");
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_COUNTED("connections", 1);
    } else if (rank == 1) {
        await_turn(0);
        give_turn(0);
    } else if (rank == STRANGER) {
        MPI_Recv(message, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(message, BYTES, 1);
    }
    return test_end();
}
