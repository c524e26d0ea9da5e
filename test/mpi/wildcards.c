// MPI_ANY_SOURCE, which MPICH posts both to shared memory and to the netmod: each message must
// go to exactly one receive, and in order.
//
// RUN: name=shm ranks=4 layout=cliques
// RUN: ranks=3 on=ib,adversarial
#include "check.h"

enum { EACH = 60, LARGEST = 30000, MOST_RANKS = 16 };
enum method { BLOCKING, POSTED, PROBED, MATCHED_PROBE, METHODS };

static MPI_Comm comm;
static int next_from[MOST_RANKS];

static int bytes_of(int sender, int number) {
    static const int sizes[] = {8, 8, 100, 3000, LARGEST};
    return sizes[hash(number * MOST_RANKS + sender) % LENGTH(sizes)];
}

static void send_next(void) {
    static char buffer[LARGEST];
    int number = next_from[rank]++;
    fill(buffer, bytes_of(rank, number), number * MOST_RANKS + rank);
    (number % 5 ? MPI_Send : MPI_Ssend)(buffer, bytes_of(rank, number), MPI_BYTE, 0, number, comm);
}

static void check_next(const char* buffer, const MPI_Status* status) {
    int sender = status->MPI_SOURCE;
    CHECK(sender > 0 && sender < ranks);
    int number = next_from[sender]++;
    CHECK_EQ(status->MPI_TAG, number);
    CHECK_EQ(received_count(status, MPI_BYTE), bytes_of(sender, number));
    CHECK_PATTERN(buffer, bytes_of(sender, number), number * MOST_RANKS + sender);
}

static void receive_from_all(enum method method) {
    int total = (ranks - 1) * EACH;
    char* buffers = allocate((size_t)total * LARGEST);
    MPI_Request requests[MOST_RANKS * EACH];
    for (int i = 0; i < total && method == POSTED; i++) {
        MPI_Irecv(buffers + i * LARGEST, LARGEST, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm,
                  &requests[i]);
    }
    for (int sender = 1; sender < ranks; sender++) {
        give_turn(sender);
    }
    for (int i = 0; i < total; i++) {
        char* buffer = buffers + i * LARGEST;
        MPI_Status status;
        MPI_Message message;
        describe("method %d, receive %d", method, i);
        if (method == BLOCKING) {
            MPI_Recv(buffer, LARGEST, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &status);
        } else if (method == POSTED) {
            MPI_Wait(&requests[i], &status);
        } else if (method == PROBED) {
            MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &status);
            MPI_Recv(buffer, LARGEST, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, comm, &status);
        } else {
            MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &message, &status);
            MPI_Mrecv(buffer, LARGEST, MPI_BYTE, &message, &status);
        }
        check_next(buffer, &status);
    }
    free(buffers);
}

/* Receives with each mix of wildcards all fit each message, so the earliest posted must win. */
static void earliest_receive_wins(int sender) {
    enum { RECEIVES = 16, TAG = 7 };
    int values[RECEIVES];
    MPI_Request requests[RECEIVES];
    describe("mixed wildcards from rank %d", sender);
    if (rank == sender) {
        await_turn(0);
        for (int i = 0; i < RECEIVES; i++) {
            MPI_Send(&i, 1, MPI_INT, 0, TAG, comm);
        }
    } else if (rank == 0) {
        for (int i = 0; i < RECEIVES; i++) {
            uint64_t mix = hash(i + sender * RECEIVES);
            MPI_Irecv(&values[i], 1, MPI_INT, mix & 1 ? MPI_ANY_SOURCE : sender,
                      mix & 2 ? MPI_ANY_TAG : TAG, comm, &requests[i]);
        }
        give_turn(sender);
        MPI_Waitall(RECEIVES, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < RECEIVES; i++) {
            CHECK_EQ(values[i], i);
        }
    }
}

static bool shares_node_with_rank_0(void) {
    MPI_Comm node;
    int lowest;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Allreduce(&rank, &lowest, 1, MPI_INT, MPI_MIN, node);
    MPI_Comm_free(&node);
    return lowest == 0;
}

int main(void) {
    test_start(3);
    CHECK(ranks <= MOST_RANKS);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    bool local = shares_node_with_rank_0();
    for (enum method method = 0; method < METHODS; method++) {
        if (rank == 0) {
            receive_from_all(method);
            continue;
        }
        await_turn(0);
        mark_counters();
        for (int i = 0; i < EACH; i++) {
            send_next();
        }
        CHECK_COUNTED(ANY_SEND, local ? 0 : EACH);
    }
    for (int sender = 1; sender < ranks; sender++) {
        earliest_receive_wins(sender);
    }
    MPI_Comm_free(&comm);
    return test_end();
}
