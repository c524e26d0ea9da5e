// The work requests and rounds that an 8-byte collective costs, by default and in MPICH's generic
// algorithm. The work requests are those of all ranks; the rounds are the busiest rank's.
//
// RUN: ranks=3 on=ib
// RUN: name=8 ranks=8 on=ib
// RUN: name=17 ranks=17 on=ib full
// RUN: name=64 ranks=64 on=ib full timeout=600
#include "coll.h"

enum { MOST_RANKS = 64, WARM_UP = 24, CALLS = 40 };

static const char* const names[] = {"barrier",   "bcast",     "reduce",
                                    "allreduce", "allgather", "alltoall"};
enum { BARRIER, BCAST, REDUCE, ALLREDUCE, ALLGATHER, ALLTOALL };

static void call(int collective) {
    static double in[MOST_RANKS], out[MOST_RANKS];
    switch (collective) {
        case BARRIER:
            MPI_Barrier(MPI_COMM_WORLD);
            break;
        case BCAST:
            MPI_Bcast(in, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
            break;
        case REDUCE:
            MPI_Reduce(in, out, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
            break;
        case ALLREDUCE:
            MPI_Allreduce(in, out, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
            break;
        case ALLGATHER:
            MPI_Allgather(in, 1, MPI_DOUBLE, out, 1, MPI_DOUBLE, MPI_COMM_WORLD);
            break;
        default:
            MPI_Alltoall(in, 1, MPI_DOUBLE, out, 1, MPI_DOUBLE, MPI_COMM_WORLD);
    }
}

/* From the algorithms that MPICH 4.0.2 chooses at this size. */
static int generic_rounds(int collective) {
    int doublings = 0;
    while (1 << doublings < ranks) {
        doublings++;
    }
    if (collective == ALLREDUCE && 1 << doublings != ranks) {
        return doublings + 1;
    }
    return collective == ALLTOALL && ranks <= 8 ? 1 : doublings;
}

struct cost {
    long long requests, acks, rounds;
};

static struct cost measure(int collective, const char* algorithm) {
    struct cost cost;
    force(MPI_COMM_WORLD, names[collective], algorithm);
    for (int i = 0; i < WARM_UP; i++) {
        call(collective);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    mark_counters();
    for (int i = 0; i < CALLS; i++) {
        call(collective);
    }
    cost = (struct cost){counted("work_requests"), counted("coll_slot_acks"),
                         counted("coll_slot_rounds")};
    force(MPI_COMM_WORLD, names[collective], "auto");
    MPI_Allreduce(MPI_IN_PLACE, &cost.requests, 1, MPI_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &cost.acks, 1, MPI_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &cost.rounds, 1, MPI_LONG_LONG, MPI_MAX, MPI_COMM_WORLD);
    return cost;
}

int main(void) {
    /* Eager rings come and go by the clock, and the packets for that would blur the counts. */
    setenv(CVAR("RINGS"), "0", 1);
    test_start(3);
    CHECK(ranks <= MOST_RANKS);
    for (int collective = 0; collective < LENGTH(names) && !on_peer(); collective++) {
        describe("%s", names[collective]);
        const struct cost ours = measure(collective, "auto");
        const struct cost generic = measure(collective, "mpich");
        if (rank == 0) {
            printf("%-10s %2d ranks: %6.2f work requests (generic %6.2f), %lld rounds (%d)\n",
                   names[collective], ranks, (double)ours.requests / CALLS,
                   (double)generic.requests / CALLS, ours.rounds / CALLS,
                   generic_rounds(collective));
        }
        /* One-way traffic is acknowledged every 16 KiB, as it would be in an eager ring. */
        CHECK(ours.requests - ours.acks <= generic.requests);
        CHECK(ours.acks <= ours.requests / CALLS);
        CHECK(ours.rounds >= CALLS);
        CHECK(ours.rounds <= (long long)CALLS * generic_rounds(collective));
    }
    return test_end();
}
