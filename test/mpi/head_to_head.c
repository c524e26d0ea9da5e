// Two ranks both send and then both receive. The standard does not promise that this ends, but
// programs rely on it, and it must not depend on the size of the job or the number of VCIs.
//
// RUN: ranks=2 on=ib,rxe ours
// RUN: name=crowded ranks=8 on=ib except=connectx ours needs=per-vci MPIR_CVAR_CH4_NUM_VCIS=16
#include "check.h"

/* More than the first window of credit. */
enum { MOST_MESSAGES = 16 };

int main(void) {
    test_start(2);
    const int bytes = eager_limit();
    char* data = allocate(bytes);
    for (int messages = 1; rank < 2 && messages <= MOST_MESSAGES; messages *= 2) {
        for (int i = 0; i < messages; i++) {
            fill(data, bytes, 2 * (messages + i) + rank);
            MPI_Send(data, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
        }
        for (int i = 0; i < messages; i++) {
            MPI_Recv(data, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK_PATTERN(data, bytes, 2 * (messages + i) + 1 - rank);
        }
    }
    CHECK_COUNTED("send_rendezvous", 0);
    free(data);
    return test_end();
}
