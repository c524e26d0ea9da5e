// Partitioned sends, readied out of order and partitioned differently at the receiver.
//
// RUN: ranks=2 needs=ch4
#include "check.h"

enum { SENT_PARTS = 8, RECEIVED_PARTS = 4, LARGEST_PART = 40000, ROUNDS = 3 };
static const int part_sizes[] = {1, 500, LARGEST_PART};
static char buffer[SENT_PARTS * LARGEST_PART];

static void send_parts(MPI_Request request, int bytes, int seed) {
    for (int i = 0; i < SENT_PARTS; i++) {
        int part = i * 3 % SENT_PARTS;
        fill(buffer + part * bytes, bytes, seed + part);
        MPI_Pready(part, request);
    }
}

static void receive_parts(MPI_Request request, int bytes, int seed) {
    for (int part = 0; part < SENT_PARTS; part++) {
        for (int arrived = 0; !arrived;) {
            MPI_Parrived(request, part * RECEIVED_PARTS / SENT_PARTS, &arrived);
        }
        CHECK_PATTERN(buffer + part * bytes, bytes, seed + part);
    }
}

int main(void) {
    test_start(2);
    for (int size = 0; size < LENGTH(part_sizes); size++) {
        int bytes = part_sizes[size];
        MPI_Request request;
        if (rank == 0) {
            MPI_Psend_init(buffer, SENT_PARTS, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_INFO_NULL,
                           &request);
        } else {
            MPI_Precv_init(buffer, RECEIVED_PARTS, bytes * SENT_PARTS / RECEIVED_PARTS, MPI_BYTE, 0,
                           0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
        }
        for (int round = 0; round < ROUNDS; round++) {
            describe("parts of %d bytes, round %d", bytes, round);
            erase(buffer, sizeof buffer);
            MPI_Start(&request);
            (rank == 0 ? send_parts : receive_parts)(request, bytes, round * SENT_PARTS);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        MPI_Request_free(&request);
    }
    return test_end();
}
