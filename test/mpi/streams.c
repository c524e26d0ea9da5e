// Each MPIX stream has a VCI, and so queue pairs, of its own. The ranks pair up streams whose VCIs
// differ, so a message that took the sender's VCI for the receiver's would never be seen.
//
// RUN: on=ib,adversarial,rxe needs=per-vci ours MPIR_CVAR_CH4_RESERVE_VCIS=2
// RUN: name=am on=ib needs=per-vci ours MPIR_CVAR_CH4_RESERVE_VCIS=2 MPIR_CVAR_CH4_IB_RMA_MODE=am
// RUN: name=shm ranks=4 layout=cliques on=ib needs=per-vci ours MPIR_CVAR_CH4_RESERVE_VCIS=2
#include "check.h"

enum { STREAMS = 2, LARGE = 100 * KIB };

static char sent[LARGE], received[LARGE];
static int partner; /* on another node */

static bool is_native(void) {
    return getenv(CVAR("MODE")) == NULL;
}

static void check_messages(MPI_Comm comm) {
    for (int round = 0; round < 4; round++) {
        const int bytes = round % 2 ? LARGE : 8;
        describe("round %d", round);
        fill(sent, bytes, round * ranks + rank);
        MPI_Sendrecv(sent, bytes, MPI_BYTE, partner, 0, received, bytes, MPI_BYTE,
                     round / 2 ? MPI_ANY_SOURCE : partner, 0, comm, MPI_STATUS_IGNORE);
        CHECK_PATTERN(received, bytes, round * ranks + partner);
    }
    MPI_Request request;
    MPI_Message message;
    MPI_Issend(&rank, 1, MPI_INT, partner, 1, comm, &request);
    int value = -1;
    MPI_Mprobe(partner, 1, comm, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(&value, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(value, partner);

    MPI_Allreduce(&rank, &value, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(value, ranks * (ranks - 1) / 2);
}

static void check_window(MPI_Comm comm) {
    MPI_Win window;
    describe("a window");
    MPI_Win_create(erase(received, LARGE), LARGE, 1, MPI_INFO_NULL, comm, &window);
    fill(sent, LARGE, rank);
    mark_counters();
    MPI_Win_fence(0, window);
    MPI_Put(sent, LARGE, MPI_BYTE, partner, 0, LARGE, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK_PATTERN(received, LARGE, partner);
    CHECK_COUNTED("put_rdma", is_native());
    MPI_Win_free(&window);
}

static void check_multiplex(MPIX_Stream streams[STREAMS]) {
    MPI_Comm comm;
    MPIX_Stream_comm_create_multiplex(MPI_COMM_WORLD, STREAMS, streams, &comm);
    for (int pair = 0; pair < STREAMS * STREAMS; pair++) {
        const int from = pair / STREAMS, to = pair % STREAMS;
        MPI_Request requests[2];
        describe("from stream %d to stream %d", from, to);
        fill(sent, LARGE, pair * ranks + rank);
        MPIX_Stream_irecv(received, LARGE, MPI_BYTE, partner, 0, comm, from, to, &requests[0]);
        MPIX_Stream_isend(sent, LARGE, MPI_BYTE, partner, 0, comm, from, to, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK_PATTERN(received, LARGE, pair * ranks + partner);
    }
    int found;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, comm, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    MPI_Comm_free(&comm);
}

int main(void) {
    test_start(2);
    partner = rank ^ 1;
    MPIX_Stream streams[STREAMS];
    for (int i = 0; i < STREAMS; i++) {
        MPIX_Stream_create(MPI_INFO_NULL, &streams[i]);
    }
    MPI_Comm comm;
    MPIX_Stream_comm_create(MPI_COMM_WORLD, streams[rank % STREAMS], &comm);
    MPI_Barrier(MPI_COMM_WORLD);

    /* The partner cannot connect the streams before it has its turn. */
    mark_counters();
    MPI_Sendrecv(NULL, 0, MPI_BYTE, partner, 0, NULL, 0, MPI_BYTE, partner, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    check_messages(comm);
    CHECK_COUNTED_AT_LEAST("connections+dc_requests", 1);
    CHECK_COUNTED_AT_LEAST("send_rendezvous", is_native() ? 2 : 0);
    check_window(comm);
    MPI_Comm_free(&comm);

    check_multiplex(streams);
    for (int i = 0; i < STREAMS; i++) {
        MPIX_Stream_free(&streams[i]);
    }
    return test_end();
}
