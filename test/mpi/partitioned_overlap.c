// A partitioned receive that has been started takes its data while its rank stays out of MPI, and
// takes none of the next round's.
//
// RUN: on=ib,adversarial,rxe ours needs=ch4
#include "absence.h"

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows no persistent requests */
enum { PARTS = 16, LONGEST = 100 * KIB, ROUNDS = 4 };
static char buffer[PARTS * LONGEST];

/* One at a time in even rounds, and in odd ones together. */
static void send_round(MPI_Request* request, int bytes, int round) {
    fill(buffer, PARTS * bytes, round);
    MPI_Start(request);
    const int width = round % 2 == 0 ? 1 : PARTS;
    for (int part = 0; part < PARTS; part += width) {
        MPI_Pready_range(part, part + width - 1, *request);
    }
}

static void run_sender(int bytes) {
    MPI_Request request;
    MPI_Psend_init(buffer, PARTS, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    give_turn(1);
    send_round(&request, bytes, 0);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (round + 1 < ROUNDS) {
            send_round(&request, bytes, round + 1);
        }
        /* This is behind the next round's messages. */
        MPI_Ssend(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD);
        recall_partner();
    }
    MPI_Request_free(&request);
}

static void run_receiver(int bytes) {
    MPI_Request request, marker;
    MPI_Precv_init(buffer, 1, PARTS * bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_INFO_NULL,
                   &request);
    await_turn(0);
    for (int round = 0; round < ROUNDS; round++) {
        describe("partitions of %d bytes, round %d", bytes, round);
        MPI_Irecv(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD, &marker);
        MPI_Start(&request);
        stay_away();
        MPI_Wait(&marker, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_PATTERN(buffer, PARTS * bytes, round);
    }
    MPI_Request_free(&request);
}

int main(void) {
    test_start_with_absences();
    (rank == 0 ? run_sender : run_receiver)(8);
    (rank == 0 ? run_sender : run_receiver)(LONGEST);
    return test_end();
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */
