// A burst of sends, and the answers to a burst of synchronous ones, leave with no further MPI call.
// packets.c counts the packets on the wire.
//
// RUN: ranks=2 ours needs=ch4
#include "absence.h"

enum { SHORT_BURST = 16, LONG_BURST = 400 }; /* longer than a send queue */

static uint64_t words[LONG_BURST];
static MPI_Request requests[LONG_BURST];

static void receive_burst(int length) {
    erase(words, sizeof words);
    for (int i = 0; i < length; i++) {
        MPI_Status status;
        MPI_Recv(&words[i], 1, MPI_UINT64_T, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        CHECK_EQ(status.MPI_TAG, i);
    }
    CHECK_PATTERN(words, length * sizeof *words, length);
}

static void start_burst(__typeof__(MPI_Isend)* start, int length) {
    fill(words, sizeof words, length);
    for (int i = 0; i < length; i++) {
        start(&words[i], 1, MPI_UINT64_T, 1, i, MPI_COMM_WORLD, &requests[i]);
    }
}

/* Returns how many of the sends had to wait. */
static long long leave_after_sending(__typeof__(MPI_Isend)* start, int length, int least_served) {
    long long waited = 0;
    describe("%d sends", length);
    if (rank == 0) {
        await_turn(1);
        mark_counters();
        start_burst(start, length);
        waited = counted("backlogged");
        CHECK_COUNTED_AT_LEAST("work_requests", length - waited);
        stay_away();
        CHECK_COUNTED_WITHIN("backlog_served", least_served,
                             length == LONG_BURST || waited != 0 ? length : 0);
        MPI_Waitall(length, requests, MPI_STATUSES_IGNORE);
    } else {
        give_turn(0);
        receive_burst(length);
        recall_partner();
    }
    return waited;
}

/* The completions of the burst before may be late, and its slots in the send queue still taken. */
static void post_short_burst_at_once(void) {
    enum { MOST_BURSTS = 20 };
    long long waited = 1;
    for (int burst = 0; burst < MOST_BURSTS && waited != 0; burst++) {
        waited = leave_after_sending(MPI_Isend, SHORT_BURST, 0);
        MPI_Bcast(&waited, 1, MPI_LONG_LONG, 0, MPI_COMM_WORLD);
    }
    CHECK_EQ(waited, 0);
}

/* Receives that find their message do not poll. */
static void leave_after_receiving(void) {
    describe("answers");
    if (rank == 0) {
        start_burst(MPI_Issend, LONG_BURST);
        MPI_Waitall(LONG_BURST, requests, MPI_STATUSES_IGNORE);
        recall_partner();
    } else {
        MPI_Probe(0, LONG_BURST - 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        mark_counters();
        receive_burst(LONG_BURST);
        stay_away();
        CHECK_COUNTED_AT_LEAST("backlog_served", 1);
    }
}

int main(void) {
    test_start_with_absences();
    leave_after_sending(MPI_Isend, LONG_BURST, 0); /* which also widens the window */
    post_short_burst_at_once();
    leave_after_sending(MPI_Issend, LONG_BURST, 1);
    leave_after_receiving();
    return test_end();
}
