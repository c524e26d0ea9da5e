/* Cancelling a receive from MPI_ANY_SOURCE that has matched must fail, deliver the message, and
 * leave other requests alone. The last rank sends to the first. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

enum { kLargest = 1 << 22, kPayloadTag = 1, kMarkerTag = 2, kBystanderTag = 3 };

static char payload[kLargest];

static void require(int condition, const char* what) {
    if (!condition) {
        fprintf(stderr, "%s\n", what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static int wait_was_cancelled(MPI_Request* request) {
    MPI_Status status;
    int cancelled = 0;
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

static void send_round(int bytes) {
    MPI_Request request;
    memset(payload, 'x', bytes);
    MPI_Recv(NULL, 0, MPI_CHAR, 0, kMarkerTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Isend(payload, bytes, MPI_CHAR, 0, kPayloadTag, MPI_COMM_WORLD, &request);
    MPI_Send(NULL, 0, MPI_CHAR, 0, kMarkerTag, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Recv(NULL, 0, MPI_CHAR, 0, kMarkerTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Send(NULL, 0, MPI_CHAR, 0, kBystanderTag, MPI_COMM_WORLD);
}

static void receive_round(int sender, int bytes, int post_early) {
    MPI_Request wildcard = MPI_REQUEST_NULL;
    MPI_Request bystander = MPI_REQUEST_NULL;
    memset(payload, 0, bytes);
    if (post_early) {
        MPI_Irecv(payload, bytes, MPI_CHAR, MPI_ANY_SOURCE, kPayloadTag, MPI_COMM_WORLD, &wildcard);
    }
    /* The payload's envelope precedes the marker. */
    MPI_Sendrecv(NULL, 0, MPI_CHAR, sender, kMarkerTag, NULL, 0, MPI_CHAR, sender, kMarkerTag,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (!post_early) {
        MPI_Irecv(payload, bytes, MPI_CHAR, MPI_ANY_SOURCE, kPayloadTag, MPI_COMM_WORLD, &wildcard);
    }
    /* This one reuses any request object that the wildcard has given up. */
    MPI_Irecv(NULL, 0, MPI_CHAR, sender, kBystanderTag, MPI_COMM_WORLD, &bystander);

    MPI_Cancel(&wildcard);
    require(!wait_was_cancelled(&wildcard), "a matched receive was cancelled");
    require(payload[0] == 'x' && payload[bytes - 1] == 'x', "the message was not delivered");
    MPI_Send(NULL, 0, MPI_CHAR, sender, kMarkerTag, MPI_COMM_WORLD);
    require(!wait_was_cancelled(&bystander), "another receive was cancelled");
}

int main(int argc, char** argv) {
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    require(size >= 2, "this test needs two ranks");

    for (int bytes = 1; bytes <= kLargest; bytes *= 4) {
        for (int post_early = 0; post_early < 2; post_early++) {
            if (rank == 0) {
                receive_round(size - 1, bytes, post_early);
            } else if (rank == size - 1) {
                send_round(bytes);
            }
        }
    }
    MPI_Finalize();
    if (rank == 0) {
        puts(" No Errors");
    }
    return 0;
}
