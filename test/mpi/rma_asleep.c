// A passive-target epoch needs no MPI call from its target. The target sleeps until it sees the
// last epoch's put in its memory, so an epoch that needed it would never end.
// With the argument "times" it prints how long each first epoch took.
//
// RUN: ranks=2 ours needs=ch4
// RUN: name=flooded ranks=2 args=flooded ours needs=ch4
// RUN: name=no-atomics ranks=2 on=ib softhca=--no-atomics ours needs=ch4
// RUN: name=unpinned ranks=2 on=ib MPIR_CVAR_CH4_IB_RMA_RMA_PIN_WINDOWS=0 ours needs=ch4
// RUN: name=shm ranks=4 layout=cliques on=ib,rxe ours needs=ch4
#include <stddef.h>
#include <unistd.h>

#include "check.h"
#include "windows.h"

enum { REALS = 64, FLOOD = 2000, FLOOD_BYTES = 2 * KIB };

struct state {
    int64_t value;
    int64_t count;
    double sums[REALS];
    volatile int64_t finished;
};

static bool floods, prints_times;

static void visit(const struct window* window, int target) {
    const int64_t one = 1, value = 42;
    int64_t count;
    double ones[REALS];
    for (int i = 0; i < REALS; i++) {
        ones[i] = 1;
    }
#define AT(member) target, window->start[target] + (MPI_Aint)offsetof(struct state, member)
    const double began = MPI_Wtime();
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window->win);
    MPI_Put(&value, 1, MPI_INT64_T, AT(value), 1, MPI_INT64_T, window->win);
    MPI_Accumulate(ones, REALS, MPI_DOUBLE, AT(sums), REALS, MPI_DOUBLE, MPI_SUM, window->win);
    MPI_Fetch_and_op(&one, &count, MPI_INT64_T, AT(count), MPI_SUM, window->win);
    MPI_Win_unlock(target, window->win);
    if (prints_times) {
        printf("%s window: %.3f ms\n", window_names[window->kind], 1e3 * (MPI_Wtime() - began));
    }
    CHECK_EQ(count, 0);
    MPI_Win_lock_all(0, window->win);
    MPI_Put(&one, 1, MPI_INT64_T, AT(finished), 1, MPI_INT64_T, window->win);
    MPI_Win_unlock_all(window->win);
}

static void check_window(enum window_kind kind) {
    static char message[FLOOD_BYTES];
    static MPI_Request requests[FLOOD];
    const int messages = floods ? FLOOD : 0;
    describe("%s window", window_names[kind]);
    struct window window = open_window(kind, sizeof(struct state));
    struct state* state = memset(window.memory, 0, sizeof(struct state));
    if (rank == 0) {
        for (int target = 1; target < ranks; target++) {
            await_turn(target);
        }
        for (int i = 0; i < messages; i++) {
            MPI_Isend(message, FLOOD_BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
        }
        for (int target = 1; target < ranks; target++) {
            visit(&window, target);
        }
        MPI_Waitall(messages, requests, MPI_STATUSES_IGNORE);
    } else {
        give_turn(0);
        while (state->finished == 0) {
            usleep(prints_times ? 100000 : 1000);
        }
        for (int i = 0; i < messages; i++) {
            MPI_Recv(message, FLOOD_BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        CHECK(state->value == 42 && state->count == 1 && state->sums[REALS - 1] == 1);
    }
    close_window(&window);
}

static void check_shared_window(void) {
    MPI_Comm node;
    MPI_Win win;
    volatile int64_t* finished;
    int node_rank;
    describe("shared window");
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &node_rank);
    MPI_Win_allocate_shared(8, 8, MPI_INFO_NULL, node, &finished, &win);
    *finished = 0;
    MPI_Barrier(node);
    if (node_rank == 1) {
        const int64_t one = 1;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Win_unlock(0, win);
        MPI_Win_lock_all(0, win);
        MPI_Accumulate(&one, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, MPI_SUM, win);
        MPI_Win_unlock_all(win);
    }
    while (node_rank == 0 && *finished == 0) {
        usleep(1000);
    }
    MPI_Win_free(&win);
    MPI_Comm_free(&node);
}

int main(int argc, char** argv) {
    for (int i = 1; i < argc; i++) {
        floods = floods || strcmp(argv[i], "flooded") == 0;
        prints_times = prints_times || strcmp(argv[i], "times") == 0;
    }
    test_start(2);
    for (enum window_kind kind = CREATED; kind < WINDOW_KINDS; kind++) {
        check_window(kind);
    }
    if (ranks > 2) {
        check_shared_window();
    }
    return test_end();
}
