// The later sends of a burst share packets, yet none that was reported complete stays behind.
// packets.c counts the packets on the wire.
//
// RUN: ranks=2 ours needs=ch4
#include "absence.h"

enum { BURST = 64, THRESHOLD = 8 };
enum ending { WAITALL, TEST_LAST, BLOCKING_SEND, BUFFERED_SEND, LARGER_SEND, ENDINGS };

static uint64_t words[BURST];
static char larger[4 * KIB];

static void send_burst(enum ending ending) {
    MPI_Request requests[BURST];
    int done = 0, started = ending == WAITALL || ending == TEST_LAST ? BURST : BURST - 1;
    fill(words, sizeof words, ending);
    mark_counters();
    for (int i = 0; i < started; i++) {
        MPI_Isend(&words[i], 1, MPI_UINT64_T, 1, i, MPI_COMM_WORLD, &requests[i]);
    }
    CHECK_COUNTED("send_batched", started - THRESHOLD);
    CHECK_COUNTED("work_requests", THRESHOLD);
    if (ending == WAITALL) {
        MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
        CHECK_COUNTED_WITHIN("work_requests", THRESHOLD + 1, THRESHOLD + 2); /* a ring's offer */
    } else if (ending == TEST_LAST) {
        while (!done) {
            MPI_Test(&requests[BURST - 1], &done, MPI_STATUS_IGNORE);
        }
    } else if (ending == BUFFERED_SEND) {
        MPI_Bsend(&words[started], 1, MPI_UINT64_T, 1, started, MPI_COMM_WORLD);
    } else {
        memcpy(larger, &words[started], sizeof *words);
        MPI_Send(larger, ending == LARGER_SEND ? sizeof larger : sizeof *words, MPI_BYTE, 1,
                 started, MPI_COMM_WORLD);
    }
    stay_away();
    MPI_Waitall(started, requests, MPI_STATUSES_IGNORE);
}

static void receive_burst(enum ending ending) {
    for (int i = 0; i < BURST; i++) {
        MPI_Status status;
        MPI_Recv(larger, sizeof larger, MPI_BYTE, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        CHECK_EQ(status.MPI_TAG, i);
        memcpy(&words[i], larger, sizeof *words);
    }
    CHECK_PATTERN(words, sizeof words, ending);
    recall_partner();
}

int main(void) {
    static char attached[KIB];
    int flag;
    test_start_with_absences();
    MPI_Buffer_attach(attached, sizeof attached);
    for (enum ending ending = 0; ending < ENDINGS; ending++) {
        describe("ending %d", ending);
        if (rank == 0) {
            await_turn(1);
            /* A poll ends the burst before, and frees its slots. */
            for (int i = 0; i < 64; i++) {
                MPI_Iprobe(1, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
            }
            send_burst(ending);
        } else {
            give_turn(0);
            receive_burst(ending);
        }
    }

    describe("ping-pong");
    mark_counters();
    for (int i = 0; i < BURST; i++) {
        MPI_Iprobe(1 - rank, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
        (i % 2 == rank ? give_turn : await_turn)(1 - rank);
    }
    CHECK_COUNTED("send_batched", 0);
    return test_end();
}
