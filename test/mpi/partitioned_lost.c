// Partitioned requests that name a dead rank fail, and those between other ranks go on.
//
// RUN: ranks=3 on=ib,rxe launcher=-disable-auto-cleanup fails ours needs=ch4
//      MPIR_CVAR_CH4_IB_RMA_PEER_TIMEOUT=1 MPIR_CVAR_CH4_IB_RMA_PROBE_INTERVAL=1
//      expect='^No Errors$' expect='rank 0 on .* to rank 2'
#include "faults.h"

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows no persistent requests */
enum { VICTIM = 2, PARTS = 16, BYTES = 100 };
enum { HALF_SENT, NEVER_MADE, UNRECEIVED, TAGS };

static char buffers[TAGS][PARTS * BYTES];

#define CHECK_LOST(call) CHECK_EQ(error_class(call), MPIX_ERR_PROC_FAILED)

static MPI_Request start_send(int peer, int tag) {
    MPI_Request request;
    fill(buffers[tag], sizeof buffers[tag], rank);
    MPI_Psend_init(buffers[tag], PARTS, BYTES, MPI_BYTE, peer, tag, MPI_COMM_WORLD, MPI_INFO_NULL,
                   &request);
    MPI_Start(&request);
    MPI_Pready_range(0, rank == VICTIM ? 0 : PARTS - 1, request);
    return request;
}

static MPI_Request start_receive(int peer, int tag) {
    MPI_Request request;
    MPI_Precv_init(buffers[tag], PARTS, BYTES, MPI_BYTE, peer, tag, MPI_COMM_WORLD, MPI_INFO_NULL,
                   &request);
    MPI_Start(&request);
    return request;
}

static int await_partition(MPI_Request request, int partition) {
    int flag = 0, error = MPI_SUCCESS;
    while (!flag && error == MPI_SUCCESS) {
        error = MPI_Parrived(request, partition, &flag);
    }
    return error;
}

static void check_fails_each_round(MPI_Request request, bool is_send) {
    CHECK_LOST(MPI_Wait(&request, MPI_STATUS_IGNORE));
    MPI_Start(&request);
    if (is_send) {
        MPI_Pready_range(0, PARTS - 1, request);
    }
    CHECK_LOST(MPI_Wait(&request, MPI_STATUS_IGNORE));
    MPI_Request_free(&request);
}

int main(void) {
    test_start(3);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (rank == VICTIM) {
        start_send(0, HALF_SENT);
        await_turn(0);
        strike("kill");
    }
    if (rank == 0) {
        const MPI_Request half_sent = start_receive(VICTIM, HALF_SENT);
        const MPI_Request never_made = start_receive(VICTIM, NEVER_MADE);
        const MPI_Request unreceived = start_send(VICTIM, UNRECEIVED);
        CHECK_EQ(await_partition(half_sent, 0), MPI_SUCCESS);
        give_turn(VICTIM);
        CHECK_LOST(await_partition(half_sent, 1));
        CHECK_EQ(await_partition(half_sent, 0), MPI_SUCCESS);
        CHECK_PATTERN(buffers[HALF_SENT], BYTES, VICTIM);
        check_fails_each_round(half_sent, false);
        check_fails_each_round(never_made, false);
        check_fails_each_round(unreceived, true);
    }
    describe("later requests");
    check_fails_each_round(start_receive(VICTIM, NEVER_MADE), false);
    check_fails_each_round(start_send(VICTIM, UNRECEIVED), true);

    MPI_Request request = rank == 0 ? start_send(1, 0) : start_receive(0, 0);
    CHECK_EQ(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
    CHECK_PATTERN(buffers[0], sizeof buffers[0], 0);
    MPI_Request_free(&request);
    return test_end();
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */
