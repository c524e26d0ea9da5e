// The first send to a peer leaves although its sender makes no further MPI call.
//
// RUN: ranks=6 ours needs=ch4 MPIR_CVAR_CH4_IB_RMA_PROBE_INTERVAL=0
#include "absence.h"

/* Rank 0 has met only its neighbours. Each of these gets one kind of send. */
enum { SHORT = 2, BUFFERED, LONG };

static char message[MIB], attached[KIB];

static int bytes_for(int receiver) {
    return receiver == LONG ? MIB : 8;
}

static void send_and_leave(int receiver) {
    MPI_Request request;
    describe("to rank %d", receiver);
    fill(message, bytes_for(receiver), receiver);
    mark_counters();
    (receiver == BUFFERED ? MPI_Ibsend : MPI_Isend)(message, bytes_for(receiver), MPI_BYTE,
                                                    receiver, 0, MPI_COMM_WORLD, &request);
    stay_away();
    CHECK_COUNTED("connections", has_used_dc() ? 0 : 1);
    CHECK_COUNTED("backlog_served", counted("backlogged"));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(void) {
    prepare_for_absences(LONG + 2);
    partner_process = own_process;
    if (rank != 0) {
        MPI_Recv(&partner_process, sizeof partner_process, MPI_BYTE, rank - 1, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    }
    MPI_Send(&partner_process, sizeof partner_process, MPI_BYTE,
             rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL, 1, MPI_COMM_WORLD);
    MPI_Buffer_attach(attached, sizeof attached);
    for (int receiver = SHORT; receiver <= LONG; receiver++) {
        if (rank == 0) {
            send_and_leave(receiver);
        } else if (rank == receiver) {
            MPI_Recv(message, MIB, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK_PATTERN(message, bytes_for(receiver), receiver);
            recall_partner();
        }
    }
    void* detached;
    int size;
    MPI_Buffer_detach(&detached, &size);
    return test_end();
}
