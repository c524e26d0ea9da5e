// The work requests and rounds that an 8-byte collective costs, by default and in MPICH's generic
// algorithm. The work requests are those of all ranks; the rounds are the busiest rank's.
//
// The generic algorithm runs without polled rings, so it acknowledges nothing. Its messages are
// compared with ours, and our acknowledgements are bounded apart: none where every message has a
// reply, and else one for each 16 KiB in one direction, as any ring would send.
//
// RUN: ranks=3 on=ib needs=ch4
// RUN: name=8 ranks=8 on=ib needs=ch4
// RUN: name=17 ranks=17 on=ib full needs=ch4
// RUN: name=64 ranks=64 on=ib full timeout=600 needs=ch4
#include "coll.h"

enum { MOST_RANKS = 64, WARM_UP = 24, CALLS = 40, BYTES_PER_ACK = 16 * KIB };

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

/* Whether each rank hears from every rank that it sends to. */
static bool is_symmetric(int collective) {
    return collective != BCAST && collective != REDUCE &&
           ((ranks & (ranks - 1)) == 0 || collective == ALLREDUCE ||
            (collective == ALLTOALL && ranks <= 8));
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

/* Enough to fill the rings several times over. */
static void replies_carry_acknowledgements(void) {
    enum { BLOCK = 32 };
    static char in[MOST_RANKS * BLOCK], out[MOST_RANKS * BLOCK];
    force(MPI_COMM_WORLD, "alltoall", "slots_bruck");
    mark_counters();
    for (int sent = 0; sent < 2 * BYTES_PER_ACK; sent += BLOCK * ranks / 2) {
        MPI_Alltoall(in, BLOCK, MPI_BYTE, out, BLOCK, MPI_BYTE, MPI_COMM_WORLD);
    }
    for (int sent = 0; sent < 2 * BYTES_PER_ACK; sent += BLOCK * ranks / 2) {
        MPI_Allgather(in, BLOCK, MPI_BYTE, out, BLOCK, MPI_BYTE, MPI_COMM_WORLD);
    }
    CHECK_COUNTED("coll_alltoall_slots_bruck+coll_allgather_slots",
                  8 * BYTES_PER_ACK / BLOCK / ranks);
    CHECK_COUNTED("coll_slot_acks", 0);
}

int main(void) {
    /* Polled rings come and go by the clock, and the packets for that would blur the counts. */
    setenv(CVAR("RINGS"), "0", 1);
    setenv(CVAR("DC"), "0", 1); /* and so would those with which a pair moves on to RC */
    test_start(3);
    CHECK(ranks <= MOST_RANKS);
    for (int collective = 0; collective < LENGTH(names) && !on_peer(); collective++) {
        describe("%s", names[collective]);
        const struct cost ours = measure(collective, "auto");
        const struct cost generic = measure(collective, "mpich");
        if (rank == 0) {
            printf("%-10s %2d ranks: %6.2f messages (generic %6.2f), %.2f acks, %lld rounds (%d)\n",
                   names[collective], ranks, (double)(ours.requests - ours.acks) / CALLS,
                   (double)generic.requests / CALLS, (double)ours.acks / CALLS, ours.rounds / CALLS,
                   generic_rounds(collective));
        }
        CHECK(ours.requests - ours.acks <= generic.requests);
        /* No pair of ranks passes 16 KiB twice in these calls. */
        CHECK(ours.acks <= (is_symmetric(collective) ? 0 : ours.requests / CALLS));
        CHECK(ours.rounds >= CALLS);
        CHECK(ours.rounds <= (long long)CALLS * generic_rounds(collective));
    }
    if (is_symmetric(ALLGATHER)) {
        describe("long runs");
        replies_carry_acknowledgements();
    }
    return test_end();
}
