// A blocking receive takes a message that has arrived, in MPI's order and with the usual status.
//
// RUN: name=queue on=ib,adversarial ours needs=ch4 MPIR_CVAR_CH4_IB_RMA_YIELD=never
//      MPIR_CVAR_CH4_NUM_VCIS=1 MPIR_CVAR_CH4_IB_RMA_RINGS=0
// RUN: on=ib,adversarial ours needs=ch4 MPIR_CVAR_CH4_IB_RMA_YIELD=never
//      MPIR_CVAR_CH4_NUM_VCIS=1
// RUN: name=threads on=ib ours needs=per-vci MPIR_CVAR_CH4_IB_RMA_YIELD=never
//      MPIR_CVAR_DEFAULT_THREAD_LEVEL=MPI_THREAD_MULTIPLE MPIR_CVAR_CH4_NUM_VCIS=1
#include <unistd.h>

#include "check.h"

enum { LARGEST = 300, WANTED = 40 };

int main(void) {
    char buffer[LARGEST];
    test_start(2);
    for (int round = 0, more = true; more; round++) {
        const int bytes = (int)(hash(round) % LARGEST);
        /* It cannot be taken in that way, and the one behind it must not overtake it. */
        const bool has_synchronous = round % 3 == 0;
        int number = round;
        if (rank == 1) {
            MPI_Request first = MPI_REQUEST_NULL;
            if (has_synchronous) {
                MPI_Issend(&number, 1, MPI_INT, 0, round, MPI_COMM_WORLD, &first);
            }
            fill(buffer, bytes, round);
            MPI_Send(buffer, bytes, MPI_BYTE, 0, round, MPI_COMM_WORLD);
            MPI_Wait(&first, MPI_STATUS_IGNORE);
            MPI_Recv(&more, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            continue;
        }
        MPI_Status status;
        usleep(200);
        if (has_synchronous) {
            MPI_Recv(buffer, LARGEST, MPI_BYTE, 1, round, MPI_COMM_WORLD, &status);
            CHECK_EQ(received_count(&status, MPI_BYTE), sizeof number);
            CHECK_EQ(memcmp(buffer, &number, sizeof number), 0);
        }
        MPI_Recv(erase(buffer, LARGEST), LARGEST, MPI_BYTE, 1, round % 2 == 0 ? round : MPI_ANY_TAG,
                 MPI_COMM_WORLD, &status);
        CHECK(status.MPI_SOURCE == 1 && status.MPI_TAG == round);
        CHECK_EQ(received_count(&status, MPI_BYTE), bytes);
        CHECK_PATTERN(buffer, bytes, round);
        CHECK_UNTOUCHED(buffer + bytes, LARGEST - bytes);
        more = counted(getenv(CVAR("RINGS")) ? "recv_from_queue" : "recv_from_ring") < WANTED;
        CHECK(round < 100 * WANTED);
        MPI_Send(&more, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    }
    return test_end();
}
