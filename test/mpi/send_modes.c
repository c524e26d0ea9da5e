// Each send mode, blocking and not, at an inline, an eager and a rendezvous size.
//
// RUN: ranks=2
#include "check.h"

enum { LARGEST = 100000 };
static const int sizes[] = {0, 8, 3000, LARGEST};

static const struct mode {
    const char* name;
    int (*blocking)(const void*, int, MPI_Datatype, int, int, MPI_Comm);
    int (*immediate)(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);
} modes[] = {
    {"standard", MPI_Send, MPI_Isend},
    {"synchronous", MPI_Ssend, MPI_Issend},
    {"buffered", MPI_Bsend, MPI_Ibsend},
    {"ready", MPI_Rsend, MPI_Irsend},
};

static char outgoing[LARGEST], incoming[LARGEST];
static int seed;

static void transfer(const struct mode* mode, bool blocking, int bytes, int receiver) {
    MPI_Request receive = MPI_REQUEST_NULL, send = MPI_REQUEST_NULL;
    MPI_Status status;
    describe("%s, %s, %d bytes to rank %d", mode->name, blocking ? "blocking" : "immediate", bytes,
             receiver);
    seed++;
    if (rank == receiver) {
        MPI_Irecv(incoming, LARGEST, MPI_BYTE, 0, seed, MPI_COMM_WORLD, &receive);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        fill(outgoing, bytes, seed);
        mark_counters();
        if (blocking) {
            mode->blocking(outgoing, bytes, MPI_BYTE, receiver, seed, MPI_COMM_WORLD);
        } else {
            mode->immediate(outgoing, bytes, MPI_BYTE, receiver, seed, MPI_COMM_WORLD, &send);
        }
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        erase(outgoing, bytes);
        if (receiver != rank) {
            CHECK_COUNTED(ANY_SEND, 1);
            CHECK_COUNTED("am_sent", 0);
        }
    }
    if (rank == receiver) {
        MPI_Wait(&receive, &status);
        CHECK_EQ(status.MPI_SOURCE, 0);
        CHECK_EQ(status.MPI_TAG, seed);
        CHECK_EQ(received_count(&status, MPI_BYTE), bytes);
        CHECK_PATTERN(incoming, bytes, seed);
    }
}

static void synchronous_waits_for_its_receive(int bytes) {
    describe("unmatched MPI_Issend of %d bytes", bytes);
    seed++;
    if (rank == 0) {
        MPI_Request request;
        int done;
        fill(outgoing, bytes, seed);
        MPI_Issend(outgoing, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
        await_turn(1);
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        CHECK(!done);
        give_turn(1);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        /* Neither its arrival nor a probe is a match. */
        MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        give_turn(0);
        await_turn(0);
        MPI_Recv(incoming, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(incoming, bytes, seed);
    }
}

static void sends_that_do_not_wait(int bytes) {
    describe("MPI_Bsend and a freed request, %d bytes", bytes);
    seed += 2;
    if (rank == 0) {
        MPI_Request request;
        fill(outgoing, bytes, seed - 1);
        MPI_Bsend(outgoing, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        fill(outgoing, bytes, seed);
        MPI_Isend(outgoing, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request);
        give_turn(1);
        await_turn(1);
    } else {
        await_turn(0);
        for (int expected = seed - 1; expected <= seed; expected++) {
            MPI_Recv(incoming, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK_PATTERN(incoming, bytes, expected);
        }
        give_turn(0);
    }
}

static void exchanges(int bytes) {
    int peer = 1 - rank;
    MPI_Status status;
    describe("MPI_Sendrecv of %d bytes", bytes);
    seed += 2;
    fill(outgoing, bytes, seed - rank);
    MPI_Sendrecv(outgoing, bytes, MPI_BYTE, peer, 0, incoming, bytes, MPI_BYTE, peer, 0,
                 MPI_COMM_WORLD, &status);
    CHECK_PATTERN(incoming, bytes, seed - peer);
    MPI_Sendrecv_replace(incoming, bytes, MPI_BYTE, peer, 0, peer, 0, MPI_COMM_WORLD, &status);
    CHECK_PATTERN(incoming, bytes, seed - rank);
    MPI_Sendrecv(outgoing, bytes, MPI_BYTE, MPI_PROC_NULL, 0, incoming, bytes, MPI_BYTE,
                 MPI_PROC_NULL, 0, MPI_COMM_WORLD, &status);
    CHECK_EQ(status.MPI_SOURCE, MPI_PROC_NULL);
    CHECK_EQ(received_count(&status, MPI_BYTE), 0);
}

static void largest_tag(void) {
    int *bound, found;
    MPI_Status status;
    describe("the largest tag");
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &bound, &found);
    CHECK(found);
    MPI_Sendrecv(NULL, 0, MPI_BYTE, 1 - rank, *bound, NULL, 0, MPI_BYTE, 1 - rank, MPI_ANY_TAG,
                 MPI_COMM_WORLD, &status);
    CHECK_EQ(status.MPI_TAG, *bound);
}

int main(void) {
    test_start(2);
    int space = 4 * (LARGEST + MPI_BSEND_OVERHEAD);
    void* attached = allocate(space);
    MPI_Buffer_attach(attached, space);
    for (int size = 0; size < LENGTH(sizes); size++) {
        for (int mode = 0; mode < LENGTH(modes); mode++) {
            for (int receiver = 0; receiver < 2; receiver++) {
                transfer(&modes[mode], true, sizes[size], receiver);
                transfer(&modes[mode], false, sizes[size], receiver);
            }
        }
        synchronous_waits_for_its_receive(sizes[size]);
        sends_that_do_not_wait(sizes[size]);
        exchanges(sizes[size]);
    }
    largest_tag();
    MPI_Buffer_detach(&attached, &space);
    free(attached);
    return test_end();
}
