// Collectives' messages, blocking or not, go through queues of their own, which multiply when
// searches grow long.
//
// RUN: ranks=2 needs=ch4 MPIR_CVAR_CH4_NUM_VCIS=1
#include "coll.h"

enum { POSTED = 4096, OUTSTANDING = 1000, COUNT = 5000 };

static void beside_users_receives(void) {
    static MPI_Request requests[POSTED];
    static int numbers[POSTED], terms[COUNT];
    MPI_Request request;
    describe("collectives beside %d receives", POSTED);
    mark_counters();
    MPI_Barrier(MPI_COMM_WORLD); /* or the first message could come before the mark */
    for (int i = 0; i < POSTED; i++) {
        MPI_Irecv(&numbers[i], 1, MPI_INT, i % 3 == 0 ? MPI_ANY_SOURCE : 1 - rank,
                  i % 5 == 0 ? MPI_ANY_TAG : i, MPI_COMM_WORLD, &requests[i]);
    }
    force(MPI_COMM_WORLD, "allreduce", "ring");
    MPI_Allreduce(MPI_IN_PLACE, terms, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Iallreduce(MPI_IN_PLACE, terms, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    /* Each message is searched for when it is posted and when it arrives. */
    CHECK_COUNTED_AT_LEAST("recv_expected+recv_unexpected", 3);
    CHECK_COUNTED("coll_match_searches", 2 * counted("recv_expected+recv_unexpected"));
    CHECK_COUNTED_WITHIN("coll_match_traversed", 0, counted("coll_match_searches"));
    MPI_Barrier(MPI_COMM_WORLD);

    describe("the user's messages");
    mark_counters();
    for (int i = 0; i < POSTED; i++) {
        MPI_Send(&i, 1, MPI_INT, 1 - rank, i, MPI_COMM_WORLD);
    }
    for (int i = 0; i < POSTED; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK_EQ(numbers[i], i);
    }
    CHECK_COUNTED("coll_match_searches", 0);
    MPI_Barrier(MPI_COMM_WORLD);
}

/* Rank 1's receives on one communicator wait behind all those on another. */
static void long_searches(void) {
    static MPI_Request requests[2][OUTSTANDING];
    static int numbers[2][OUTSTANDING];
    MPI_Comm comms[2];
    describe("%d broadcasts at once", 2 * OUTSTANDING);
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[0]);
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[1]);
    mark_counters();
    if (rank == 0) {
        await_turn(1);
    }
    for (int turn = 0; turn < 2; turn++) {
        const int which = turn ^ rank;
        for (int i = 0; i < OUTSTANDING; i++) {
            numbers[which][i] = rank == 0 ? 2 * i + which : -1;
            MPI_Ibcast(&numbers[which][i], 1, MPI_INT, 0, comms[which], &requests[which][i]);
        }
    }
    if (rank == 1) {
        int done;
        MPI_Test(&requests[0][0], &done, MPI_STATUS_IGNORE); /* posts the receives */
        give_turn(0);
    }
    for (int which = 0; which < 2; which++) {
        for (int i = 0; i < OUTSTANDING; i++) {
            MPI_Wait(&requests[which][i], MPI_STATUS_IGNORE);
            CHECK_EQ(numbers[which][i], 2 * i + which);
        }
        MPI_Comm_free(&comms[which]);
    }
    if (rank == 1) {
        CHECK_COUNTED_AT_LEAST("coll_match_resizes", 1);
        CHECK_COUNTED_WITHIN("coll_match_traversed", OUTSTANDING, OUTSTANDING * OUTSTANDING / 20);
    }
}

int main(void) {
    test_start(2);
    beside_users_receives();
    long_searches();
    return test_end();
}
