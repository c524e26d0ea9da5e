/* Under CH3, counters show that small messages and RMA travel as packets, and large messages with
 * no copy. Also what is peculiar to CH3: cancelled sends, and closing an unused connection. */
// RUN: ranks=3 needs=ch3
// RUN: name=low-limit ranks=3 on=ib needs=ch3 MPIR_CVAR_CH4_IB_RMA_EAGER_LIMIT=1000
// RUN: name=short-frames ranks=3 on=adversarial needs=ch3 softhca='--max-msg-size 4096'
// RUN: name=ft ranks=3 on=ib needs=ch3 MPIR_CVAR_ENABLE_FT=1
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

enum { LARGE = MIB, BLOCK = 4 * KIB };

static char* buffer;
static MPI_Comm pair;

/* Rank 0 sends and rank 1 receives, and each counts nothing else. */
static void transfer(int count, MPI_Datatype type) {
    if (rank == 0) {
        await_turn(1);
        mark_counters();
        MPI_Send(buffer, count, type, 1, 0, WORLD);
    } else {
        mark_counters();
        give_turn(0);
        MPI_Recv(buffer, count, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

static void test_message(int bytes, bool is_registered) {
    const bool is_large = bytes > eager_limit();
    describe("%d bytes", bytes);
    rank == 0 ? fill(buffer, bytes, bytes) : (void)erase(buffer, bytes);
    transfer(bytes, MPI_BYTE);
    CHECK_PATTERN(buffer, bytes, bytes);
    CHECK_EQ(counted("am_sent"), 1); /* the message's packet, or the turn */
    CHECK_EQ(counted("send_rendezvous"), is_large && rank == 0);
    CHECK_EQ(counted("rendezvous_read"), is_large && rank == 1);
    CHECK_EQ(counted("rendezvous_pipeline"), 0);
    CHECK_EQ(counted("reg_cache_hits+reg_cache_misses"), is_large);
    CHECK(!is_registered || counted("reg_cache_hits") == 1);
}

static void test_vector(void) {
    describe("a vector of large blocks");
    MPI_Datatype vector;
    MPI_Type_vector(LARGE / BLOCK / 2, BLOCK, 2 * BLOCK, MPI_BYTE, &vector);
    MPI_Type_commit(&vector);
    erase(buffer, LARGE);
    for (int offset = 0; rank == 0 && offset < LARGE; offset += BLOCK) {
        fill(buffer + offset, BLOCK, offset);
    }
    transfer(1, vector);
    for (int offset = 0; rank == 1 && offset < LARGE; offset += 2 * BLOCK) {
        CHECK_PATTERN(buffer + offset, BLOCK, offset);
        CHECK_UNTOUCHED(buffer + offset + BLOCK, BLOCK);
    }
    CHECK_EQ(counted("rendezvous_gather"), rank == 1);
    MPI_Type_free(&vector);
}

/* The next send gets the cancelled one's handle, and so its tag in the core. */
static void test_cancelled_send(int bytes) {
    describe("a cancelled send of %d bytes", bytes);
    if (rank == 0) {
        char* stale = allocate(bytes);
        MPI_Request request;
        MPI_Status status;
        int cancelled;
        MPI_Isend(stale, bytes, MPI_BYTE, 1, 0, WORLD, &request);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(cancelled);
        fill(buffer, LARGE, bytes);
        MPI_Send(buffer, LARGE, MPI_BYTE, 1, 1, WORLD);
        free(stale);
    } else {
        MPI_Recv(erase(buffer, LARGE), LARGE, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(buffer, LARGE, bytes);
    }
}

/* CH3 cuts this into several units, all but the first of which start within the datatype. */
static void test_long_accumulate(void) {
    enum { COUNT = LARGE / 2 / sizeof(int) };
    describe("a long accumulate from a vector");
    int* numbers = (int*)buffer;
    for (int i = 0; i < 2 * COUNT; i++) {
        numbers[i] = rank == 0 ? i : 1;
    }
    MPI_Datatype vector;
    MPI_Type_vector(COUNT, 1, 2, MPI_INT, &vector);
    MPI_Type_commit(&vector);
    MPI_Win win;
    MPI_Win_create(numbers, LARGE, sizeof(int), MPI_INFO_NULL, pair, &win);
    MPI_Win_fence(0, win);
    mark_counters();
    if (rank == 0) {
        MPI_Accumulate(numbers, 1, vector, 1, 0, COUNT, MPI_INT, MPI_SUM, win);
    }
    MPI_Win_fence(0, win);
    CHECK(counted("am_sent") > 0);
    CHECK_EQ(counted("send_rendezvous+put_rdma+rma_served"), 0);
    for (int i = 0; rank == 1 && i < COUNT; i++) {
        CHECK_EQ(numbers[i], 2 * i + 1);
    }
    MPI_Win_free(&win);
    MPI_Type_free(&vector);
}

/* Rank 2 has never heard from rank 1, and is well into MPI_Finalize when it does. */
static void test_unused_connection(void) {
    describe("a send to a rank that has finalized");
    MPI_Request request;
    MPI_Status status;
    int cancelled;
    MPI_Isend(buffer, LARGE, MPI_BYTE, 2, 0, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
}

int main(void) {
    test_start(3);
    if (rank < 2) {
        MPI_Group world, two;
        MPI_Comm_group(WORLD, &world);
        MPI_Group_incl(world, 2, (int[]){0, 1}, &two);
        MPI_Comm_create_group(WORLD, two, 0, &pair);
        buffer = allocate(LARGE);
        const int sizes[] = {0, 8, 17, eager_limit(), eager_limit() + 1, LARGE};
        for (int i = 0; i < LENGTH(sizes); i++) {
            test_message(sizes[i], false);
        }
        test_message(LARGE, true);
        test_vector();
        test_cancelled_send(100);
        test_cancelled_send(LARGE);
        test_long_accumulate();
        if (rank == 1) {
            usleep(200000);
            test_unused_connection();
        }
        MPI_Comm_free(&pair);
        MPI_Group_free(&two);
        MPI_Group_free(&world);
    }
    return test_end();
}
