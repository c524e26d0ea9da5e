// Every size around each protocol's boundary arrives whole, by the protocol meant for it, whether
// its receive is posted first or last.
//
// RUN: ranks=2
// RUN: name=low-limit ranks=2 on=ib,adversarial MPIR_CVAR_CH4_IB_RMA_EAGER_LIMIT=1024
// RUN: name=no-cache ranks=2 on=ib MPIR_CVAR_CH4_IB_RMA_REG_CACHE=0
#include "check.h"

enum {
    LARGEST = 4 * MIB + 1,
    GUARD = 64,
    /* Where inline sends end depends on the adapter, but lies between these. */
    ALWAYS_INLINE = 8,
    NEVER_INLINE = 1025,
};

static char* memory;
static int limit;

static void send_one(char* buffer, int bytes, int seed) {
    fill(buffer, bytes, seed);
    await_turn(1);
    mark_counters();
    MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    CHECK_COUNTED(ANY_SEND, 1);
    CHECK_COUNTED("send_rendezvous", bytes > limit);
    CHECK_COUNTED("am_sent", 0);
    if (bytes <= ALWAYS_INLINE || bytes >= NEVER_INLINE) {
        CHECK_COUNTED("send_inline", bytes <= ALWAYS_INLINE);
    }
    CHECK_PATTERN(buffer, bytes, seed);
    /* The buffer is ours again: a transfer that still read it would now deliver this. */
    erase(buffer, bytes);
}

static void receive_one(char* buffer, int bytes, int seed, bool posted_first) {
    MPI_Request request;
    MPI_Status status;
    erase(buffer - GUARD, bytes + 2 * GUARD);
    mark_counters();
    if (!posted_first) {
        give_turn(0);
        MPI_Probe(0, 0, MPI_COMM_WORLD, &status);
    }
    MPI_Irecv(buffer, bytes + GUARD, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
    if (posted_first) {
        give_turn(0);
    }
    MPI_Wait(&request, &status);
    CHECK_EQ(received_count(&status, MPI_BYTE), bytes);
    CHECK_PATTERN(buffer, bytes, seed);
    CHECK_UNTOUCHED(buffer - GUARD, GUARD);
    CHECK_UNTOUCHED(buffer + bytes, GUARD);
    CHECK_COUNTED("recv_expected", posted_first);
    CHECK_COUNTED("recv_unexpected", !posted_first);
    CHECK_COUNTED("rendezvous_read", bytes > limit);
    CHECK_COUNTED("rendezvous_pipeline", 0);
}

static void try_sizes(int first, int last) {
    static int seed;
    for (int bytes = first; bytes <= last; bytes++) {
        for (int posted_first = 0; posted_first < 2; posted_first++) {
            int misalignment = (int)(hash(++seed * 2 + rank) % 16);
            describe("%d bytes at offset %d, posted %s", bytes, misalignment,
                     posted_first ? "first" : "last");
            if (rank == 0) {
                send_one(memory + GUARD + misalignment, bytes, seed);
            } else {
                receive_one(memory + GUARD + misalignment, bytes, seed, posted_first);
            }
        }
    }
}

int main(void) {
    test_start(2);
    memory = allocate(LARGEST + 3 * GUARD);
    limit = eager_limit();
    try_sizes(0, NEVER_INLINE + 64);
    try_sizes(limit - 80, limit + 80);
    for (int power = 2 * KIB; power < LARGEST; power *= 2) {
        try_sizes(power - 1, power + 1);
    }
    /* Keeps any message of MPI_Finalize out of the last count. */
    if (rank == 0) {
        await_turn(1);
    } else {
        give_turn(0);
    }
    free(memory);
    return test_end();
}
