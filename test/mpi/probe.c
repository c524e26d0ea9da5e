// Probes see a message without taking it; matched probes take it out of everyone else's reach.
//
// RUN: ranks=2
#include "check.h"

enum { LARGEST = 100000, MESSAGES = 3, TAG = 5 };
static const int sizes[] = {0, 8, 3000, LARGEST - MESSAGES};
static char buffers[MESSAGES][LARGEST];
static MPI_Comm comm;

static void check_status(const MPI_Status* status, int bytes) {
    CHECK_EQ(status->MPI_SOURCE, 0);
    CHECK_EQ(status->MPI_TAG, TAG);
    CHECK_EQ(received_count(status, MPI_BYTE), bytes);
}

/* Message i has bytes + i bytes. */
static void send_messages(int bytes, bool synchronous) {
    MPI_Request requests[MESSAGES];
    await_turn(1);
    for (int i = 0; i < MESSAGES; i++) {
        fill(buffers[i], bytes + i, bytes + i);
        (synchronous ? MPI_Issend : MPI_Isend)(buffers[i], bytes + i, MPI_BYTE, 1, TAG, comm,
                                               &requests[i]);
    }
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
}

static void check_nothing_waits(int source, int tag, MPI_Comm where) {
    MPI_Message message;
    int found;
    MPI_Iprobe(source, tag, where, &found, MPI_STATUS_IGNORE);
    CHECK(!found);
    MPI_Improbe(source, tag, where, &found, &message, MPI_STATUS_IGNORE);
    CHECK(!found);
}

static void probe_messages(int bytes, int source, int tag) {
    MPI_Status status;
    MPI_Message first, second;
    MPI_Request request;
    int found = 0;
    erase(buffers, sizeof buffers);
    check_nothing_waits(source, tag, comm);
    give_turn(0);

    while (!found) {
        MPI_Iprobe(source, tag, comm, &found, &status);
    }
    check_status(&status, bytes);
    MPI_Probe(source, tag, comm, &status);
    check_status(&status, bytes);
    check_nothing_waits(source, TAG + 1, comm);
    check_nothing_waits(1, tag, comm);
    check_nothing_waits(source, tag, MPI_COMM_WORLD);

    MPI_Mprobe(source, tag, comm, &first, &status);
    check_status(&status, bytes);
    for (found = 0; !found;) {
        MPI_Improbe(source, tag, comm, &found, &second, &status);
    }
    check_status(&status, bytes + 1);

    MPI_Recv(buffers[2], LARGEST, MPI_BYTE, source, tag, comm, &status);
    check_status(&status, bytes + 2);
    MPI_Imrecv(buffers[1], LARGEST, MPI_BYTE, &second, &request);
    MPI_Wait(&request, &status);
    check_status(&status, bytes + 1);
    MPI_Mrecv(buffers[0], LARGEST, MPI_BYTE, &first, &status);
    check_status(&status, bytes);
    CHECK(first == MPI_MESSAGE_NULL && second == MPI_MESSAGE_NULL);
    for (int i = 0; i < MESSAGES; i++) {
        CHECK_PATTERN(buffers[i], bytes + i, bytes + i);
    }
}

int main(void) {
    test_start(2);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (int size = 0; size < LENGTH(sizes); size++) {
        for (int variant = 0; variant < 8; variant++) {
            int source = variant & 1 ? MPI_ANY_SOURCE : 0;
            int tag = variant & 2 ? MPI_ANY_TAG : TAG;
            bool synchronous = variant & 4;
            describe("%d bytes, source %d, tag %d, synchronous %d", sizes[size], source, tag,
                     synchronous);
            if (rank == 0) {
                send_messages(sizes[size], synchronous);
            } else {
                probe_messages(sizes[size], source, tag);
            }
        }
    }
    MPI_Comm_free(&comm);
    return test_end();
}
