// MPI_Finalize completes messages whose requests both ranks have freed, and awaits no others.
//
// RUN: name=short on=ib,adversarial,rxe args=short ours needs=ch4
// RUN: name=long on=ib,adversarial,rxe args=long ours needs=ch4
// RUN: name=copying on=ib,adversarial args=long ours needs=ch4 MPIR_CVAR_CH4_IB_RMA_ZERO_COPY=0
// RUN: name=goodbye on=ib,adversarial args=long ours needs=ch4 MPIR_CVAR_NO_COLLECTIVE_FINALIZE=1
//      MPIR_CVAR_CH4_IB_RMA_ZERO_COPY=0
// RUN: name=node-short layout=node on=none args=short ours needs=ch4
// RUN: name=node-long layout=node on=none args=long ours needs=ch4
#include "absence.h"

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows no freed requests */
enum { RECEIVER, SENDER };

static void leave_unmatched(void) {
    static char sent[MIB], never_received[MIB];
    MPI_Request request;
    MPI_Isend(sent, MIB, MPI_BYTE, 1 - rank, 1, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);
    MPI_Irecv(never_received, MIB, MPI_BYTE, 1 - rank, 2, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);
}

int main(int argc, char** argv) {
    test_start_with_absences();
    CHECK_EQ(argc, 2);
    const bool is_long = strcmp(argv[1], "long") == 0;
    const int messages = is_long ? 8 : 4000;
    const size_t bytes = is_long ? 2 * MIB : KIB;
    char* data = allocate(messages * bytes);
    if (rank == SENDER) {
        fill(data, messages * bytes, 1);
        stay_away();
        usleep(100 * 1000); /* for the receiver to reach the barrier */
    }
    for (int i = 0; i < messages; i++) {
        MPI_Request request;
        if (rank == SENDER) {
            MPI_Isend(data + i * bytes, (int)bytes, MPI_BYTE, RECEIVER, 0, MPI_COMM_WORLD,
                      &request);
        } else {
            MPI_Irecv(data + i * bytes, (int)bytes, MPI_BYTE, SENDER, 0, MPI_COMM_WORLD, &request);
        }
        MPI_Request_free(&request);
    }
    if (rank == RECEIVER) {
        recall_partner();
    }
    /* Without the barrier, a rank awaits only messages that have been announced to it. */
    if (getenv("MPIR_CVAR_NO_COLLECTIVE_FINALIZE") != NULL) {
        (rank == SENDER ? give_turn : await_turn)(1 - rank);
    } else {
        leave_unmatched();
    }
    test_end();
    CHECK_PATTERN(data, messages * bytes, 1);
    free(data);
    return 0;
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */
