// All ranks send small messages to one at once, on first contact, and no packet meets a receive
// queue that is empty. There are more of them than it has buffers at the start.
//
// RUN: ranks=8 on=ib ours MPIR_CVAR_CH4_NUM_VCIS=1 MPIR_CVAR_CH4_IB_RMA_RECEIVE_BUFFERS=32
// RUN: name=128 ranks=128 on=ib ours full timeout=600 MPIR_CVAR_CH4_NUM_VCIS=1
#define _GNU_SOURCE
#include "adapter_counts.h"

enum { EACH = 300, BYTES = 64 };

int main(void) {
    static char data[EACH][BYTES];
    static MPI_Request sends[EACH];
    test_start(3);
    if (rank == 0) {
        int* next = calloc(ranks, sizeof *next);
        for (int i = 0; i < EACH * (ranks - 1); i++) {
            MPI_Status status;
            MPI_Recv(data, BYTES, MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
            CHECK_PATTERN(data, BYTES, status.MPI_SOURCE * EACH + next[status.MPI_SOURCE]++);
        }
        free(next);
    } else {
        for (int i = 0; i < EACH; i++) {
            fill(data[i], BYTES, rank * EACH + i);
            MPI_Isend(data[i], BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &sends[i]);
        }
        MPI_Waitall(EACH, sends, MPI_STATUSES_IGNORE);
        CHECK_COUNTED("send_inline+send_eager", EACH);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_EQ(adapter_count("softhca_rnr_waits"), 0);
    return test_end();
}
