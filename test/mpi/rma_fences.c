// A fence with MPI_MODE_NOPRECEDE waits for no other node, yet nothing reaches a rank before it has
// called that fence.
//
// RUN: ranks=2 ours needs=ch4
// RUN: name=three ranks=3 ours needs=ch4
// RUN: name=shm ranks=4 layout=cliques on=ib,adversarial args=shm ours needs=ch4
// RUN: name=unpinned ranks=3 on=adversarial MPIR_CVAR_CH4_IB_RMA_RMA_PIN_WINDOWS=0 args=served
//      ours needs=ch4
#include "check.h"
#include "windows.h"

enum { LATE = 0, MOST_WORDS = 32 * KIB, BYTES = MOST_WORDS * sizeof(int64_t) };
enum call { PUT, ACCUMULATE, GET };

static const struct access {
    enum call call;
    int words;
    int calls;
    bool needs_rdma;
} accesses[] = {
    {PUT, 1, 1, false},         {GET, 1, 1, true},           {ACCUMULATE, 3, 1, false},
    {PUT, 4 * KIB, 1, true},    {PUT, 128, 256, false},      {ACCUMULATE, MOST_WORDS, 1, true},
    {GET, MOST_WORDS, 1, true}, {ACCUMULATE, 16, 40, false},
};

static bool shares_nodes, is_all_served;

static void set_all(int64_t* words, int64_t value) {
    for (int i = 0; i < MOST_WORDS; i++) {
        words[i] = value;
    }
}

static void check_all(const volatile int64_t* words, int count, int64_t value) {
    for (int i = 0; i < count; i++) {
        CHECK_EQ(words[i], value);
    }
}

static void issue(const struct access* access, int64_t* local, const struct window* window) {
    const int count = access->words;
    for (int i = 0; i < access->calls; i++) {
        int64_t* own = &local[(size_t)i * count];
        const MPI_Aint place = window->start[LATE] + 8L * i * count;
        if (access->call == PUT) {
            MPI_Put(own, count, MPI_INT64_T, LATE, place, count, MPI_INT64_T, window->win);
        } else if (access->call == GET) {
            MPI_Get(own, count, MPI_INT64_T, LATE, place, count, MPI_INT64_T, window->win);
        } else {
            MPI_Accumulate(own, count, MPI_INT64_T, LATE, place, count, MPI_INT64_T, MPI_SUM,
                           window->win);
        }
    }
}

/* Polls meanwhile, so that whatever is early has every chance to be applied. */
static void dawdle(void) {
    int found;
    for (const double until = MPI_Wtime() + 0.01; MPI_Wtime() < until;) {
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    }
}

static void run_epoch(const struct window* window, const struct access* access, int origin,
                      bool is_silent) {
    enum { BEFORE = 1, READY = 20, OPERAND = 300 };
    static int64_t local[MOST_WORDS];
    const int words = access->words * access->calls;
    set_all(local, OPERAND);
    set_all(window->memory, BEFORE);
    if (rank == LATE) {
        if (is_silent) {
            await_turn(origin); /* a fence that waited for this rank would hang */
        }
        dawdle();
        check_all(window->memory, MOST_WORDS, BEFORE);
        set_all(window->memory, READY);
    }
    mark_counters();
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window->win);
    if (!shares_nodes && !is_all_served) {
        CHECK_COUNTED_WITHIN("rma_packets+coll_slot_rounds", is_silent ? 0 : 1, is_silent ? 0 : 9);
    }
    if (rank == origin) {
        if (is_silent) {
            give_turn(LATE);
        }
        issue(access, local, window);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window->win);
    if (rank == origin && access->call == GET) {
        check_all(local, words, READY);
    } else if (rank == LATE && access->call != GET) {
        check_all(window->memory, words, OPERAND + (access->call == ACCUMULATE ? READY : 0));
    }
}

/* Each access follows one that needed RDMA, and one that did not. */
static void check_window(enum window_kind kind, int origin) {
    struct window window = open_window(kind, BYTES);
    const bool can_be_silent = kind != DYNAMIC && !shares_nodes && !is_all_served;
    bool follows_rdma = false;
    for (int i = 0; i < 3 * LENGTH(accesses); i++) {
        const struct access* access = &accesses[i % 3 == 0 ? 0 : i / 3];
        describe("%s window, origin %d, epoch %d", window_names[kind], origin, i);
        run_epoch(&window, access, origin, can_be_silent && !follows_rdma);
        follows_rdma = access->needs_rdma;
    }
    close_window(&window);
}

/* An origin may be several empty epochs ahead of its target. */
static void check_empty_epochs(void) {
    const int64_t value = 7;
    struct window window = open_window(CREATED, sizeof value);
    describe("empty epochs");
    for (int epoch = 0; epoch < 3; epoch++) {
        if (rank == LATE) {
            dawdle();
            CHECK_UNTOUCHED(window.memory, sizeof value);
        }
        MPI_Win_fence(MPI_MODE_NOPRECEDE, window.win);
    }
    if (rank == 1) {
        MPI_Put(&value, 1, MPI_INT64_T, LATE, 0, 1, MPI_INT64_T, window.win);
    }
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window.win);
    if (rank == LATE) {
        check_all(window.memory, 1, value);
    }
    close_window(&window);
}

int main(int argc, char** argv) {
    shares_nodes = argc > 1 && strcmp(argv[1], "shm") == 0;
    is_all_served = argc > 1 && strcmp(argv[1], "served") == 0;
    test_start(2);
    for (enum window_kind kind = CREATED; kind < WINDOW_KINDS; kind++) {
        for (int origin = 1; origin < ranks; origin++) {
            check_window(kind, origin);
        }
    }
    check_empty_epochs();
    return test_end();
}
