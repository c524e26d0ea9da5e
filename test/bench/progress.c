/* What goes on while a rank is outside MPI, and what that costs. For two ranks.
 *
 *   away/CASE                 rank 1's wait for 4 MiB, while rank 0 starts its side and sleeps
 *   computing/SIDE/BYTES      how much of a transfer overlaps with that side's computing
 *   wakeups/PATTERN/BYTES     of ib-rma's service thread, for 1,000 blocking operations
 *   unmatched/BYTES           how much computing is slowed by receives that nothing matches
 *   stencil/ORDER/LOAD        a Jacobi step, with its halo exchanged before or during the interior
 */
#include "bench.h"

#include <dirent.h>

enum { MOST_BYTES = 16 * MIB, AWAY_BYTES = 4 * MIB, WINDOW = 50, UNMATCHED_TAG = 1 };

static int peer, bytes;
static char *outgoing, *incoming;
static uint64_t seed;

static void prepare(size_t extent) {
    seed += 2;
    fill(outgoing, extent, seed + rank);
    erase(incoming, extent);
}

static int samples(int when_timed) {
    return options.check ? 1 : when_timed;
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): requests pass between functions */

/* ---- The partner's wait */

enum away_case { IRECV, ISEND_VECTOR, IALLREDUCE, IBCAST_ROOT, IBCAST_LEAF, IALLTOALL, AWAY_CASES };
enum { WORD = sizeof(uint64_t), WORDS = AWAY_BYTES / WORD, HALF = AWAY_BYTES / 2 };

static MPI_Datatype every_other_word;

static MPI_Request start_case(enum away_case which) {
    MPI_Request request;
    const int root = which == IBCAST_ROOT ? 0 : 1;
    if (which == IALLREDUCE) {
        MPI_Iallreduce(outgoing, incoming, WORDS, MPI_UINT64_T, MPI_SUM, WORLD, &request);
    } else if (which == IALLTOALL) {
        MPI_Ialltoall(outgoing, HALF, MPI_BYTE, incoming, HALF, MPI_BYTE, WORLD, &request);
    } else if (which == IBCAST_ROOT || which == IBCAST_LEAF) {
        MPI_Ibcast(rank == root ? outgoing : incoming, WORDS, MPI_UINT64_T, root, WORLD, &request);
    } else if (rank == (which == IRECV ? 0 : 1)) {
        MPI_Irecv(incoming, WORDS, MPI_UINT64_T, peer, 0, WORLD, &request);
    } else if (which == IRECV) {
        MPI_Isend(outgoing, WORDS, MPI_UINT64_T, peer, 0, WORLD, &request);
    } else {
        MPI_Isend(outgoing, 1, every_other_word, peer, 0, WORLD, &request);
    }
    return request;
}

static uint64_t expected_word(enum away_case which, size_t offset) {
    switch (which) {
        case ISEND_VECTOR:
            return pattern_word(seed + peer, 2 * offset);
        case IALLREDUCE:
            return pattern_word(seed, offset) + pattern_word(seed + 1, offset);
        case IALLTOALL:
            return pattern_word(seed + offset / HALF, (size_t)rank * HALF + offset % HALF);
        default:
            return pattern_word(seed + peer, offset);
    }
}

static void check_case(enum away_case which) {
    const int only_sender = which == IRECV || which == IBCAST_LEAF          ? 1
                            : which == ISEND_VECTOR || which == IBCAST_ROOT ? 0
                                                                            : -1;
    for (size_t word = 0; rank != only_sender && word < WORDS; word++) {
        CHECK(((const uint64_t*)incoming)[word] == expected_word(which, word * WORD));
    }
}

/* Only the receive has a head start. For the others it would hide work from rank 1's clock. */
static double partners_wait(enum away_case which, useconds_t sleep) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Barrier(WORLD);
    if (rank == 0 && which == IRECV) {
        request = start_case(which);
    }
    (rank == 0 ? give_turn : await_turn)(peer);
    const double start = now();
    if (request == MPI_REQUEST_NULL) {
        request = start_case(which);
    }
    if (rank == 0 && sleep != 0) {
        usleep(sleep);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return greatest(rank == 1 ? now() - start : 0);
}

static double median_wait(enum away_case which, useconds_t sleep, int count) {
    double waits[SAMPLES];
    for (int i = 0; i < count; i++) {
        waits[i] = partners_wait(which, sleep);
    }
    return median(waits, count);
}

static void away_rows(void) {
    static const char* const names[] = {"irecv",       "isend_vector", "iallreduce",
                                        "ibcast_root", "ibcast_leaf",  "ialltoall"};
    MPI_Type_vector(WORDS, 1, 2, MPI_UINT64_T, &every_other_word);
    MPI_Type_commit(&every_other_word);
    for (enum away_case which = 0; which < AWAY_CASES; which++) {
        if (begin_row("away/%s", names[which])) {
            prepare(2 * (size_t)AWAY_BYTES);
            partners_wait(which, 0);
            add_figure("transfer_ns", 1e9 * median_wait(which, 0, samples(SAMPLES)));
            erase(incoming, AWAY_BYTES);
            add_figure("ns", 1e9 * median_wait(which, options.check ? 2000 : 100000, samples(3)));
            check_case(which);
            end_row();
        }
    }
    MPI_Type_free(&every_other_word);
}

/* ---- Overlap */

static double steps_per_second;

static void take_steps(long steps) {
    static volatile uint64_t state;
    uint64_t value = state;
    while (steps-- > 0) {
        value = hash(value);
    }
    state = value;
}

/* Before MPI_Init, so that no library's thread has a part in it. */
static void calibrate(void) {
    enum { STEPS = 50000, TRIES = 31 };
    double rates[TRIES];
    for (int i = 0; i < TRIES; i++) {
        const double start = now();
        take_steps(STEPS);
        rates[i] = STEPS / (now() - start);
    }
    steps_per_second = median(rates, TRIES);
}

/* Unlike compute(), this takes longer if it has to share its core. */
static void work(double seconds) {
    take_steps((long)(seconds * steps_per_second));
}

/* Returns the time that the transfer adds to the computing of rank `busy`. Rank 0 sends, and only
 * after the receive is posted. */
static double exposed_time(int busy, double seconds, bool is_fixed_work) {
    MPI_Request request;
    MPI_Barrier(WORLD);
    if (rank == 0) {
        await_turn(1);
    }
    const double start = now();
    if (rank == 0) {
        MPI_Isend(outgoing, bytes, MPI_BYTE, 1, 0, WORLD, &request);
    } else {
        MPI_Irecv(incoming, bytes, MPI_BYTE, 0, 0, WORLD, &request);
        give_turn(0);
    }
    const double posted = now();
    if (rank == busy) {
        (is_fixed_work ? work : compute)(seconds);
    }
    const double computed = is_fixed_work ? seconds : now() - posted;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return greatest(rank == busy ? now() - start - computed : 0);
}

static void measure_overlap(int busy) {
    enum { TRANSFERS = 11 };
    double alone[TRANSFERS], by_clock[TRANSFERS], by_work[TRANSFERS];
    const int count = samples(TRANSFERS);
    exposed_time(busy, 0, false);
    for (int i = 0; i < count; i++) {
        alone[i] = exposed_time(busy, 0, false);
    }
    const double transfer = median(alone, count);
    erase(incoming, bytes);
    for (int i = 0; i < count; i++) {
        by_clock[i] = exposed_time(busy, transfer, false);
        by_work[i] = exposed_time(busy, transfer, true);
    }
    add_figure("transfer_ns", 1e9 * transfer);
    add_figure("overlap", 1 - median(by_clock, count) / transfer);
    add_figure("overlap_of_work", 1 - median(by_work, count) / transfer);
}

static void overlap_rows(void) {
    for (int busy = 0; busy < 2; busy++) {
        for (bytes = MIB; bytes <= MOST_BYTES; bytes *= 4) {
            if (begin_row("computing/%s/%d", busy == 0 ? "sender" : "receiver", bytes)) {
                prepare(bytes);
                measure_overlap(busy);
                if (rank == 1) {
                    CHECK_PATTERN(incoming, bytes, seed);
                }
                end_row();
            }
        }
    }
}

/* ---- Wake-ups */

static void ping_pong(int messages) {
    for (int i = 0; i < messages; i++) {
        if (i % 2 == rank) {
            MPI_Send(outgoing, bytes, MPI_BYTE, peer, 0, WORLD);
        } else {
            MPI_Recv(incoming, bytes, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
        }
    }
}

static void stream(int messages) {
    MPI_Request requests[WINDOW];
    for (int sent = 0; sent < messages; sent += WINDOW) {
        for (int i = 0; i < WINDOW; i++) {
            if (rank == 0) {
                MPI_Isend(outgoing, bytes, MPI_BYTE, 1, 0, WORLD, &requests[i]);
            } else {
                MPI_Irecv(incoming, bytes, MPI_BYTE, 0, 0, WORLD, &requests[i]);
            }
        }
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
        (rank == 1 ? give_turn : await_turn)(peer);
    }
}

/* Each kind in turn. */
static void collectives(int calls) {
    for (int i = 0; i < calls; i += 4) {
        MPI_Allreduce(outgoing, incoming, bytes / WORD, MPI_UINT64_T, MPI_SUM, WORLD);
        MPI_Alltoall(outgoing, bytes / 2, MPI_BYTE, incoming, bytes / 2, MPI_BYTE, WORLD);
        MPI_Barrier(WORLD);
        MPI_Bcast(rank == 0 ? outgoing : incoming, bytes, MPI_BYTE, 0, WORLD);
    }
}

static void wakeup_rows(void) {
    static const struct {
        const char* name;
        loop run;
    } patterns[] = {{"ping_pong", ping_pong}, {"stream", stream}, {"collectives", collectives}};
    static const int sizes[] = {8, 32 * KIB, MIB};
    for (int i = 0; counter_count != 0 && i < LENGTH(patterns) * LENGTH(sizes); i++) {
        const loop run = patterns[i / LENGTH(sizes)].run;
        bytes = sizes[i % LENGTH(sizes)];
        if (begin_row("wakeups/%s/%d", patterns[i / LENGTH(sizes)].name, bytes)) {
            const int operations = options.check ? WINDOW : bytes < MIB ? 20000 : 4000;
            prepare(bytes);
            run(operations / 20);
            mark_counters();
            run(operations);
            add_figure("wakeups", greatest(1e3 * (double)counted("service_wakeups") / operations));
            if (rank == 1) {
                CHECK_PATTERN(incoming, bytes, seed);
            }
            end_row();
        }
    }
}

/* ---- Receives that nothing matches */

static double cpu_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void measure_slowdown(void) {
    enum { RECEIVES = MOST_BYTES / MIB };
    MPI_Request requests[RECEIVES];
    double slowdowns[SAMPLES];
    const double seconds = options.check ? 0.002 : 0.02;
    MPI_Barrier(WORLD);
    compute(seconds); /* until what the last row left behind is over */
    mark_counters();
    for (int i = 0; i < RECEIVES; i++) {
        MPI_Irecv(incoming + (size_t)i * MIB, bytes, MPI_BYTE, peer, UNMATCHED_TAG, WORLD,
                  &requests[i]);
    }
    for (int i = 0; i < samples(SAMPLES); i++) {
        const double start = now(), cpu_start = cpu_seconds();
        work(seconds);
        slowdowns[i] = (now() - start) / (cpu_seconds() - cpu_start) - 1;
    }
    if (counter_count != 0) {
        add_figure("wakeups", greatest((double)counted("service_wakeups")));
    }
    add_figure("slowdown", greatest(median(slowdowns, samples(SAMPLES))));
    for (int i = 0; i < RECEIVES; i++) {
        MPI_Status status;
        int is_cancelled;
        MPI_Cancel(&requests[i]);
        MPI_Wait(&requests[i], &status);
        MPI_Test_cancelled(&status, &is_cancelled);
        CHECK(is_cancelled);
    }
}

/* ---- A stencil on a cylinder, of which each rank has a band. A cell's value is its column plus
 * the number of steps, so that a stale or misplaced halo shows. */

enum { COLUMNS = 32 * KIB, BAND = 16 };

static double (*cells)[COLUMNS], (*next_cells)[COLUMNS];
static bool overlaps, is_uneven;
static int steps;

static void relax(int first_row, int last_row) {
    for (int row = first_row; row <= last_row; row++) {
        const double *above = cells[row - 1], *own = cells[row], *below = cells[row + 1];
        double* result = next_cells[row];
        result[0] = (above[0] + below[0]) / 2 + 1;
        for (int i = 1; i < COLUMNS - 1; i++) {
            result[i] = (above[i] + below[i] + own[i - 1] + own[i + 1]) / 4 + 1;
        }
        result[COLUMNS - 1] = (above[COLUMNS - 1] + below[COLUMNS - 1]) / 2 + 1;
    }
}

static void stencil(int iterations) {
    for (const int last = steps + iterations; steps < last; steps++) {
        MPI_Request requests[4];
        MPI_Irecv(cells[0], COLUMNS, MPI_DOUBLE, peer, 0, WORLD, &requests[0]);
        MPI_Irecv(cells[BAND + 1], COLUMNS, MPI_DOUBLE, peer, 1, WORLD, &requests[1]);
        MPI_Isend(cells[BAND], COLUMNS, MPI_DOUBLE, peer, 0, WORLD, &requests[2]);
        MPI_Isend(cells[1], COLUMNS, MPI_DOUBLE, peer, 1, WORLD, &requests[3]);
        if (!overlaps) {
            MPI_Waitall(LENGTH(requests), requests, MPI_STATUSES_IGNORE);
        }
        for (int sweeps = is_uneven && steps % 2 == rank ? 3 : 1; sweeps > 0; sweeps--) {
            relax(2, BAND - 1);
        }
        if (overlaps) {
            MPI_Waitall(LENGTH(requests), requests, MPI_STATUSES_IGNORE);
        }
        relax(1, 1);
        relax(BAND, BAND);
        void* old = cells;
        cells = next_cells;
        next_cells = old;
    }
}

static void stencil_rows(void) {
    for (int variant = 0; variant < 4; variant++) {
        overlaps = variant % 2;
        is_uneven = variant / 2;
        if (begin_row("stencil/%s/%s", overlaps ? "during" : "before",
                      is_uneven ? "uneven" : "even")) {
            cells = (void*)outgoing;
            next_cells = (void*)incoming;
            steps = 0;
            for (int i = 0; i < BAND * COLUMNS; i++) {
                cells[1 + i / COLUMNS][i % COLUMNS] = i % COLUMNS;
            }
            measure(stencil, 1);
            for (int i = 0; i < BAND * COLUMNS; i++) {
                CHECK(cells[1 + i / COLUMNS][i % COLUMNS] == i % COLUMNS + steps);
            }
            end_row();
        }
    }
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

/* As under a launcher that binds ranks to cores: no core is set aside for a library's threads. */
static void confine_other_threads(void) {
    cpu_set_t own;
    CHECK_EQ(sched_getaffinity(0, sizeof own, &own), 0);
    DIR* threads = opendir("/proc/self/task");
    CHECK(threads != NULL);
    for (const struct dirent* thread; (thread = readdir(threads)) != NULL;) {
        sched_setaffinity((pid_t)strtol(thread->d_name, NULL, 10), sizeof own, &own);
    }
    closedir(threads);
}

int main(int argc, char** argv) {
    calibrate();
    bench_start(argc, argv);
    CHECK_EQ(ranks, 2);
    if (options.pin) {
        confine_other_threads();
    }
#ifdef MPICH_VERSION
    int provided;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    find_counters();
#endif
    peer = 1 - rank;
    outgoing = allocate_pages(MOST_BYTES);
    incoming = allocate_pages(MOST_BYTES);
    away_rows();
    overlap_rows();
    wakeup_rows();
    for (int is_long = 0; is_long < 2; is_long++) {
        bytes = is_long ? MIB : 8;
        if (begin_row("unmatched/%d", bytes)) {
            measure_slowdown();
            end_row();
        }
    }
    stencil_rows();
    free(incoming);
    free(outgoing);
#ifdef MPICH_VERSION
    MPI_T_pvar_session_free(&counter_session);
    MPI_T_finalize();
#endif
    return bench_end();
}
