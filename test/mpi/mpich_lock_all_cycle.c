// MPI_Win_lock_all never waits for ever for ranks that take their own locks one after another.
//
// RUN: ranks=6 on=ib,rxe args=native
// RUN: name=shm ranks=6 layout=cliques on=ib args='native allocate'
// RUN: name=shared-locks ranks=6 layout=node on=none args=allocate
// RUN: name=node ranks=6 layout=node on=none
// RUN: name=am ranks=6 on=ib ours needs=ch4 MPIR_CVAR_CH4_IB_RMA_MODE=am
#include <pthread.h>
#include <sched.h>

#include "windows.h"

enum { LOW, HIGH, READER, LOCKS_ALL, WRITER, SECOND_WRITER };
enum { READY = 1, ASKED };
enum { ROUNDS = 20 };

static MPI_Win win;
static bool counts_looks;

static void visit(int target) {
    static const int one = 1;
    MPI_Accumulate(&one, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, win);
    MPI_Win_flush(target, win);
}

static void read_low(void) {
    MPI_Win_lock(MPI_LOCK_SHARED, LOW, 0, win);
    visit(LOW);
}

static void read_high(void) {
    MPI_Win_lock(MPI_LOCK_SHARED, HIGH, 0, win);
    visit(HIGH);
}

static void write_low(void) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, LOW, 0, win);
    visit(LOW);
}

static void write_high(void) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, HIGH, 0, win);
    visit(HIGH);
}

static void lock_all_and_visit_high(void) {
    MPI_Win_lock_all(0, win);
    visit(HIGH);
}

static void visit_low(void) {
    visit(LOW);
}

/* A native lock that is free takes fewer, even if it must turn the gates. */
#define LOOKS "rma_lock_steps+rma_packets"
enum { LOOKS_OF_A_WAITER = 40 };
/* The sends that precede a call poll too, and so might answer one each. */
enum { PINGS = 3 };

enum outcome { RETURNS, BLOCKS, MAY_BLOCK };

static void* report_ready(void* unused) {
    for (int target = LOW; target <= HIGH; target++) {
        MPI_Send(NULL, 0, MPI_BYTE, target, READY, MPI_COMM_WORLD);
    }
    return unused;
}

static void* report_once_waiting(void* unused) {
    while (counted(LOOKS) < LOOKS_OF_A_WAITER) {
        sched_yield();
    }
    return report_ready(unused);
}

static void make_call(void (*call)(void), enum outcome outcome) {
    if (outcome == RETURNS) {
        call();
        report_ready(NULL);
    } else if (outcome == BLOCKS && counts_looks) {
        pthread_t watcher;
        mark_counters();
        CHECK_EQ(pthread_create(&watcher, NULL, report_once_waiting, NULL), 0);
        call();
        pthread_join(watcher, NULL);
    } else {
        report_ready(NULL);
        call();
    }
}

/* Has a rank make a call. The next step begins only when that has returned or is waiting. MPICH's
 * own locks are messages, and the rank answers the targets' synchronous sends behind them. Native
 * ones take other ways, so their counters tell. */
static void step(int who, void (*call)(void), enum outcome outcome) {
    if (rank == LOW || rank == HIGH) {
        give_turn(who);
        MPI_Recv(NULL, 0, MPI_BYTE, who, READY, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int ping = 0; ping < PINGS; ping++) {
            MPI_Ssend(NULL, 0, MPI_BYTE, who, ASKED, MPI_COMM_WORLD);
        }
    } else if (rank == who) {
        MPI_Request pings[2 * PINGS];
        await_turn(LOW);
        await_turn(HIGH);
        for (int i = 0; i < LENGTH(pings); i++) {
            MPI_Irecv(NULL, 0, MPI_BYTE, i % 2 ? HIGH : LOW, ASKED, MPI_COMM_WORLD, &pings[i]);
        }
        make_call(call, outcome);
        int outlasted_step;
        MPI_Testall(LENGTH(pings), pings, &outlasted_step, MPI_STATUSES_IGNORE);
        CHECK(outlasted_step || outcome != BLOCKS);
        MPI_Waitall(LENGTH(pings), pings, MPI_STATUSES_IGNORE);
    }
}

static void unlock_both(int who) {
    if (rank == who) {
        MPI_Win_unlock(HIGH, win);
        MPI_Win_unlock(LOW, win);
    }
}

static void unlock_all(void) {
    if (rank == LOCKS_ALL) {
        MPI_Win_unlock_all(win);
    }
}

static void writer_comes_first(void) {
    step(WRITER, write_low, RETURNS);
    step(LOCKS_ALL, lock_all_and_visit_high, BLOCKS);
    step(WRITER, write_high, RETURNS);
    unlock_both(WRITER);
    if (rank == LOCKS_ALL) {
        visit_low();
    }
    unlock_all();
}

static void lock_all_comes_first(void) {
    step(LOCKS_ALL, lock_all_and_visit_high, RETURNS);
    step(WRITER, write_low, BLOCKS);
    step(LOCKS_ALL, visit_low, RETURNS);
    unlock_all();
    if (rank == WRITER) {
        write_high();
    }
    unlock_both(WRITER);
}

/* The lock_all comes behind a writer that waits for the reader, which then comes behind a writer
 * that would wait for the lock_all. */
static void reader_goes_downwards(void) {
    step(READER, read_high, RETURNS);
    step(WRITER, write_high, BLOCKS);
    step(LOCKS_ALL, lock_all_and_visit_high, on_ch3() ? MAY_BLOCK : RETURNS);
    step(SECOND_WRITER, write_low, on_ch3() ? MAY_BLOCK : BLOCKS);
    step(READER, read_low, MAY_BLOCK);
    unlock_both(READER);
    step(LOCKS_ALL, unlock_all, RETURNS);
    if (rank == WRITER || rank == SECOND_WRITER) {
        MPI_Win_unlock(rank == WRITER ? HIGH : LOW, win);
    }
}

static void all_at_once(void) {
    for (int round = 0; round < ROUNDS; round++) {
        if (rank == LOCKS_ALL) {
            lock_all_and_visit_high();
            visit_low();
        } else if (rank == WRITER) {
            write_low();
            write_high();
        }
        unlock_all();
        unlock_both(WRITER);
    }
}

static void check(const char* name, void (*scene)(void), int* visits, int low, int high) {
    describe("%s", name);
    *visits = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    scene();
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_EQ(*visits, rank == LOW ? low : rank == HIGH ? high : 0);
}

int main(int argc, char** argv) {
    const bool allocates = strcmp(argv[argc - 1], "allocate") == 0;
    const bool is_native = argc > 1 && strcmp(argv[1], "native") == 0;
    if (is_native) {
        setenv("MPIR_CVAR_DEFAULT_THREAD_LEVEL", "MPI_THREAD_MULTIPLE", 1);
    }
    test_start(6);
    counts_looks = is_native && counters_for(LOOKS) != NULL;
    struct window window = open_window(allocates ? ALLOCATED : CREATED, sizeof(int));
    win = window.win;
    check("reader goes downwards", reader_goes_downwards, window.memory, 2, 3);
    if (!on_ch3()) { /* whose own lock_all takes each lock at the first access */
        check("writer comes first", writer_comes_first, window.memory, 2, 2);
        check("lock_all comes first", lock_all_comes_first, window.memory, 2, 2);
        check("all at once", all_at_once, window.memory, 2 * ROUNDS, 2 * ROUNDS);
    }
    close_window(&window);
    return test_end();
}
