/* The paths whose instructions `maint/bench instructions` counts under callgrind, all with 8 bytes.
 *   isend_batch     MPI_Isend alone, 32 at a time
 *   isend_alone     MPI_Isend alone, of a message that arrives with no further call by its sender
 *   put, get        MPI_Put or MPI_Get alone, 32 at a time, to scattered words
 *   send_recv       MPI_Send and the MPI_Recv that finds its message at the adapter
 *   message_window  64 MPI_Irecv and 64 MPI_Isend with their MPI_Waitall, on both ranks
 *   put_window      64 MPI_Put and their flush
 * And those of `maint/bench mlx5`, on the ConnectX model:
 *   ping_pong       send_recv, in both directions by turns
 *   window          message_window, of 32
 *   put_alone, get_alone   one MPI_Put or MPI_Get between two flushes, which are not counted
 *   probe           MPI_Iprobe that finds nothing
 *
 * Waiting would make the counts vary. So the two ranks take turns by semaphores, and whatever a
 * rank waits for in MPI has already happened. The ConnectX model is held still while a rank counts,
 * so there a library that did wait would hang, and not pass for slow. */
#include "bench.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <valgrind/callgrind.h>

enum { BATCH = 32, WINDOW = 64, OPERATIONS = 1024, PATIENCE_SECONDS = 10 };

static sem_t* turns[2];
static long (*softhca_hold)(int held); /* only the ConnectX model has it */
static long posted;                    /* work requests that counted calls gave to the model */
static bool counting, collecting;
static uint64_t words[WINDOW], serial;
static uint64_t* exposed;
static MPI_Request requests[WINDOW];
static MPI_Win win;

static void open_semaphores(void) {
    char names[2][64];
    int job = getpid();
    MPI_Bcast(&job, 1, MPI_INT, 0, WORLD);
    for (int i = 0; i < 2; i++) {
        snprintf(names[i], sizeof names[i], "/ib-rma-bench-%d-%d", job, i);
        turns[i] = sem_open(names[i], O_CREAT, 0600, 0);
        CHECK(turns[i] != SEM_FAILED);
    }
    MPI_Barrier(WORLD);
    sem_unlink(names[rank]);
}

/* Both ranks call this: what `first` did before it precedes what the other does after it. */
static void hand_over(int first) {
    struct timespec limit = {.tv_sec = time(NULL) + PATIENCE_SECONDS};
    if (rank == first) {
        sem_post(turns[1 - first]);
        return;
    }
    while (sem_timedwait(turns[rank], &limit) != 0) {
        if (errno != EINTR) {
            FAIL("rank %d cannot finish its turn while this rank is outside MPI", first);
        }
    }
}

static void toggle(bool wanted) {
    const bool was_collecting = collecting;
    collecting = counting && wanted && !collecting;
    if (was_collecting) {
        CALLGRIND_TOGGLE_COLLECT;
    }
    if (softhca_hold != NULL) {
        const long requests = softhca_hold(false);
        posted += was_collecting ? requests : 0;
        softhca_hold(collecting);
    }
    if (collecting) {
        CALLGRIND_TOGGLE_COLLECT;
    }
}

/* The sender's words are those that the receiver expects. */
static void next_words(int sender, int count) {
    serial += WINDOW;
    for (int i = 0; i < count; i++) {
        words[i] = rank == sender ? serial + i : 0;
    }
}

static void check_words(int count) {
    for (int i = 0; i < count; i++) {
        CHECK_EQ(words[i], serial + i);
    }
}

static void wait_all(int count, bool counted) {
    toggle(counted);
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    toggle(counted);
}

/* A wait for requests that are complete need not poll. Where only the posting calls count, this
 * keeps their queues from filling. */
static void poll_adapter(void) {
    int found;
    for (int i = 0; i < 4; i++) {
        MPI_Iprobe(1 - rank, 1, WORLD, &found, MPI_STATUS_IGNORE);
    }
}

static void messages(int count, bool whole) {
    if (!whole) {
        poll_adapter();
    }
    next_words(0, count);
    toggle(whole);
    for (int i = 0; i < count && rank == 1; i++) {
        MPI_Irecv(&words[i], 1, MPI_UINT64_T, 0, 0, WORLD, &requests[i]);
    }
    toggle(whole);
    hand_over(1);
    toggle(true);
    for (int i = 0; i < count && rank == 0; i++) {
        MPI_Isend(&words[i], 1, MPI_UINT64_T, 1, 0, WORLD, &requests[i]);
    }
    toggle(true);
    /* A lone message must arrive before its sender waits. */
    const int first = count == 1 ? 1 : 0;
    if (first == 1) {
        hand_over(0);
    }
    if (rank == first) {
        wait_all(count, whole);
    }
    hand_over(first);
    if (rank != first) {
        wait_all(count, whole);
    }
    check_words(count);
}

static void message_from(int sender, int count, bool whole) {
    next_words(sender, count);
    hand_over(1 - sender);
    toggle(true);
    if (rank == sender) {
        MPI_Send(words, count, MPI_UINT64_T, 1 - sender, 0, WORLD);
    }
    toggle(true);
    hand_over(sender);
    toggle(whole);
    if (rank != sender) {
        MPI_Recv(words, count, MPI_UINT64_T, sender, 0, WORLD, MPI_STATUS_IGNORE);
    }
    toggle(whole);
    check_words(count);
}

static void blocking_message(int count, bool whole) {
    message_from(0, count, whole);
}

static void ping_pong(int count, bool whole) {
    static int turn;
    message_from(turn++ % 2, count, whole);
}

/* Warming up with messages leaves the library watching all that a busy peer could write to. */
static void idle_probes(int count, bool whole) {
    int found = false;
    for (int i = 0; i < count && !counting; i++) {
        ping_pong(1, whole);
    }
    toggle(true);
    for (int i = 0; i < count && rank == 0 && !found; i++) {
        MPI_Iprobe(1, 1, WORLD, &found, MPI_STATUS_IGNORE);
    }
    toggle(true);
    hand_over(0);
    CHECK(!found);
}

static void flush(bool counted) {
    toggle(counted);
    if (rank == 0) {
        MPI_Win_flush(1, win);
    }
    toggle(counted);
}

static void puts_to_window(int count, bool whole) {
    next_words(0, count);
    hand_over(1);
    toggle(true);
    for (int i = 0; i < count && rank == 0; i++) {
        MPI_Put(&words[i], 1, MPI_UINT64_T, 1, 2 * i, 1, MPI_UINT64_T, win);
    }
    toggle(true);
    flush(whole);
    hand_over(0);
    for (int i = 0; i < count && rank == 1; i++) {
        CHECK_EQ(exposed[2 * i], serial + i);
    }
}

static void gets_from_window(int count, bool whole) {
    serial += WINDOW;
    for (int i = 0; i < count; i++) {
        exposed[2 * i] = rank == 1 ? serial + i : 0;
    }
    hand_over(1);
    toggle(true);
    for (int i = 0; i < count && rank == 0; i++) {
        MPI_Get(&words[i], 1, MPI_UINT64_T, 1, 2 * i, 1, MPI_UINT64_T, win);
    }
    toggle(true);
    flush(whole);
    hand_over(0);
    if (rank == 0) {
        check_words(count);
    }
}

/* Connections and keys are set up here, while both ranks are in MPI. */
static void make_contact(void) {
    MPI_Win_allocate(2 * sizeof words, sizeof *words, MPI_INFO_NULL, WORLD, &exposed, &win);
    MPI_Win_lock_all(0, win);
    for (int i = 0; i < 4; i++) {
        MPI_Put(words, 1, MPI_UINT64_T, 1 - rank, 0, 1, MPI_UINT64_T, win);
        MPI_Win_flush(1 - rank, win);
        MPI_Sendrecv_replace(words, 1, MPI_UINT64_T, 1 - rank, 0, 1 - rank, 0, WORLD,
                             MPI_STATUS_IGNORE);
    }
}

int main(int argc, char** argv) {
    static const struct row {
        const char* name;
        void (*perform)(int count, bool whole);
        int count;
        bool whole;
    } rows[] = {
        {"isend_batch", messages, BATCH, false},
        {"isend_alone", messages, 1, false},
        {"send_recv", blocking_message, 1, true},
        {"message_window", messages, WINDOW, true},
        {"put", puts_to_window, BATCH, false},
        {"get", gets_from_window, BATCH, false},
        {"put_window", puts_to_window, WINDOW, true},
        {"ping_pong", ping_pong, 1, true},
        {"window", messages, BATCH, true},
        {"put_alone", puts_to_window, 1, false},
        {"get_alone", gets_from_window, 1, false},
        {"probe", idle_probes, BATCH, true},
    };
    bench_start(argc, argv);
    CHECK_EQ(ranks, 2);
    *(void**)&softhca_hold = dlsym(RTLD_DEFAULT, "softhca_hold");
    open_semaphores();
    make_contact();
    CALLGRIND_START_INSTRUMENTATION;
    for (const struct row* row = rows; row < rows + LENGTH(rows); row++) {
        if (!begin_row("%s", row->name)) {
            continue;
        }
        /* A lone RMA call leaves no cost to spread over others, and its flush is slow. */
        const bool lone_rma =
            row->count == 1 && (row->perform == puts_to_window || row->perform == gets_from_window);
        const int operations = lone_rma ? OPERATIONS / 16 : OPERATIONS;
        /* The first pass warms up. */
        for (int pass = 0; pass < 2; pass++) {
            counting = pass == 1;
            posted = 0;
            for (int done = 0; done < operations; done += row->count) {
                row->perform(row->count, row->whole);
            }
        }
        CALLGRIND_DUMP_STATS_AT(row->name);
        add_figure("operations", operations);
        add_figure("posted", (double)posted / operations);
        end_row();
    }
    CALLGRIND_STOP_INSTRUMENTATION;
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return bench_end();
}
