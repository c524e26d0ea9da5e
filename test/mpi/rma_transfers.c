// Put and get in every kind of window and epoch, and between every pair of layouts.
//
// RUN: ranks=2
// RUN: name=shm ranks=4 layout=cliques on=ib,adversarial
#include "check.h"
#include "shapes.h"
#include "windows.h"

enum { MOST_INTS = 20000 };
static const int int_counts[] = {4, 600, MOST_INTS};
static int* local;

static void put_then_get(const struct window* window, enum epoch_kind epoch, int ints,
                         enum shape_kind here, enum shape_kind there) {
    static int seed;
    struct shape origin = make_shape(here, ints), remote = make_shape(there, ints);
    int target = (rank + 1) % ranks, source = (rank + ranks - 1) % ranks;
    describe("%s window, %s, %d ints, %s here and %s there", window_names[window->kind],
             epoch_names[epoch], ints, origin.name, remote.name);

    seed += ranks;
    fill_shape(local, &origin, seed + rank);
    begin_epoch(window->win, epoch, target);
    MPI_Put(local, origin.count, origin.type, target, window->start[target], remote.count,
            remote.type, window->win);
    end_epoch(window->win, epoch, target);
    check_shape(window->memory, &remote, seed + source);

    seed += ranks;
    erase(local, shape_span(ints));
    fill_shape(window->memory, &remote, seed + rank);
    begin_epoch(window->win, epoch, target);
    MPI_Get(local, origin.count, origin.type, target, window->start[target], remote.count,
            remote.type, window->win);
    end_epoch(window->win, epoch, target);
    check_shape(local, &origin, seed + target);
    check_shape(window->memory, &remote, seed + rank);
    free_shape(&origin);
    free_shape(&remote);
}

/* Once an operation is locally complete, its buffer is free or full. */
static void local_completion(const struct window* window, int bytes, int target) {
    MPI_Request request;
    MPI_Aint start = window->start[target];
    describe("%s window, %d bytes to rank %d", window_names[window->kind], bytes, target);
    begin_epoch(window->win, LOCK_ALL, target);

    fill(local, bytes, 1);
    MPI_Rput(local, bytes, MPI_BYTE, target, start, bytes, MPI_BYTE, window->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    erase(local, bytes);
    MPI_Win_flush(target, window->win);
    MPI_Rget(local, bytes, MPI_BYTE, target, start, bytes, MPI_BYTE, window->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_PATTERN(local, bytes, 1);

    fill(local, bytes, 2);
    MPI_Put(local, bytes, MPI_BYTE, target, start, bytes, MPI_BYTE, window->win);
    MPI_Win_flush_local(target, window->win);
    erase(local, bytes);
    MPI_Win_flush_all(window->win);
    MPI_Get(local, bytes, MPI_BYTE, target, start, bytes, MPI_BYTE, window->win);
    MPI_Win_flush_local_all(window->win);
    CHECK_PATTERN(local, bytes, 2);

    end_epoch(window->win, LOCK_ALL, target);
    CHECK_PATTERN(window->memory, bytes, 2);
    erase(window->memory, bytes);
}

static void shared_window(void) {
    enum { BYTES = 1000 };
    MPI_Comm node;
    MPI_Win win;
    char* memory;
    int member, members;
    describe("shared window");
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &member);
    MPI_Comm_size(node, &members);
    MPI_Win_allocate_shared(BYTES, 1, MPI_INFO_NULL, node, &memory, &win);
    fill(local, BYTES, (member + 1) % members);
    MPI_Win_fence(0, win);
    MPI_Put(local, BYTES, MPI_BYTE, (member + 1) % members, 0, BYTES, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    CHECK_PATTERN(memory, BYTES, member);
    MPI_Win_free(&win);
    MPI_Comm_free(&node);
}

int main(void) {
    test_start(2);
    local = allocate(shape_span(MOST_INTS));
    for (enum window_kind kind = 0; kind < WINDOW_KINDS; kind++) {
        struct window window = open_window(kind, shape_span(MOST_INTS));
        for (int size = 0; size < LENGTH(int_counts); size++) {
            int ints = int_counts[size];
            for (enum epoch_kind epoch = 0; epoch < EPOCH_KINDS; epoch++) {
                put_then_get(&window, epoch, ints, CONTIGUOUS, CONTIGUOUS);
            }
            /* The three kinds of window share the pairs out, and take the epochs in turn. */
            for (int pair = kind; pair < SHAPE_KINDS * SHAPE_KINDS; pair += WINDOW_KINDS) {
                put_then_get(&window, (pair + size) % EPOCH_KINDS, ints, pair / SHAPE_KINDS,
                             pair % SHAPE_KINDS);
            }
            local_completion(&window, ints * (int)sizeof(int), (rank + 1) % ranks);
            local_completion(&window, ints * (int)sizeof(int), rank);
        }
        close_window(&window);
    }
    shared_window();
    free(local);
    return test_end();
}
