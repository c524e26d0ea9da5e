// A message too long for its receive is an error at the receiver alone. Nothing beyond the buffer
// is written, and the next message is unharmed.
//
// RUN: ranks=2
#include "check.h"

enum { LARGEST = 200000, TAG = 5 };
enum receive { POSTED_FIRST, POSTED_LAST, MATCHED_PROBE, RECEIVES };

static const struct {
    int sent, room;
} cases[] = {{8, 0},       {8, 4},       {3000, 8},        {3000, 2996},
             {LARGEST, 0}, {LARGEST, 8}, {LARGEST, 20000}, {LARGEST, LARGEST - 4}};

static char buffer[2 * LARGEST];

static int receive(enum receive how, int count, MPI_Datatype type, MPI_Status* status) {
    MPI_Request request;
    MPI_Message message;
    if (how == POSTED_FIRST) {
        MPI_Irecv(buffer, count, type, 0, TAG, MPI_COMM_WORLD, &request);
        give_turn(0);
        return MPI_Wait(&request, status);
    }
    give_turn(0);
    if (how == POSTED_LAST) {
        MPI_Probe(0, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return MPI_Recv(buffer, count, type, 0, TAG, MPI_COMM_WORLD, status);
    }
    MPI_Mprobe(0, TAG, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    return MPI_Mrecv(buffer, count, type, &message, status);
}

/* Each element of `type` is 4 bytes, `stride` from the next. */
static void receive_too_little(enum receive how, int sent, int room, MPI_Datatype type,
                               int stride) {
    MPI_Status status;
    int count = room / 4;
    erase(buffer, sizeof buffer);
    CHECK_EQ(error_class(receive(how, count, type, &status)), MPI_ERR_TRUNCATE);
    if (how != MATCHED_PROBE || !on_ch3()) { /* whose failed MPI_Mrecv sets no status */
        CHECK_EQ(status.MPI_SOURCE, 0);
        CHECK_EQ(status.MPI_TAG, TAG);
    }
    for (int i = 0; i < count; i++) {
        CHECK_UNTOUCHED(buffer + i * stride + 4, stride - 4);
    }
    CHECK_UNTOUCHED(buffer + count * stride, sizeof buffer - count * stride);

    CHECK_EQ(MPI_Recv(buffer, sent, MPI_BYTE, 0, TAG, MPI_COMM_WORLD, &status), MPI_SUCCESS);
    CHECK_PATTERN(buffer, sent, 2);
}

static void send_twice(int bytes, bool synchronous) {
    await_turn(1);
    for (int seed = 1; seed <= 2; seed++) {
        fill(buffer, bytes, seed);
        CHECK_EQ(
            (synchronous ? MPI_Ssend : MPI_Send)(buffer, bytes, MPI_BYTE, 1, TAG, MPI_COMM_WORLD),
            MPI_SUCCESS);
    }
}

static void check_partial_element(enum receive how) {
    MPI_Datatype ints;
    MPI_Status status;
    describe("a message that ends inside an int, receive %d", how);
    MPI_Type_vector(3, 1, 2, MPI_INT, &ints);
    MPI_Type_commit(&ints);
    if (rank == 0) {
        await_turn(1);
        MPI_Send(buffer, 6, MPI_BYTE, 1, TAG, MPI_COMM_WORLD);
    } else {
        CHECK_EQ(error_class(receive(how, 1, ints, &status)), MPI_ERR_TYPE);
    }
    MPI_Type_free(&ints);
}

int main(void) {
    MPI_Datatype types[2];
    test_start(2);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Type_contiguous(4, MPI_BYTE, &types[0]);
    MPI_Type_create_resized(types[0], 0, 8, &types[1]);
    for (int gaps = 0; gaps < 2; gaps++) {
        MPI_Type_commit(&types[gaps]);
        for (int i = 0; i < LENGTH(cases); i++) {
            for (enum receive how = 0; how < RECEIVES; how++) {
                describe("%d bytes into %d, receive %d, gaps %d", cases[i].sent, cases[i].room, how,
                         gaps);
                if (rank == 0) {
                    send_twice(cases[i].sent, i % 2);
                } else {
                    receive_too_little(how, cases[i].sent, cases[i].room, types[gaps],
                                       gaps ? 8 : 4);
                }
            }
        }
        MPI_Type_free(&types[gaps]);
    }
    for (enum receive how = 0; how < RECEIVES && !on_peer(); how++) {
        check_partial_element(how);
    }
    return test_end();
}
