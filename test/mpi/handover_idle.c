// The service thread sleeps while it has nothing to do, and leaves the engine to a rank that polls.
// What went before, or a busy machine, may wake it by chance. So each case gets several tries, all
// of which a thread that wakes by design would fail.
//
// RUN: on=ib ours needs=ch4
// RUN: name=slow on=adversarial,rxe except=lossy ours needs=ch4 full
#include "handover.h"

enum { TRIES = 10, RECEIVES = 4, LONG = 100 * KIB };

static char buffers[RECEIVES][LONG];

static long long wakeups_with_unmatched(int bytes) {
    MPI_Request requests[RECEIVES];
    usleep(20000);
    mark_counters();
    for (int i = 0; i < RECEIVES; i++) {
        MPI_Irecv(buffers[i], bytes, MPI_BYTE, i == 0 ? MPI_ANY_SOURCE : PRESENT, 1, MPI_COMM_WORLD,
                  &requests[i]);
    }
    usleep(50000);
    const long long wakeups = counted("service_wakeups+service_takeovers");
    for (int i = 0; i < RECEIVES; i++) {
        MPI_Cancel(&requests[i]);
    }
    MPI_Waitall(RECEIVES, requests, MPI_STATUSES_IGNORE);
    return wakeups;
}

enum { MESSAGES = 200 };

static long long takeovers_in_ping_pong(int bytes) {
    mark_counters();
    for (int i = 0; i < MESSAGES; i++) {
        if (i % 2 == rank) {
            MPI_Send(buffers[0], bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(buffers[0], bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
    long long takeovers = counted("service_takeovers");
    MPI_Allreduce(MPI_IN_PLACE, &takeovers, 1, MPI_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
    return takeovers;
}

static void check_at_most(long long (*count)(int bytes), int bytes, long long most) {
    long long found;
    for (int tries = 1; (found = count(bytes)) > most; tries++) {
        if (tries == TRIES) {
            FAIL("%lld with %d bytes, and more than %lld in every try", found, bytes, most);
        }
    }
}

int main(void) {
    test_start_with_absences();
    describe("takeovers in ping-pong");
    check_at_most(takeovers_in_ping_pong, 8, MESSAGES / 50);
    check_at_most(takeovers_in_ping_pong, LONG, MESSAGES / 50);
    describe("wake-ups with unmatched receives");
    if (rank == ABSENT) {
        check_at_most(wakeups_with_unmatched, 8, 0);
        check_at_most(wakeups_with_unmatched, LONG, 0);
        recall_partner();
    } else {
        stay_away();
    }
    return test_end();
}
