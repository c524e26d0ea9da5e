// Communicators whose ranks differ from the world's, intercommunicators among them, and whose
// traffic must stay apart.
//
// RUN: ranks=4
// RUN: name=shm ranks=5 layout=cliques on=ib
#include "check.h"

enum { LARGEST = 50000 };
static const int sizes[] = {8, LARGEST};
static char outgoing[LARGEST], incoming[LARGEST];

static int world_rank(MPI_Group group, int member) {
    MPI_Group world;
    int translated;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_translate_ranks(group, 1, &member, world, &translated);
    MPI_Group_free(&world);
    return translated;
}

/* Everyone sends to every possible peer; a status must name the sender as `comm` does. */
static void all_to_all(const char* name, MPI_Comm comm) {
    MPI_Group group;
    int inter, peers;
    MPI_Comm_test_inter(comm, &inter);
    (inter ? MPI_Comm_remote_group : MPI_Comm_group)(comm, &group);
    MPI_Group_size(group, &peers);
    MPI_Request* requests = allocate(peers * sizeof *requests);
    for (int tag = 0; tag < LENGTH(sizes); tag++) {
        describe("%s, %d bytes", name, sizes[tag]);
        fill(outgoing, sizes[tag], rank);
        for (int peer = 0; peer < peers; peer++) {
            MPI_Issend(outgoing, sizes[tag], MPI_BYTE, peer, tag, comm, &requests[peer]);
        }
        for (int i = 0; i < peers; i++) {
            MPI_Status status;
            MPI_Recv(incoming, LARGEST, MPI_BYTE, i == 0 ? peers - 1 : MPI_ANY_SOURCE, tag, comm,
                     &status);
            CHECK_PATTERN(incoming, sizes[tag], world_rank(group, status.MPI_SOURCE));
        }
        MPI_Waitall(peers, requests, MPI_STATUSES_IGNORE);
    }
    free(requests);
    MPI_Group_free(&group);
}

static void intercommunicator(void) {
    MPI_Comm half, inter, merged;
    int remote_sum, expected = 0;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &inter);
    all_to_all("intercommunicator", inter);

    MPI_Allreduce(&rank, &remote_sum, 1, MPI_INT, MPI_SUM, inter);
    for (int other = 1 - rank % 2; other < ranks; other += 2) {
        expected += other;
    }
    CHECK_EQ(remote_sum, expected);

    MPI_Intercomm_merge(inter, rank % 2 == 0, &merged);
    all_to_all("merged", merged);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
}

/* The second round reuses the first's context ids. Each is freed with its receive pending. */
static void contexts_stay_apart(void) {
    enum { COMMS = 5 };
    MPI_Comm comms[COMMS];
    MPI_Request requests[COMMS];
    int values[COMMS];
    describe("duplicates");
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < COMMS; i++) {
            MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
            MPI_Irecv(&values[i], 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i], &requests[i]);
        }
        for (int i = COMMS - 1; i >= 0; i--) {
            int value = round * COMMS + i;
            MPI_Send(&value, 1, MPI_INT, (rank + 1) % ranks, 0, comms[i]);
            MPI_Comm_free(&comms[i]);
        }
        MPI_Waitall(COMMS, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < COMMS; i++) {
            CHECK_EQ(values[i], round * COMMS + i);
        }
    }
}

int main(void) {
    MPI_Comm reversed;
    test_start(2);
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    all_to_all("reversed", reversed);
    MPI_Comm_free(&reversed);
    all_to_all("self", MPI_COMM_SELF);
    intercommunicator();
    contexts_stay_apart();
    return test_end();
}
