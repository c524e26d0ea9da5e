// Collectives, blocking and not, small and large, beside a wildcard receive that they must not
// disturb.
//
// RUN: ranks=3
// RUN: name=shm ranks=5 layout=cliques on=ib,adversarial
#include "check.h"

enum { MOST = 20000 };
static const int counts[] = {1, 500, MOST};
static int *in, *out;
static bool blocking;

/* Calls a collective in the form in hand. */
#define CALL(blocking_form, immediate_form, ...)    \
    do {                                            \
        MPI_Request request_;                       \
        if (blocking) {                             \
            blocking_form(__VA_ARGS__);             \
        } else {                                    \
            immediate_form(__VA_ARGS__, &request_); \
            MPI_Wait(&request_, MPI_STATUS_IGNORE); \
        }                                           \
    } while (0)

static int value(int owner, int index) {
    return (int)(pattern_word(owner, index) % 1000000);
}

static int sum_below(int end, int index) {
    int sum = 0;
    for (int owner = 0; owner < end; owner++) {
        sum += value(owner, index);
    }
    return sum;
}

static void prepare(const char* name, int count, int root) {
    describe("%s of %d, root %d, blocking %d", name, count, root, blocking);
    for (int i = 0; i < count * ranks; i++) {
        in[i] = value(rank, i);
    }
    erase(out, sizeof(int) * count * ranks);
}

static void check_block(const int* block, int count, int owner, int first) {
    for (int i = 0; i < count; i++) {
        CHECK_EQ(block[i], value(owner, first + i));
    }
}

static void check_sums(int count, int end, int first) {
    for (int i = 0; i < count; i++) {
        CHECK_EQ(out[i], sum_below(end, first + i));
    }
}

static void rooted(int count, int root) {
    prepare("bcast", count, root);
    CALL(MPI_Bcast, MPI_Ibcast, in, count, MPI_INT, root, MPI_COMM_WORLD);
    check_block(in, count, root, 0);

    prepare("scatter", count, root);
    CALL(MPI_Scatter, MPI_Iscatter, in, count, MPI_INT, out, count, MPI_INT, root, MPI_COMM_WORLD);
    check_block(out, count, root, rank * count);

    prepare("gather", count, root);
    CALL(MPI_Gather, MPI_Igather, in, count, MPI_INT, out, count, MPI_INT, root, MPI_COMM_WORLD);
    for (int owner = 0; owner < ranks && rank == root; owner++) {
        check_block(out + owner * count, count, owner, 0);
    }

    prepare("reduce", count, root);
    CALL(MPI_Reduce, MPI_Ireduce, in, out, count, MPI_INT, MPI_SUM, root, MPI_COMM_WORLD);
    if (rank == root) {
        check_sums(count, ranks, 0);
    }
}

static void unrooted(int count) {
    prepare("allgather", count, -1);
    CALL(MPI_Allgather, MPI_Iallgather, in, count, MPI_INT, out, count, MPI_INT, MPI_COMM_WORLD);
    for (int owner = 0; owner < ranks; owner++) {
        check_block(out + owner * count, count, owner, 0);
    }

    prepare("alltoall", count, -1);
    CALL(MPI_Alltoall, MPI_Ialltoall, in, count, MPI_INT, out, count, MPI_INT, MPI_COMM_WORLD);
    for (int owner = 0; owner < ranks; owner++) {
        check_block(out + owner * count, count, owner, rank * count);
    }

    prepare("allreduce", count, -1);
    CALL(MPI_Allreduce, MPI_Iallreduce, in, out, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    check_sums(count, ranks, 0);

    prepare("reduce_scatter_block", count, -1);
    CALL(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, in, out, count, MPI_INT, MPI_SUM,
         MPI_COMM_WORLD);
    check_sums(count, ranks, rank * count);

    prepare("scan", count, -1);
    CALL(MPI_Scan, MPI_Iscan, in, out, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    check_sums(count, rank + 1, 0);
}

static void barrier_waits_for_the_last_rank(void) {
    MPI_Request request;
    describe("barrier");
    if (rank == 0) {
        for (int other = 1; other < ranks; other++) {
            await_turn(other);
        }
    }
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    if (rank != 0) {
        for (int poll = 0, done; poll < 20; poll++) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            CHECK(!done);
        }
        give_turn(0);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(void) {
    MPI_Request wildcard;
    int token = -1;
    test_start(2);
    in = allocate(sizeof(int) * MOST * ranks);
    out = allocate(sizeof(int) * MOST * ranks);
    barrier_waits_for_the_last_rank();

    MPI_Irecv(&token, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &wildcard);
    for (int size = 0; size < LENGTH(counts); size++) {
        for (int form = 0; form < 2; form++) {
            blocking = form;
            rooted(counts[size], 0);
            rooted(counts[size], ranks - 1);
            unrooted(counts[size]);
        }
    }
    describe("the wildcard receive");
    MPI_Send(&rank, 1, MPI_INT, (rank + 1) % ranks, 0, MPI_COMM_WORLD);
    MPI_Wait(&wildcard, MPI_STATUS_IGNORE);
    CHECK_EQ(token, (rank + ranks - 1) % ranks);
    free(in);
    free(out);
    return test_end();
}
