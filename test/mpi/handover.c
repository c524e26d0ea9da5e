// What a rank has started finishes at its partner, while the rank itself stays out of MPI.
//
// RUN: on=ib,adversarial,rxe ours needs=ch4
// RUN: name=copying on=ib ours needs=ch4 MPIR_CVAR_CH4_IB_RMA_ZERO_COPY=0
#include "handover.h"

#include <sys/mman.h>

#include "shapes.h"

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows no persistent or freed requests */
enum { SHORT = 4, MEDIUM = 5000, LONG = 40000 }; /* ints */
#define WORLD MPI_COMM_WORLD

static int *buffer, *other_buffer;
static int peer, seed;

/* Both ranks have polled, so nothing of the last case is left to wake a thread. */
static void begin_case(void) {
    seed++;
    erase(buffer, shape_span(LONG));
    MPI_Barrier(WORLD);
    mark_counters();
}

static void leave(void) {
    leave_until_partner_is_done();
    CHECK_COUNTED_AT_LEAST("service_takeovers", 1);
}

static void send_and_recall(const void* data, int count, MPI_Datatype type) {
    await_partners_leaving();
    MPI_Ssend(data, count, type, ABSENT, 0, WORLD);
    recall_partner();
}

static void transfer(int sender, enum shape_kind sent, enum shape_kind received, int ints) {
    struct shape shape = make_shape(rank == sender ? sent : received, ints);
    MPI_Request request;
    MPI_Status status;
    describe("%d ints, %s here, from rank %d", ints, shape.name, sender);
    begin_case();
    if (rank == PRESENT) {
        await_partners_leaving();
    }
    if (rank == sender) {
        fill_shape(buffer, &shape, seed);
        MPI_Issend(buffer, shape.count, shape.type, peer, seed, WORLD, &request);
    } else {
        MPI_Irecv(buffer, shape.count, shape.type, peer, MPI_ANY_TAG, WORLD, &request);
    }
    MPI_Type_free(&shape.type);
    if (rank == ABSENT) {
        leave();
    }
    MPI_Wait(&request, &status);
    if (rank != sender) {
        CHECK_EQ(status.MPI_TAG, seed);
        CHECK_EQ(received_count(&status, MPI_INT), ints);
        check_shape(buffer, &shape, seed);
        CHECK_COUNTED("rendezvous_read+rendezvous_pipeline", ints != SHORT);
        CHECK_COUNTED_AT_LEAST("rendezvous_pipeline", sent == SINGLES || received == SINGLES);
    }
    if (rank == PRESENT) {
        recall_partner();
    }
    free_shape(&shape);
}

static bool cancel(MPI_Request* request) {
    MPI_Status status;
    int is_cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    return is_cancelled;
}

/* The sender has been told that its message is received, so it is too late. */
static void cancel_matched(int bytes) {
    describe("cancelling a matched receive of %d bytes", bytes);
    begin_case();
    if (rank == PRESENT) {
        fill(buffer, bytes, seed);
        send_and_recall(buffer, bytes, MPI_BYTE);
        return;
    }
    MPI_Request matched, unmatched;
    MPI_Irecv(bytes != 0 ? buffer : NULL, bytes, MPI_BYTE, peer, 0, WORLD, &matched);
    MPI_Irecv(other_buffer, bytes, MPI_BYTE, peer, 0, WORLD, &unmatched);
    leave();
    CHECK(!cancel(&matched));
    CHECK(cancel(&unmatched));
    CHECK_PATTERN(buffer, bytes, seed);
}

static void truncate_message(void) {
    enum { ROOM = 100 * KIB };
    describe("a message that is too long");
    begin_case();
    if (rank == PRESENT) {
        fill(buffer, ROOM + 8, seed);
        send_and_recall(buffer, ROOM + 8, MPI_BYTE);
        return;
    }
    MPI_Request request;
    MPI_Irecv(buffer, ROOM, MPI_BYTE, peer, 0, WORLD, &request);
    leave();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_EQ(error_class(MPI_Wait(&request, MPI_STATUS_IGNORE)), MPI_ERR_TRUNCATE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    CHECK_PATTERN(buffer, ROOM, seed);
    CHECK_UNTOUCHED((char*)buffer + ROOM, 8);
}

static void persistent_exchanges(void) {
    struct shape shape = make_shape(rank == ABSENT ? SINGLES : CONTIGUOUS, LONG);
    MPI_Request requests[2];
    MPI_Recv_init(buffer, shape.count, shape.type, peer, 0, WORLD, &requests[0]);
    MPI_Send_init(other_buffer, shape.count, shape.type, peer, 0, WORLD, &requests[1]);
    for (int round = 0; round < 2; round++) {
        describe("persistent requests, round %d", round);
        begin_case();
        fill_shape(other_buffer, &shape, seed + 1000 * rank);
        if (rank == PRESENT) {
            await_partners_leaving();
        }
        MPI_Startall(2, requests);
        if (rank == ABSENT) {
            leave();
        }
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        if (rank == PRESENT) {
            recall_partner();
        }
        check_shape(buffer, &shape, seed + 1000 * peer);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    free_shape(&shape);
}

/* More packets than any window has credit for. The last one is synchronous. */
static void flood(int sender) {
    enum { MESSAGES = 1500, BYTES = 2500 };
    static MPI_Request requests[MESSAGES];
    static char data[MESSAGES][BYTES];
    describe("a flood from rank %d", sender);
    begin_case();
    if (rank == PRESENT) {
        await_partners_leaving();
    }
    for (int i = 0; i < MESSAGES; i++) {
        const int bytes = i % 8 == 0 ? 8 : BYTES;
        if (rank == sender) {
            fill(data[i], bytes, seed + i);
            (i + 1 < MESSAGES ? MPI_Isend : MPI_Issend)(data[i], bytes, MPI_BYTE, peer, 0, WORLD,
                                                        &requests[i]);
        } else {
            MPI_Irecv(erase(data[i], BYTES), BYTES, MPI_BYTE, peer, 0, WORLD, &requests[i]);
        }
    }
    if (rank == ABSENT) {
        leave_until_partner_is_done();
    }
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
    if (rank == PRESENT) {
        recall_partner();
    }
    CHECK_COUNTED_AT_LEAST("backlogged", rank == sender);
    for (int i = 0; i < MESSAGES; i++) {
        CHECK_PATTERN(data[i], i % 8 == 0 ? 8 : BYTES, seed + i);
    }
}

/* The service thread registers the buffer, and must not use what it had for the old pages. */
static void receive_into_new_pages(void) {
    enum { BYTES = 512 * KIB };
    char* pages = NULL;
    for (int round = 0; round < 3; round++) {
        describe("new pages, round %d", round);
        begin_case();
        pages = mmap(pages, BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | (pages != NULL ? MAP_FIXED : 0), -1, 0);
        CHECK(pages != MAP_FAILED);
        if (rank == PRESENT) {
            fill(pages, BYTES, seed);
            send_and_recall(pages, BYTES, MPI_BYTE);
            continue;
        }
        MPI_Request request;
        MPI_Irecv(pages, BYTES, MPI_BYTE, peer, 0, WORLD, &request);
        leave();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_PATTERN(pages, BYTES, seed);
        CHECK_COUNTED("reg_cache_hits", 0);
    }
    CHECK_EQ(munmap(pages, BYTES), 0);
}

/* The rank's next call is MPI_Finalize. */
static void receive_with_freed_request(void) {
    describe("a freed request");
    begin_case();
    if (rank == PRESENT) {
        fill(buffer, LONG * sizeof(int), seed);
        send_and_recall(buffer, LONG, MPI_INT);
        return;
    }
    MPI_Request request;
    MPI_Irecv(buffer, LONG, MPI_INT, peer, 0, WORLD, &request);
    MPI_Request_free(&request);
    leave();
}

int main(void) {
    test_start_with_absences();
    peer = 1 - rank;
    buffer = allocate(shape_span(LONG));
    other_buffer = allocate(shape_span(LONG));
    transfer(PRESENT, CONTIGUOUS, CONTIGUOUS, SHORT);
    for (int ints = MEDIUM; ints <= LONG; ints += LONG - MEDIUM) {
        transfer(PRESENT, CONTIGUOUS, CONTIGUOUS, ints);
        transfer(PRESENT, BLOCKS, BACKWARDS, ints);
        for (int sender = 0; sender < 2; sender++) {
            transfer(sender, SINGLES, CONTIGUOUS, ints);
            transfer(sender, CONTIGUOUS, SINGLES, ints);
        }
    }
    cancel_matched(0);
    cancel_matched(LONG * sizeof(int));
    truncate_message();
    persistent_exchanges();
    flood(PRESENT);
    flood(ABSENT);
    receive_into_new_pages();
    receive_with_freed_request();
    test_end();
    CHECK_PATTERN(buffer, LONG * sizeof(int), seed);
    free(other_buffer);
    free(buffer);
    return 0;
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */
