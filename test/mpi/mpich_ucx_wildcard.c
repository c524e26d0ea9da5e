// In a build that has UCX beside another netmod, stock MPICH posts a receive from MPI_ANY_SOURCE to
// shared memory too, and UCX never tells that half of a match. See 11-ucx-without-shm.patch.
//
// RUN: ranks=3 on=none needs=ucx timeout=20 MPIR_CVAR_CH4_NETMOD=ucx UCX_TLS=sm,self
// RUN: name=two-nodes ranks=4 layout=cliques on=none needs=ucx timeout=20
//      MPIR_CVAR_CH4_NETMOD=ucx UCX_TLS=sm,self
// RUN: name=one-node ranks=3 layout=node on=none needs=ucx timeout=20
//      MPIR_CVAR_CH4_NETMOD=ucx UCX_TLS=sm,self
#include "check.h"
#include "ucx.h"

enum { MOST_RANKS = 4 };
enum way { POSTED_FIRST, PROBED, CLAIMED, WAYS };

static void receive_from_all(enum way way, int bytes) {
    char* buffers[MOST_RANKS] = {0};
    MPI_Request requests[MOST_RANKS];
    for (int i = 0; i < ranks; i++) {
        buffers[i] = allocate(bytes);
        if (way == POSTED_FIRST) {
            MPI_Irecv(buffers[i], bytes, MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &requests[i]);
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    char* own = allocate(bytes);
    MPI_Request sending;
    fill(own, bytes, rank);
    MPI_Isend(own, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &sending);

    int sources = 0;
    for (int i = 0; i < ranks; i++) {
        MPI_Status status;
        MPI_Message message;
        if (way == POSTED_FIRST) {
            MPI_Wait(&requests[i], &status);
        } else if (way == PROBED) {
            MPI_Probe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
            MPI_Recv(buffers[i], bytes, MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
        } else {
            MPI_Mprobe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &message, &status);
            MPI_Mrecv(buffers[i], bytes, MPI_BYTE, &message, &status);
        }
        CHECK_PATTERN(buffers[i], bytes, status.MPI_SOURCE);
        sources |= 1 << status.MPI_SOURCE;
        free(buffers[i]);
    }
    CHECK_EQ(sources, (1 << ranks) - 1);
    MPI_Wait(&sending, MPI_STATUS_IGNORE);
    free(own);
}

static void send_to_first(int bytes) {
    char* own = allocate(bytes);
    fill(own, bytes, rank);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Send(own, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    free(own);
}

static void cancel_unmatched(void) {
    MPI_Request request;
    MPI_Status status;
    int cancelled;
    MPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
}

int main(void) {
    test_start(2);
    CHECK(ranks <= MOST_RANKS);
    for (enum way way = 0; way < WAYS; way++) {
        for (int bytes = 8; bytes < MIB; bytes *= 200) {
            describe("way %d, %d bytes", way, bytes);
            rank == 0 ? receive_from_all(way, bytes) : send_to_first(bytes);
        }
    }
    cancel_unmatched();
    CHECK(ucx_polls > 0);
    return test_end();
}
