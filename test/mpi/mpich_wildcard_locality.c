/* A synchronous message from another node that waits in the unexpected queue, and is then taken
 * by a wildcard, must be answered over the network. Only active messages share that queue with
 * shared memory, so run this with MPIR_CVAR_CH4_IB_RMA_MODE=am too. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum { kLargest = 1 << 20 };

static char payload[kLargest];

static void receive(int sender, int bytes, int matched_probe) {
    MPI_Status status;
    memset(payload, 0, bytes);
    MPI_Probe(sender, sender, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (matched_probe) {
        MPI_Message message;
        MPI_Mprobe(MPI_ANY_SOURCE, sender, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(payload, bytes, MPI_CHAR, &message, &status);
    } else {
        MPI_Recv(payload, bytes, MPI_CHAR, MPI_ANY_SOURCE, sender, MPI_COMM_WORLD, &status);
    }
    if (status.MPI_SOURCE != sender || payload[0] != (char)sender ||
        payload[bytes - 1] != (char)sender) {
        fprintf(stderr, "%d bytes from rank %d arrived wrong\n", bytes, sender);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

int main(int argc, char** argv) {
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    for (int bytes = 1; bytes <= kLargest; bytes *= 32) {
        for (int matched_probe = 0; matched_probe < 2; matched_probe++) {
            if (rank != 0) {
                memset(payload, rank, bytes);
                MPI_Ssend(payload, bytes, MPI_CHAR, 0, rank, MPI_COMM_WORLD);
            }
            for (int sender = 1; rank == 0 && sender < size; sender++) {
                receive(sender, bytes, matched_probe);
            }
        }
    }
    MPI_Finalize();
    if (rank == 0) {
        puts(" No Errors");
    }
    return 0;
}
