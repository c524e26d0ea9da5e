// All other ranks start every send before rank 0 receives any. Rank 0 may grow by the limit on
// unexpected data plus the envelopes, and order must hold.
// Arguments: MESSAGES BYTES LIMIT_IN_MIB [last-first]
//
// RUN: name=one ranks=2 on=ib ours args='10000 8000 48' expect='^grew' needs=ch4
// RUN: name=many ranks=5 on=ib ours args='3000 8000 48' expect='^grew' needs=ch4
// RUN: name=low-limit ranks=3 on=ib,adversarial ours args='1000 8000 1' expect='^grew'
//      MPIR_CVAR_CH4_IB_RMA_UNEXPECTED_LIMIT=1M needs=ch4
// RUN: name=last-first ranks=2 on=ib ours args='40000 8 1 last-first' expect='^grew'
//      MPIR_CVAR_CH4_IB_RMA_UNEXPECTED_LIMIT=1M needs=ch4
// RUN: name=no-receive-buffers ranks=2 on=rxe ours full args='1000 8000 1 last-first'
//      expect='^grew'
//      MPIR_CVAR_CH4_IB_RMA_UNEXPECTED_LIMIT=1M MPIR_CVAR_CH4_IB_RMA_RECEIVE_BUFFERS=32 needs=ch4
#include "resident.h"

/* As docs/memory.md has them. The last is for buffers that are touched for the first time. */
enum { ENVELOPE = 128, INDEXED_ENVELOPE = 256, FIXED = 4 * MIB };

static int messages, bytes;
static uint64_t* words; /* message i starts at word i */
static MPI_Request* requests;

static void flood(void) {
    for (int i = 0; i < messages; i++) {
        MPI_Isend(&words[i], bytes, MPI_BYTE, 0, TURN_TAG + 1 + i, MPI_COMM_WORLD, &requests[i]);
    }
    give_turn(0);
    MPI_Waitall(messages, requests, MPI_STATUSES_IGNORE);
    CHECK_COUNTED_AT_LEAST("send_inline+send_eager", 1);
}

/* Together the senders exceed the limit. One that runs ahead of the others may stay within it. */
static void check_that_some_were_refused(void) {
    long long refused = counted("send_no_credit");
    MPI_Allreduce(MPI_IN_PLACE, &refused, 1, MPI_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
    CHECK(refused > 0);
}

static void receive(int sender, int i, int tag, void* buffer) {
    MPI_Status status;
    MPI_Recv(buffer, bytes, MPI_BYTE, sender, tag, MPI_COMM_WORLD, &status);
    CHECK_EQ(status.MPI_TAG, TURN_TAG + 1 + i);
    CHECK(memcmp(buffer, &words[i], bytes) == 0);
}

static void endure(long long limit, bool last_first) {
    void* buffer = allocate(bytes);
    long long total = (long long)messages * (ranks - 1), before = peak_resident_bytes();
    for (int sender = 1; sender < ranks; sender++) {
        MPI_Irecv(NULL, 0, MPI_BYTE, sender, TURN_TAG, MPI_COMM_WORLD, &requests[sender - 1]);
        give_turn(sender);
    }
    MPI_Waitall(ranks - 1, requests, MPI_STATUSES_IGNORE);
    CHECK_COUNTED_AT_LEAST("recv_unexpected", total);
    for (int sender = 1; sender < ranks; sender++) {
        for (int i = 0; i < messages; i++) {
            int back = messages - 1 - i;
            receive(sender, last_first ? back : i, last_first ? TURN_TAG + 1 + back : MPI_ANY_TAG,
                    buffer);
        }
    }
    long long growth = peak_resident_bytes() - before;
    printf("grew by %lld KiB under %lld messages of %d bytes\n", growth / KIB, total, bytes);
    CHECK(growth <= limit + total * (last_first ? INDEXED_ENVELOPE : ENVELOPE) + FIXED);
    free(buffer);
}

int main(int argc, char** argv) {
    test_start(2);
    CHECK(argc >= 4);
    messages = (int)strtol(argv[1], NULL, 10);
    bytes = (int)strtol(argv[2], NULL, 10);
    words = allocate(messages * sizeof *words + bytes);
    fill(words, messages * sizeof *words + bytes, 1);
    requests = allocate(messages * sizeof *requests);
    if (rank == 0) {
        endure(strtol(argv[3], NULL, 10) * MIB, argc > 4);
    } else {
        await_turn(0);
        flood();
    }
    check_that_some_were_refused();
    return test_end();
}
