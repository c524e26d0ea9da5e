// A connection is made although its first handshake packets are lost on the wire, or the ARP
// requests before them. Without probes, only neighbours connect before the link is cut. Both of
// the sender's are on its own host, so it has no route to the other yet.
//
// RUN: ranks=6 on=pair,lossy ours args=handshake_retries
//      MPIR_CVAR_CH4_IB_RMA_PROBE_INTERVAL=0 launcher='-ppn 3' timeout=10
// RUN: name=arp ranks=6 on=pair,lossy ours args='handshake_unrouted forget'
//      MPIR_CVAR_CH4_IB_RMA_PROBE_INTERVAL=0 launcher='-ppn 3' timeout=10
// RUN: name=for-good ranks=6 on=pair ours args='peers_lost forget' fails
//      MPIR_CVAR_CH4_IB_RMA_CONNECT_TIMEOUT=8 MPIR_CVAR_CH4_IB_RMA_PROBE_INTERVAL=0
//      launcher='-ppn 3'
//      expect='cannot connect rank 1 on guest1.* to rank 4 .*no answer in 8 s.*There is no route'
#include "link.h"

enum { LOST = 3, SENDER = 1, STRANGER = 4, BYTES = KIB };

/* Arguments: the counter that shows the losses, and what else to do to the link. */
int main(int argc, char** argv) {
    char message[BYTES];
    test_start(6);
    CHECK(argc >= 2);
    /* Once a token has gone round, all neighbours have met. */
    if (rank == SENDER) {
        give_turn(rank + 1);
    }
    await_turn((rank + ranks - 1) % ranks);
    if (rank != SENDER) {
        give_turn((rank + 1) % ranks);
    }
    if (rank == SENDER) {
        MPI_Request request;
        int done;
        fill(message, BYTES, 1);
        change_link("loss 100");
        if (argc > 2) {
            change_link(argv[2]);
        }
        mark_counters();
        MPI_Issend(message, BYTES, MPI_BYTE, STRANGER, 0, MPI_COMM_WORLD, &request);
        while (counted(argv[1]) < LOST) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            CHECK(!done);
        }
        change_link("restore");
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_COUNTED("connections", 1);
    } else if (rank == STRANGER) {
        MPI_Recv(message, BYTES, MPI_BYTE, SENDER, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(message, BYTES, 1);
    }
    return test_end();
}
