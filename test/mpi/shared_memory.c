// Messages within a node: their paths, and wildcards that may match them or the network's.
//
// RUN: ranks=3 layout=node on=none ours needs=ch4
// RUN: name=two-nodes ranks=3 layout=cliques on=ib,rxe ours needs=ch4
// RUN: name=forbidden ranks=3 layout=node on=none ours needs=ch4 args=forbidden
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "check.h"

/* Rank 2 is on the node of rank 0 in each layout. */
enum { NEIGHBOUR = 2, LONG = 3 * MIB + 5, WILDCARDS = 40000 };

/* As a container's default profile may. */
static void forbid_cross_memory_attach(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)};
    CHECK_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    CHECK_EQ(
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH(filter), filter}),
        0);
}

static void bounce(int bytes, int times) {
    char* buffer = allocate(bytes);
    for (int i = 0; i < 2 * times && rank != 1; i++) {
        if (i % 2 == (rank == 0)) {
            fill(buffer, bytes, i);
            MPI_Send(buffer, bytes, MPI_BYTE, NEIGHBOUR - rank, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(buffer, bytes, MPI_BYTE, NEIGHBOUR - rank, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
            CHECK_PATTERN(buffer, bytes, i);
        }
    }
    free(buffer);
}

static void take_paths(bool is_forbidden) {
    const int involved = rank != 1;
    mark_counters();
    bounce(8, 200);
    CHECK_COUNTED_WITHIN("shm_ring_sent", involved * 100, involved * 200);
    bounce(LONG, 3);
    CHECK_COUNTED("shm_single_copy", is_forbidden ? 0 : involved * 3);
    CHECK_COUNTED("rendezvous_pipeline", is_forbidden ? involved * 3 : 0);
    CHECK_COUNTED("send_shm", involved * 203);
    CHECK_COUNTED(ANY_SEND, 0);
}

static void receive_what_was_probed(void) {
    enum { EACH = 2000 };
    for (int i = 0; i < EACH && rank != 0; i++) {
        MPI_Send(&i, 1, MPI_INT, 0, i, MPI_COMM_WORLD);
    }
    for (int i = 0, got; i < 2 * EACH && rank == 0; i++) {
        MPI_Status probed, received;
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &probed);
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &received);
        CHECK_EQ(received.MPI_SOURCE, probed.MPI_SOURCE);
        CHECK_EQ(got, probed.MPI_TAG);
    }
}

static void match_many_wildcards(void) {
    int* got = allocate(WILDCARDS * sizeof *got);
    MPI_Request* requests = allocate(WILDCARDS * sizeof *requests);
    for (int i = 0; i < WILDCARDS && rank == 0; i++) {
        MPI_Irecv(&got[i], 1, MPI_INT, MPI_ANY_SOURCE, i, MPI_COMM_WORLD, &requests[i]);
    }
    mark_counters();
    for (int sender = 1; sender < ranks && rank == 0; sender++) {
        give_turn(sender);
    }
    if (rank != 0) {
        await_turn(0);
    }
    for (int i = WILDCARDS - rank; i >= 0 && rank != 0; i -= 2) {
        MPI_Send(&i, 1, MPI_INT, 0, i, MPI_COMM_WORLD);
    }
    for (int i = 0; i < WILDCARDS && rank == 0; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK_EQ(got[i], i);
    }
    if (rank == 0) {
        CHECK_COUNTED_AT_LEAST("recv_expected", WILDCARDS);
    }
    free(requests);
    free(got);
}

int main(int argc, char** argv) {
    const bool is_forbidden = argc > 1 && strcmp(argv[1], "forbidden") == 0;
    if (is_forbidden) {
        forbid_cross_memory_attach();
    }
    test_start(3);
    take_paths(is_forbidden);
    MPI_Barrier(MPI_COMM_WORLD);
    receive_what_was_probed();
    MPI_Barrier(MPI_COMM_WORLD);
    match_many_wildcards();
    return test_end();
}
