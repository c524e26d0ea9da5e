// A process of another job that finalizes early is not taken for dead, and its freed send arrives.
//
// RUN: ranks=1 on=ib layout=node ours needs=ch4 MPIR_CVAR_CH4_IB_RMA_PEER_TIMEOUT=1
//      MPIR_CVAR_CH4_IB_RMA_PROBE_INTERVAL=1 MPIR_CVAR_CH4_IB_RMA_CONNECT_TIMEOUT=2
#include <unistd.h>

#include "check.h"

enum { SLOW, SILENT, HASTY, WORKERS };
enum { RESULT_TAG, UNSENT_TAG };

static char message[MIB];

static void work(MPI_Comm parent) {
    MPI_Request request;
    if (rank == HASTY) {
        fill(message, MIB, HASTY);
        MPI_Isend(message, MIB, MPI_BYTE, 0, RESULT_TAG, parent, &request);
        MPI_Request_free(&request);
    } else if (rank == SLOW) {
        sleep(5);  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker): the request is freed
        MPI_Send(NULL, 0, MPI_BYTE, 0, TURN_TAG, parent);
    }
}

static void manage(MPI_Comm workers) {
    MPI_Request unanswered[WORKERS];
    for (int worker = 0; worker < WORKERS; worker++) {
        MPI_Irecv(NULL, 0, MPI_BYTE, worker, UNSENT_TAG, workers, &unanswered[worker]);
    }
    sleep(1);
    MPI_Recv(message, MIB, MPI_BYTE, HASTY, RESULT_TAG, workers, MPI_STATUS_IGNORE);
    CHECK_PATTERN(message, MIB, HASTY);
    MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, TURN_TAG, workers, MPI_STATUS_IGNORE);
    for (int worker = 0, found; worker < WORKERS; worker++) {
        MPI_Iprobe(worker, UNSENT_TAG, workers, &found, MPI_STATUS_IGNORE);
        CHECK(!found);
        MPI_Cancel(&unanswered[worker]);
    }
    MPI_Waitall(WORKERS, unanswered, MPI_STATUSES_IGNORE);
    CHECK_COUNTED("peers_lost", 0);
}

int main(int argc, char** argv) {
    MPI_Comm others;
    test_start(argc);
    MPI_Comm_get_parent(&others);
    if (others != MPI_COMM_NULL) {
        work(others);
        rank = -1; /* only the parent reports */
    } else {
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, WORKERS, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others,
                       MPI_ERRCODES_IGNORE);
        manage(others);
    }
    return test_end();
}
