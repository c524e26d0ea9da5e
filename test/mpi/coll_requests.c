// Non-blocking and persistent collectives: they end while a rank makes no MPI call, many may be
// pending beside blocking ones, and what they use may be freed meanwhile.
//
// RUN: ranks=2 needs=ch4 ours
// RUN: name=shm ranks=5 layout=cliques on=ib needs=ch4 ours
// RUN: name=node ranks=3 layout=node on=ib needs=ch4 ours
// RUN: name=60000 ranks=4 on=ib PENDING=60000 full timeout=300 needs=ch4 ours
#include <fenv.h>

#include "absence.h"
#include "coll.h"

/* The last rank recalls the first once all the others have finished. */
static void wait_without_first(MPI_Comm others, MPI_Request* request) {
    if (rank == 0) {
        for (int other = 1; other < ranks; other++) {
            give_turn(other);
        }
        stay_away();
    }
    MPI_Wait(request, MPI_STATUS_IGNORE);
    if (rank != 0) {
        MPI_Barrier(others);
    }
    if (rank == ranks - 1) {
        recall_partner();
    }
}

static void prepare(int* in, int* out, int count) {
    for (int i = 0; i < count; i++) {
        in[i] = i + rank;
        out[i] = -1;
    }
    if (rank != 0) {
        await_turn(0);
    }
}

static void while_first_computes(int count) {
    const int block = count / ranks;
    int *in = allocate(count * sizeof(int)), *out = allocate(count * sizeof(int));
    MPI_Comm others;
    MPI_Request request;
    MPI_Comm_split(MPI_COMM_WORLD, rank == 0, rank, &others);

    for (int persistent = 0; persistent < 2; persistent++) {
        describe("allreduce of %d, persistent %d", count, persistent);
        mark_counters();
        prepare(in, out, count);
        if (persistent) {
            MPI_Allreduce_init(in, out, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL,
                               &request);
            MPI_Start(&request);
        } else {
            MPI_Iallreduce(in, out, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
        }
        wait_without_first(others, &request);
        for (int i = 0; i < count; i++) {
            CHECK_EQ(out[i], ranks * i + ranks * (ranks - 1) / 2);
        }
        CHECK_COUNTED(persistent ? "coll_persistent" : "coll_nonblocking", 1);
    }
    MPI_Request_free(&request);

    for (int root = 0; root < 2; root++) {
        describe("bcast of %d from %d", count, root);
        prepare(in, out, count);
        MPI_Ibcast(in, count, MPI_INT, root, MPI_COMM_WORLD, &request);
        wait_without_first(others, &request);
        for (int i = 0; i < count; i++) {
            CHECK_EQ(in[i], i + root);
        }
    }

    describe("alltoall of %d", count);
    prepare(in, out, count);
    MPI_Ialltoall(in, block, MPI_INT, out, block, MPI_INT, MPI_COMM_WORLD, &request);
    wait_without_first(others, &request);
    for (int i = 0; i < block * ranks; i++) {
        CHECK_EQ(out[i], rank * block + i % block + i / block);
    }
    MPI_Comm_free(&others);
    free(in);
    free(out);
}

/* Rank 0's sums are the service thread's, which began before the program chose this mode. */
static void rounding_up(void) {
    enum { COUNT = MIB / sizeof(double) };
    double* sums = allocate(COUNT * sizeof(double));
    MPI_Comm others;
    MPI_Request request;
    describe("rounding up");
    MPI_Comm_split(MPI_COMM_WORLD, rank == 0, rank, &others);
    for (int i = 0; i < COUNT; i++) {
        sums[i] = rank == 0 ? 1 : rank == 1 ? 1e-30 : 0;
    }
    if (rank != 0) {
        await_turn(0);
    }
    fesetround(FE_UPWARD);
    MPI_Iallreduce(MPI_IN_PLACE, sums, COUNT, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
    wait_without_first(others, &request);
    fesetround(FE_TONEAREST);
    for (int i = 0; i < COUNT; i++) {
        CHECK(sums[i] > 1);
    }
    MPI_Comm_free(&others);
    free(sums);
}

/* Rank 1 starts none of them until rank 0 has started all. */
static void many_pending(int count) {
    MPI_Request* requests = allocate(count * sizeof(*requests));
    int* numbers = allocate(count * sizeof(int));
    describe("%d pending", count);
    MPI_Barrier(MPI_COMM_WORLD);
    mark_counters();
    if (rank == 1) {
        await_turn(0);
    }
    for (int i = 0; i < count; i++) {
        numbers[i] = i + rank;
        if (i % 3 == 0) {
            MPI_Iallreduce(MPI_IN_PLACE, &numbers[i], 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD,
                           &requests[i]);
        } else {
            MPI_Ibcast(&numbers[i], 1, MPI_INT, i % ranks, MPI_COMM_WORLD, &requests[i]);
        }
    }
    if (rank == 0) {
        CHECK_COUNTED("coll_queued", count - 64);
        give_turn(1);
    }
    check_sum_of_ranks(MPI_COMM_WORLD, 0);
    for (int i = count - 1; i >= 0; i--) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK_EQ(numbers[i], i + (i % 3 == 0 ? ranks - 1 : i % ranks));
    }
    CHECK_COUNTED("coll_nonblocking", count);
    CHECK_COUNTED_WITHIN("coll_match_traversed", 0, 8 * counted("coll_match_searches") + 4096);
    free(requests);
    free(numbers);
}

static void persistent_in_any_order(MPI_Comm comm) {
    enum { REQUESTS = 100, STARTS = 3 };
    MPI_Request requests[REQUESTS];
    int terms[REQUESTS], sums[REQUESTS];
    for (int i = 0; i < REQUESTS; i++) {
        MPI_Allreduce_init(&terms[i], &sums[i], 1, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL,
                           &requests[i]);
    }
    mark_counters();
    for (int start = 0; start < STARTS; start++) {
        for (int turn = 0; turn < REQUESTS; turn++) {
            const int i = (rank + start) % 2 == 0 ? turn : REQUESTS - 1 - turn;
            terms[i] = i * start + rank;
            MPI_Start(&requests[i]);
        }
        for (int i = 0; i < REQUESTS; i++) {
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
            CHECK_EQ(sums[i], i * start * ranks + ranks * (ranks - 1) / 2);
        }
    }
    CHECK_COUNTED("coll_persistent", REQUESTS * STARTS);
    for (int i = 0; i < REQUESTS; i++) {
        MPI_Request_free(&requests[i]);
    }
}

/* MPICH keeps such orders of ranks as a stride, as blocks, or as a table. */
static void ranks_in_other_orders(void) {
    const int keys[] = {-rank, rank ^ 1, (int)(hash(rank) % 1000)};
    for (int i = 0; i < 2 * LENGTH(keys); i++) {
        MPI_Comm comm;
        MPI_Request request;
        int size, *blocking = allocate(ranks * sizeof(int)), *found = allocate(ranks * sizeof(int));
        describe("order %d", i);
        MPI_Comm_split(MPI_COMM_WORLD, i % 2 == 0 ? 0 : rank % 3 == 2, i == 1 ? rank : keys[i / 2],
                       &comm);
        MPI_Comm_size(comm, &size);
        MPI_Iallgather(&rank, 1, MPI_INT, found, 1, MPI_INT, comm, &request);
        MPI_Allgather(&rank, 1, MPI_INT, blocking, 1, MPI_INT, comm);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(memcmp(found, blocking, size * sizeof(int)), 0);
        MPI_Comm_free(&comm);
        free(blocking);
        free(found);
    }
}

// NOLINTNEXTLINE(readability-non-const-parameter): MPI's signature
static void add_even_ones(void* left, void* right, int* count, MPI_Datatype* type) {
    (void)type;
    for (long i = 0; i < *count; i++) {
        ((int*)right)[2 * i] += ((int*)left)[2 * i];
    }
}

static void freed_while_pending(void) {
    int sums[2][4] = {{rank, -1, 1, -1}, {rank, -1, 1, -1}};
    MPI_Comm comm;
    MPI_Datatype spaced, other_type;
    MPI_Op op, other_op;
    MPI_Request requests[2];
    describe("freed while pending");
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    MPI_Op_create(add_even_ones, true, &op);
    if (rank == 1) {
        await_turn(0);
    }
    MPI_Iallreduce(MPI_IN_PLACE, sums[0], 2, spaced, op, comm, &requests[0]);
    MPI_Allreduce_init(MPI_IN_PLACE, sums[1], 2, spaced, op, comm, MPI_INFO_NULL, &requests[1]);
    MPI_Type_free(&spaced);
    MPI_Op_free(&op);
    MPI_Comm_free(&comm);

    /* These would take the places of any that were really freed. */
    MPI_Type_contiguous(3, MPI_CHAR, &other_type);
    MPI_Type_commit(&other_type);
    MPI_Op_create((MPI_User_function*)(void (*)(void))abort, true, &other_op);
    MPI_Start(&requests[1]);
    if (rank == 0) {
        give_turn(1);
    }
    for (int i = 0; i < 2; i++) {
        const int expected[] = {ranks * (ranks - 1) / 2, -1, ranks, -1};
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK_EQ(memcmp(sums[i], expected, sizeof expected), 0);
    }
    MPI_Request_free(&requests[1]);
    MPI_Type_free(&other_type);
    MPI_Op_free(&other_op);
}

/* Each type takes the place of the last one. */
static void types_come_and_go(void) {
    for (int stride = 4; stride >= 2; stride--) {
        int numbers[16];
        MPI_Datatype type;
        MPI_Request request;
        describe("a new type with stride %d", stride);
        for (int i = 0; i < LENGTH(numbers); i++) {
            numbers[i] = rank == 0 ? i : -1;
        }
        MPI_Type_vector(4, 1, stride, MPI_INT, &type);
        MPI_Type_commit(&type);
        MPI_Ibcast(numbers, 1, type, 0, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Type_free(&type);
        for (int i = 0; i < LENGTH(numbers); i++) {
            CHECK_EQ(numbers[i], rank == 0 || (i % stride == 0 && i < 4 * stride) ? i : -1);
        }
    }
}

/* Rank 1 ends its epoch only after a reduction that needs rank 0's own thread. */
static void during_an_epoch(void) {
    const int other = 1 - rank;
    int sums[2][4] = {{1}, {1}};
    MPI_Datatype spaced;
    MPI_Group all, partner;
    MPI_Op op;
    MPI_Request requests[2];
    MPI_Win window;
    describe("during an epoch");
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    MPI_Op_create(add_even_ones, true, &op);
    MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_get_group(window, &all);
    MPI_Group_incl(all, rank < 2 ? 1 : 0, &other, &partner);
    if (rank != 0) {
        await_turn(0);
    }
    /* The second is MPICH's own schedule. */
    MPI_Iallreduce(MPI_IN_PLACE, sums[0], 1, spaced, op, MPI_COMM_WORLD, &requests[0]);
    MPI_Iscan(MPI_IN_PLACE, sums[1], 1, spaced, op, MPI_COMM_WORLD, &requests[1]);
    if (rank == 0) {
        MPI_Win_post(partner, 0, window);
        for (int next = 1; next < ranks; next++) {
            give_turn(next);
        }
        MPI_Win_wait(window);
    }
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    if (rank == 1) {
        MPI_Win_start(partner, 0, window);
        MPI_Win_complete(window);
    }
    CHECK_EQ(sums[0][0], ranks);
    CHECK_EQ(sums[1][0], rank + 1);
    MPI_Win_free(&window);
    MPI_Group_free(&all);
    MPI_Group_free(&partner);
    MPI_Op_free(&op);
    MPI_Type_free(&spaced);
}

/* The last rank has too little room. All hear of it, and the next call is sound. */
static void wrong_size(void) {
    int numbers[2] = {0};
    MPI_Comm comm;
    MPI_Request request;
    describe("a wrong size");
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    const int count = rank == ranks - 1 ? 1 : 2;
    MPI_Iallreduce(MPI_IN_PLACE, numbers, count, MPI_INT, MPI_SUM, comm, &request);
    CHECK_EQ(error_class(MPI_Wait(&request, MPI_STATUS_IGNORE)),
             count == 1 ? MPI_ERR_TRUNCATE : MPI_ERR_OTHER);
    persistent_in_any_order(comm);
    MPI_Comm_free(&comm);
}

int main(void) {
    const char* pending = getenv("PENDING");
    prepare_for_absences(2);
    partner_process = own_process;
    MPI_Bcast(&partner_process, sizeof partner_process, MPI_BYTE, 0, MPI_COMM_WORLD);
    while_first_computes(ranks);
    while_first_computes(4 * MIB / sizeof(int));
    rounding_up();
    many_pending(pending != NULL ? (int)strtol(pending, NULL, 10) : 600);
    ranks_in_other_orders();
    freed_while_pending();
    types_come_and_go();
    during_an_epoch();
    wrong_size();
    return test_end();
}
