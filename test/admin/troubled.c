/* Jobs for an administrator to look into. The first argument names one. Each rank prints its
 * process id, and those that hang go on once the file `go` exists. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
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
        if (getenv("PROBE") != NULL) {
            MPI_Probe(0, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Recv(data, 4, MPI_BYTE, 0, 8, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(data, sizeof data, MPI_BYTE, 0, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

/* The two ranks call the same collectives in another order. */
static void swap_collectives(void) {
    int word = 40;
    int sum = 1;
    if (rank == 0) {
        MPI_Bcast(&word, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    rank == 0 ? compute() : introduce();
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 1) {
        MPI_Bcast(&word, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    printf("sum %d\n", sum);
}

static MPI_Win make_window(void) {
    MPI_Win window;
    void* memory = NULL;
    if (getenv("ALLOCATE") != NULL) {
        MPI_Win_allocate(64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    } else {
        MPI_Win_create(data, 64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    }
    return window;
}

/* Rank 0 holds the lock, rank 1 wants it, and rank 2 is in a collective. */
static void keep_a_lock(void) {
    MPI_Comm solver;
    MPI_Comm_dup(MPI_COMM_WORLD, &solver);
    MPI_Comm_set_name(solver, "solver");
    MPI_Win window = make_window();
    /* This epoch is over, and must not be shown. */
    MPI_Win_lock_all(0, window);
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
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

/* Rank 0 has yet to post, so rank 1 cannot start, and the exposure of rank 1 cannot end. */
static void post_late(void) {
    MPI_Group world;
    MPI_Group other;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_excl(world, 1, &rank, &other);
    MPI_Win window = make_window();
    rank == 0 ? compute() : introduce();
    MPI_Win_post(other, 0, window);
    MPI_Win_start(other, 0, window);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    MPI_Win_free(&window);
    MPI_Group_free(&other);
    MPI_Group_free(&world);
}

static void fence_late(void) {
    MPI_Win window = make_window();
    rank == 0 ? compute() : introduce();
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
}

static void use_only_rma(void) {
    MPI_Win window = make_window();
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < 1000 && rank == 0; i++) {
        MPI_Put(data + 64, 8, MPI_BYTE, 1, 0, 8, MPI_BYTE, window);
        MPI_Get(data + 72, 16, MPI_BYTE, 2, 0, 16, MPI_BYTE, window);
        MPI_Accumulate(data + 64, 1, MPI_INT, 2, 32, 1, MPI_INT, MPI_SUM, window);
        MPI_Win_flush_all(window);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
}

static void send_from_shared_memory(void) {
    void* heap = malloc(sizeof data);
    void* shared =
        mmap(NULL, sizeof data, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < 120; i++) {
        if (rank == 0) {
            MPI_Recv(heap, sizeof data, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        } else {
            MPI_Send(shared, sizeof data, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        }
    }
    free(heap);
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
    const struct {
        const char* name;
        void (*run)(void);
    } jobs[] = {{"tag", mistake_a_tag},  {"order", swap_collectives},
                {"lock", keep_a_lock},   {"post", post_late},
                {"fence", fence_late},   {"rma", use_only_rma},
                {"slow", be_unbalanced}, {"shared", send_from_shared_memory}};
    for (size_t i = 0; i < sizeof jobs / sizeof *jobs; i++) {
        if (strcmp(argv[1], jobs[i].name) == 0) {
            jobs[i].run();
        }
    }
    MPI_Finalize();
    return 0;
}
