// Every pair of layouts, on the sending and the receiving side, by every protocol.
//
// RUN: ranks=2
#include "check.h"
#include "shapes.h"

enum { MOST_INTS = 100004 };
static const int int_counts[] = {4, 600, 5000, MOST_INTS};
static int* buffer;

/* Both sides free their datatype while the operation is pending, as MPI allows. */
static void send_shape(struct shape* shape, int seed, bool rendezvous) {
    MPI_Request request;
    fill_shape(buffer, shape, seed);
    await_turn(1);
    mark_counters();
    MPI_Isend(buffer, shape->count, shape->type, 1, 0, MPI_COMM_WORLD, &request);
    MPI_Type_free(&shape->type);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_COUNTED(ANY_SEND, 1);
    CHECK_COUNTED("send_rendezvous", rendezvous);
    check_shape(buffer, shape, seed);
}

static void receive_shape(struct shape* shape, int seed, bool posted_first) {
    MPI_Request request;
    MPI_Status status;
    mark_counters();
    if (!posted_first) {
        give_turn(0);
        MPI_Probe(0, 0, MPI_COMM_WORLD, &status);
    }
    MPI_Irecv(buffer, shape->count, shape->type, 0, 0, MPI_COMM_WORLD, &request);
    MPI_Type_free(&shape->type);
    if (posted_first) {
        give_turn(0);
    }
    MPI_Wait(&request, &status);
    CHECK_EQ(received_count(&status, MPI_INT), shape->ints);
    check_shape(buffer, shape, seed);
}

static void transfer(enum shape_kind from, enum shape_kind to, int ints, bool posted_first) {
    static int seed;
    struct shape shape = make_shape(rank == 0 ? from : to, ints);
    bool rendezvous = ints * (int)sizeof(int) > eager_limit();
    describe("%d ints from shape %d to shape %d, posted %s", ints, from, to,
             posted_first ? "first" : "last");
    if (rank == 0) {
        send_shape(&shape, ++seed, rendezvous);
    } else {
        receive_shape(&shape, ++seed, posted_first);
        CHECK_COUNTED("rendezvous_read+rendezvous_pipeline", rendezvous);
        if (from <= DISPLACED && to <= DISPLACED) {
            CHECK_COUNTED("rendezvous_read", rendezvous);
        } else if (from == SINGLES) {
            CHECK_COUNTED("rendezvous_pipeline", rendezvous);
        }
    }
    free_shape(&shape);
}

/* The message ends inside one element of the receiver's type. */
static void short_message(int ints) {
    struct shape shape = make_shape(SINGLES, ints);
    describe("%d ints into room for %d", ints - 1, ints);
    if (rank == 0) {
        for (int i = 0; i < ints - 1; i++) {
            buffer[i] = (int)pattern_word(1, i);
        }
        MPI_Send(buffer, ints - 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Status status;
        MPI_Recv(buffer, shape.count, shape.type, 0, 0, MPI_COMM_WORLD, &status);
        MPI_Get_elements(&status, shape.type, &shape.ints);
        CHECK_EQ(shape.ints, ints - 1);
        check_shape(buffer, &shape, 1);
    }
    free_shape(&shape);
}

static void absolute_addresses(int ints) {
    int bytes = ints * (int)sizeof(int);
    MPI_Aint address;
    MPI_Datatype type;
    describe("%d ints at MPI_BOTTOM", ints);
    MPI_Get_address(buffer, &address);
    MPI_Type_create_hindexed(1, &ints, &address, MPI_INT, &type);
    MPI_Type_commit(&type);
    if (rank == 0) {
        fill(buffer, bytes, 2);
        MPI_Send(MPI_BOTTOM, 1, type, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Recv(MPI_BOTTOM, 1, type, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(buffer, bytes, 2);
    }
    erase(buffer, bytes);
    MPI_Type_free(&type);
}

int main(void) {
    test_start(2);
    buffer = allocate(shape_span(MOST_INTS));
    for (int size = 0; size < LENGTH(int_counts); size++) {
        int ints = int_counts[size];
        for (enum shape_kind from = 0; from < SHAPE_KINDS; from++) {
            for (enum shape_kind to = 0; to < SHAPE_KINDS; to++) {
                /* The two rendezvous sizes try each pair in both orders, as the eager two do. */
                transfer(from, to, ints, (size + from + to) % 2);
            }
        }
        short_message(ints);
        absolute_addresses(ints);
    }
    free(buffer);
    return test_end();
}
