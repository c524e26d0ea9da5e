// Small collectives use unpolled rings, with no request and no matching, on any number of
// communicators and with any data. With too few rings for all peers, they still give exact results.
// Each VCI has rings of its own, so the counts are for one.
//
// RUN: ranks=4 on=ib MANY_COMMUNICATORS=1 needs=ch4 MPIR_CVAR_CH4_NUM_VCIS=1
// RUN: name=brief ranks=3 on=adversarial,rxe needs=ch4 MPIR_CVAR_CH4_NUM_VCIS=1
// RUN: name=few ranks=5 on=adversarial MPIR_CVAR_CH4_IB_RMA_COLL_SLOT_PEERS=1 needs=ch4 MPIR_CVAR_CH4_NUM_VCIS=1
// RUN: name=none ranks=3 on=ib MPIR_CVAR_CH4_IB_RMA_COLL_SLOT_PEERS=0 needs=ch4
#include <unistd.h>

#include "coll.h"

enum { MOST_RANKS = 8, COMMUNICATORS = 2000, SLOT = 2040 };

static int most_grants = 24;

static void each_collective(int round) {
    int mine[MOST_RANKS], all[MOST_RANKS];
    int number = rank == round % ranks ? round : -1;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Bcast(&number, 1, MPI_INT, round % ranks, MPI_COMM_WORLD);
    CHECK_EQ(number, round);
    MPI_Reduce(&round, &number, 1, MPI_INT, MPI_SUM, round % ranks, MPI_COMM_WORLD);
    CHECK_EQ(number, rank == round % ranks ? round * ranks : round);
    check_sum_of_ranks(MPI_COMM_WORLD, round);
    for (int peer = 0; peer < ranks; peer++) {
        mine[peer] = round + 100 * rank + peer;
    }
    MPI_Allgather(mine, 1, MPI_INT, all, 1, MPI_INT, MPI_COMM_WORLD);
    for (int peer = 0; peer < ranks; peer++) {
        CHECK_EQ(all[peer], round + 100 * peer);
    }
    MPI_Alltoall(mine, 1, MPI_INT, all, 1, MPI_INT, MPI_COMM_WORLD);
    for (int peer = 0; peer < ranks; peer++) {
        CHECK_EQ(all[peer], round + 100 * peer + rank);
    }
}

static bool all_have_slots(void) {
    return most_grants >= ranks - 1;
}

static void slots_are_the_default(void) {
    enum { ROUNDS = 20 };
    describe("rings are granted lazily");
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_COUNTED("coll_slot_grants", 0);
    /* A grant waits for a poll, and under DC for a handshake, while rounds go on without it. */
    const double deadline = MPI_Wtime() + 30;
    for (int round = 0, settled = 0; !settled; round++) {
        each_collective(round);
        const int wanted = all_have_slots() ? ranks - 1 : most_grants;
        int granted = on_peer() || counted("coll_slot_grants") == wanted;
        MPI_Allreduce(&granted, &settled, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
        CHECK(settled || MPI_Wtime() < deadline);
    }
    /* Messages follow the grants on the same connections. */
    for (int offset = 1; offset < ranks; offset++) {
        give_turn((rank + offset) % ranks);
        await_turn((rank + ranks - offset) % ranks);
    }

    describe("all six use them");
    mark_counters();
    for (int round = 0; round < ROUNDS; round++) {
        each_collective(round);
    }
    CHECK_COUNTED(
        "coll_barrier_slots+coll_bcast_slots+coll_reduce_slots+coll_allreduce_slots+"
        "coll_allgather_slots+coll_alltoall_slots+coll_alltoall_slots_bruck",
        6 * ROUNDS);
    CHECK_COUNTED(ANY_SEND "+coll_match_searches+coll_slot_grants", 0);
    if (all_have_slots()) {
        CHECK_COUNTED_AT_LEAST("coll_slot_writes", 4 * ROUNDS);
        CHECK_COUNTED("coll_slot_bypassed", 0);
    } else {
        CHECK_COUNTED_AT_LEAST("coll_slot_bypassed", ROUNDS);
    }
    MPI_Barrier(MPI_COMM_WORLD); /* making a communicator takes messages */
}

static void many_communicators(void) {
    static MPI_Comm comms[COMMUNICATORS];
    const int count = getenv("MANY_COMMUNICATORS") != NULL ? COMMUNICATORS : 30;
    describe("%d communicators", count);
    for (int i = 0; i < count; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    }
    mark_counters();
    for (int i = 0; i < count; i++) {
        check_sum_of_ranks(comms[i], i);
    }
    CHECK_COUNTED("coll_allreduce_slots", count);
    CHECK_COUNTED("coll_slot_grants", 0);
    if (all_have_slots()) {
        /* After each quarter of a ring, one message settles it by way of the receive queue. */
        CHECK_COUNTED_WITHIN("coll_slot_bypassed", 0, 2 * (1 + count * 16 / (8 * KIB)));
    }
    for (int i = 0; i < count; i++) {
        MPI_Comm_free(&comms[i]);
    }
}

/* The root is as far ahead as it can get, so rings fill and are reused many times. Some messages
 * hold the word that marks empty space, and must keep their place among the others. */
static void root_runs_ahead(void) {
    static const uint64_t empty_words[] = {0xfff7a9ff5c3ed1b7, 0xf5f7a9ff5c3ed1b7};
    enum { ROUNDS = 700 };
    char buffer[SLOT], expected[SLOT];
    force(MPI_COMM_WORLD, "bcast", "slots");
    mark_counters();
    if (rank != 0) {
        usleep(50000);
    }
    for (int round = 0; round < ROUNDS; round++) {
        const size_t bytes = 16 + hash(round) % (SLOT - 15);
        describe("broadcast %d, of %zu bytes", round, bytes);
        fill(expected, bytes, round);
        if (round % 7 == 0) {
            memcpy(expected + hash(round + 1) % (bytes / 8 - 1) * 8, empty_words, 16);
        }
        rank == 0 ? memcpy(buffer, expected, bytes) : erase(buffer, bytes);
        MPI_Bcast(buffer, (int)bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
        CHECK(memcmp(buffer, expected, bytes) == 0);
    }
    if (all_have_slots()) {
        CHECK_COUNTED_AT_LEAST(rank == 0 ? "coll_slot_writes" : "coll_slot_acks",
                               rank == 0 ? ROUNDS : 10);
    }
}

/* Rank 1 enters the barrier only once rank 0, already in it, has matched its message. */
static void messages_keep_moving(void) {
    char* buffer = allocate(MIB);
    MPI_Request request;
    describe("a synchronous send to a rank in a barrier");
    if (rank == 0) {
        MPI_Irecv(buffer, MIB, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_PATTERN(buffer, MIB, 1);
    } else {
        if (rank == 1) {
            fill(buffer, MIB, 1);
            MPI_Ssend(buffer, MIB, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
    free(buffer);
}

static void sizes_disagree(void) {
    int numbers[4];
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int count = 1; count <= 3; count += 2) {
        describe("a broadcast of 2 into %d", count);
        erase(numbers, sizeof numbers);
        const int code = MPI_Bcast(numbers, rank == 0 ? 2 : count, MPI_INT, 0, MPI_COMM_WORLD);
        CHECK_EQ(code != MPI_SUCCESS, rank != 0);
        CHECK_UNTOUCHED(&numbers[count], sizeof(int));
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    each_collective(0);
}

int main(void) {
    const char* setting = getenv(CVAR("COLL_SLOT_PEERS"));
    most_grants = setting ? (int)strtol(setting, NULL, 10) : most_grants;
    /* Polled rings come and go by the clock, and would blur the counts. */
    setenv(CVAR("RINGS"), "0", 1);
    test_start(2);
    CHECK(ranks <= MOST_RANKS);
    slots_are_the_default();
    many_communicators();
    root_runs_ahead();
    messages_keep_moving();
    sizes_disagree();
    return test_end();
}
