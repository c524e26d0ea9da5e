// Messages of mixed sizes, and so of mixed protocols, are matched in the order they were sent,
// however many are outstanding.
//
// RUN: ranks=2
// RUN: name=fan-in ranks=4 on=ib,adversarial
#include "check.h"

enum { MESSAGES = 1500, TAGS = 3 };
enum schedule { RECEIVES_FIRST, SENDS_FIRST, RACING, BY_TAG_BACKWARDS, SCHEDULES };

static struct message {
    char* data;
    int bytes;
    int tag;
    int seed;
} * messages;

static MPI_Comm comm;

/* What `sender` sends in this round; rank 0 works it out too. */
static void plan(struct message* list, int sender, int round) {
    for (int i = 0; i < MESSAGES; i++) {
        int seed = (round * ranks + sender) * MESSAGES + i;
        uint64_t random = hash(seed);
        int most = random % 16 == 0 ? 40000 : random % 16 < 4 ? 9000 : 64;
        int bytes = (int)((random >> 8) % most);
        list[i] = (struct message){allocate(bytes), bytes, (int)((random >> 40) % TAGS), seed};
    }
}

static void send_all(enum schedule schedule, MPI_Request* requests) {
    plan(messages, rank, schedule);
    if (schedule == RECEIVES_FIRST) {
        await_turn(0);
    }
    for (int i = 0; i < MESSAGES; i++) {
        struct message* message = &messages[i];
        fill(message->data, message->bytes, message->seed);
        (i % 7 ? MPI_Isend : MPI_Issend)(message->data, message->bytes, MPI_BYTE, 0, message->tag,
                                         comm, &requests[i]);
    }
    if (schedule == SENDS_FIRST || schedule == BY_TAG_BACKWARDS) {
        give_turn(0);
    }
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < MESSAGES; i++) {
        free(messages[i].data);
    }
}

static void post(int index, int tag, MPI_Request* requests) {
    MPI_Irecv(messages[index].data, messages[index].bytes, MPI_BYTE, 1 + index / MESSAGES, tag,
              comm, &requests[index]);
}

static void receive_all(enum schedule schedule, MPI_Request* requests) {
    int total = (ranks - 1) * MESSAGES;
    for (int sender = 1; sender < ranks; sender++) {
        plan(&messages[(sender - 1) * MESSAGES], sender, schedule);
        if (schedule == SENDS_FIRST || schedule == BY_TAG_BACKWARDS) {
            await_turn(sender);
        }
    }
    if (schedule == BY_TAG_BACKWARDS) {
        for (int tag = TAGS - 1; tag >= 0; tag--) {
            for (int i = 0; i < total; i++) {
                if (messages[i].tag == tag) {
                    post(i, tag, requests);
                }
            }
        }
    } else {
        for (int i = 0; i < total; i++) {
            post(i, hash(i) % 2 ? MPI_ANY_TAG : messages[i].tag, requests);
        }
    }
    for (int sender = 1; sender < ranks && schedule == RECEIVES_FIRST; sender++) {
        give_turn(sender);
    }
    for (int i = 0; i < total; i++) {
        MPI_Status status;
        describe("schedule %d, message %d from rank %d", schedule, i % MESSAGES, 1 + i / MESSAGES);
        MPI_Wait(&requests[i], &status);
        CHECK_EQ(status.MPI_TAG, messages[i].tag);
        CHECK_EQ(received_count(&status, MPI_BYTE), messages[i].bytes);
        CHECK_PATTERN(messages[i].data, messages[i].bytes, messages[i].seed);
        free(messages[i].data);
    }
}

int main(void) {
    test_start(2);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    messages = allocate(sizeof *messages * MESSAGES * ranks);
    MPI_Request* requests = allocate(sizeof *requests * MESSAGES * ranks);
    for (enum schedule schedule = 0; schedule < SCHEDULES; schedule++) {
        (rank == 0 ? receive_all : send_all)(schedule, requests);
    }
    if (rank != 0) {
        CHECK_COUNTED_AT_LEAST("send_inline", 1);
        CHECK_COUNTED_AT_LEAST("send_eager", 1);
        CHECK_COUNTED_AT_LEAST("send_rendezvous", 1);
    }
    free(requests);
    free(messages);
    MPI_Comm_free(&comm);
    return test_end();
}
