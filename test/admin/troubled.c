/* Jobs for an administrator to look into. The first argument names one. Each rank prints its
 * process id, and those that hang go on once the file `go` exists. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int rank;
static char data[1 << 20];

static void introduce(void) {
    printf("rank %d is process %d\n", rank, (int)getpid());
    (void)fflush(stdout);
}

static void compute(void) {
    introduce();
    while (access("go", F_OK) != 0) {
        usleep(10000);
    }
}

static void mistake_a_tag(void) {
    if (rank == 0) {
        MPI_Request request;
        MPI_Isend(data, sizeof data, MPI_BYTE, 1, 7, MPI_COMM_WORLD, &request);
        compute();
        MPI_Send(data, 4, MPI_BYTE, 1, 8, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        introduce();
        MPI_Recv(data, 4, MPI_BYTE, 0, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(data, sizeof data, MPI_BYTE, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

/* Rank 0 holds the lock, rank 1 wants it, and rank 2 is in a collective. */
static void keep_a_lock(void) {
    MPI_Comm solver;
    MPI_Win window;
    MPI_Comm_dup(MPI_COMM_WORLD, &solver);
    MPI_Comm_set_name(solver, "solver");
    MPI_Win_create(data, 64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    rank == 0 ? compute() : introduce();
    if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_SHARED, 2, 0, window);
    }
    if (rank < 2) {
        MPI_Win_unlock(2, window);
    }
    MPI_Bcast(data, 8, MPI_BYTE, 0, solver);
    MPI_Win_free(&window);
    MPI_Comm_free(&solver);
}

static int release_last(MPI_Comm comm, int key, void* value, void* state) {
    return MPI_Send(data, 8, MPI_BYTE, 2, 1, MPI_COMM_WORLD);
}

/* Rank 0 keeps the two others waiting, and one of them until its MPI_Finalize. */
static void be_unbalanced(void) {
    if (rank == 0) {
        int key = 0;
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, release_last, &key, NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
        usleep(1200000);
    }
    for (int i = 0; i < 100 && rank != 0; i++) {
        MPI_Recv(data, 8, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < 200 && rank == 0; i++) {
        MPI_Send(data, 8, MPI_BYTE, 1 + i % 2, 0, MPI_COMM_WORLD);
    }
    if (rank == 1) {
        MPI_Send(data, sizeof data, MPI_BYTE, 2, 0, MPI_COMM_WORLD);
    } else if (rank == 2) {
        MPI_Recv(data, sizeof data, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(data, 8, MPI_BYTE, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    (strcmp(argv[1], "tag") == 0    ? mistake_a_tag
     : strcmp(argv[1], "lock") == 0 ? keep_a_lock
                                    : be_unbalanced)();
    MPI_Finalize();
    return 0;
}
