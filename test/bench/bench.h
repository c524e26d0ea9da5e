/* What the benchmarks share. A benchmark is a series of rows; each prints one line of JSON once
 * every rank has checked its results. All ranks run each row's code:
 *
 *     if (begin_row("latency/%d", bytes)) {
 *         measure(ping_pong, 2);
 *         CHECK(...);
 *         end_row();
 *     }
 */
#pragma once

#define _GNU_SOURCE

#include <dlfcn.h>
#include <fnmatch.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "../mpi/check.h"
#include "verbs_counter.h"

#define WORLD MPI_COMM_WORLD

static const char usage[] =
    "Usage: %s [OPTION]... [ROW]...\n"
    "A ROW is a pattern such as 'latency/*'. Prints each row's nanoseconds per operation.\n"
    "  --seconds S     time each row for about S seconds (default: 0.1)\n"
    "  --check         run each row briefly, and only check its results\n"
    "  --count N       count verbs over about N operations; needs verbs_counter.so preloaded\n"
    "  --packets FILE  with --count, count packets too, by the adapter's counter in FILE\n"
    "  --skip ROW      leave these rows out; may be repeated\n"
    "  --limit S       end the job if a row takes over S seconds\n"
    "  --threads       ask for MPI_THREAD_MULTIPLE\n"
    "  --pin           keep rank N on the Nth of the cores that it may use\n";

static struct {
    double seconds;
    bool check, pin, threads;
    int count;
    unsigned limit;
    const char* packets;
    int argc;
    char** argv;
} options = {.seconds = 0.1};

static char figures[300]; /* of the row in hand, as JSON members */

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Stays out of MPI, as an application does. */
static inline void compute(double seconds) {
    double end = now() + seconds;
    while (now() < end) {
    }
}

/* Untouched, so that rows which are left out cost nothing. */
static inline void* allocate_pages(size_t bytes) {
    void* buffer;
    CHECK_EQ(posix_memalign(&buffer, 4 * KIB, bytes + 1), 0);
    return buffer;
}

static inline int clamp(long long value, int least, int most) {
    return value < least ? least : value > most ? most : (int)value;
}

/* ---- Rows */

static inline bool takes_value(const char* word) {
    return word[0] == '-' && strcmp(word, "--check") != 0 && strcmp(word, "--pin") != 0 &&
           strcmp(word, "--threads") != 0;
}

static inline bool row_is_chosen(const char* name) {
    bool any_named = false, named = false;
    for (int i = 1; i < options.argc; i += takes_value(options.argv[i]) ? 2 : 1) {
        const char* word = options.argv[i];
        if (strcmp(word, "--skip") == 0 && fnmatch(options.argv[i + 1], name, 0) == 0) {
            return false;
        }
        if (word[0] != '-') {
            any_named = true;
            named = named || fnmatch(word, name, 0) == 0;
        }
    }
    return named || !any_named;
}

/* maint/bench starts all libraries' jobs together, and lets one run at a time: see turns.py. */
static inline void await_turn_for_row(int ordinal) {
    const char* path = getenv("BENCH_TURNS");
    if (path == NULL) {
        return;
    }
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    MPI_Barrier(WORLD);
    alarm(0);
    char nothing;
    const int harness = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK_EQ(connect(harness, (struct sockaddr*)&address, sizeof address), 0);
    CHECK(dprintf(harness, "%d %d %s\n", ranks, ordinal, current_case) > 0);
    CHECK_EQ(read(harness, &nothing, 1), 0);
    close(harness);
}

/* The first line tells the harness which row to blame if the job dies. */
__attribute__((format(printf, 1, 2))) static inline bool begin_row(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(current_case, sizeof current_case, format, arguments);
    va_end(arguments);
    static int ordinal;
    ordinal++;
    if (!row_is_chosen(current_case)) {
        return false;
    }
    await_turn_for_row(ordinal);
    if (rank == 0) {
        printf("{\"begin\": \"%s\"}\n", current_case);
        fflush(stdout);
    }
    figures[0] = '\0';
    alarm(options.limit);
    return true;
}

static inline void add_figure(const char* name, double value) {
    size_t used = strlen(figures);
    snprintf(figures + used, sizeof figures - used, ", \"%s\": %.3f", name, value);
}

static inline void end_row(void) {
    MPI_Barrier(WORLD);
    if (rank == 0) {
        printf("{\"row\": \"%s\"%s}\n", current_case, figures);
        fflush(stdout);
    }
}

/* ---- Time */

enum { SAMPLES = 5 };

typedef void (*loop)(int iterations);

static inline double greatest(double own) {
    double found;
    MPI_Allreduce(&own, &found, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return found;
}

static inline int compare_doubles(const void* left, const void* right) {
    double a = *(const double*)left, b = *(const double*)right;
    return (a > b) - (a < b);
}

static inline double median(double* values, int count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count / 2];
}

static inline double seconds_for(loop run, int iterations) {
    MPI_Barrier(WORLD);
    double start = now();
    run(iterations);
    return greatest(now() - start);
}

/* Finding the number of iterations also warms up connections, rings and caches. */
static inline void time_loop(loop run, int operations) {
    const double slice = options.seconds / (SAMPLES + 2);
    double samples[SAMPLES], taken;
    int iterations = 1;
    /* Twice, so that neither a first touch nor an interruption ends the search. */
    while (seconds_for(run, iterations) < slice / 2 ||
           (taken = seconds_for(run, iterations)) < slice / 2) {
        iterations *= 2;
    }
    samples[0] = taken / iterations;
    const int count = taken > options.seconds ? 1 : SAMPLES;
    iterations = clamp((long long)(slice / samples[0]), iterations, INT32_MAX);
    for (int i = 1; i < count; i++) {
        samples[i] = seconds_for(run, iterations) / iterations;
    }
    add_figure("ns", median(samples, count) * 1e9 / operations);
}

/* ---- Counts */

enum { DOORBELLS, VERBS, PACKETS, COUNTS };

/* Rank 0 reads the packet counter, so the ranks must share the adapter. */
static inline void read_counts(double counts[COUNTS]) {
    const struct verbs_counts* posted = dlsym(RTLD_DEFAULT, "verbs_counts");
    if (posted == NULL) {
        FAIL("--count needs LD_PRELOAD=verbs_counter.so; 'maint/bench verbs' sets that up");
    }
    MPI_Barrier(WORLD);
    counts[PACKETS] = 0;
    if (options.packets != NULL && rank == 0) {
        char text[32] = "";
        /* Acknowledgements may still be due, and the kernel caches the count for 10 ms. */
        usleep(50000);
        FILE* file = fopen(options.packets, "r");
        CHECK(file != NULL && fgets(text, sizeof text, file) != NULL);
        fclose(file);
        counts[PACKETS] = strtod(text, NULL);
    }
    counts[DOORBELLS] = (double)posted->doorbells;
    counts[VERBS] = (double)posted->requests;
    if (options.packets != NULL) {
        MPI_Bcast(&counts[PACKETS], 1, MPI_DOUBLE, 0, WORLD);
    }
}

/* The difference of a long and a short run leaves out the barriers between them. */
static inline void count_loop(loop run, int operations) {
    const int iterations = clamp(options.count / operations, 4, INT32_MAX), few = iterations / 4;
    double first[COUNTS], second[COUNTS], third[COUNTS], each[COUNTS];
    run(iterations);
    read_counts(first);
    run(few);
    read_counts(second);
    run(few + iterations);
    read_counts(third);
    for (int i = 0; i < COUNTS; i++) {
        each[i] = (third[i] - 2 * second[i] + first[i]) / iterations / operations;
    }
    MPI_Allreduce(MPI_IN_PLACE, each, PACKETS, MPI_DOUBLE, MPI_SUM, WORLD);
    add_figure("doorbells", each[DOORBELLS]);
    add_figure("verbs", each[VERBS]);
    if (options.packets != NULL) {
        add_figure("packets", each[PACKETS]);
    }
}

/* ---- Measuring a row */

/* Each iteration of the loop performs this many operations. */
static inline void measure(loop run, int operations) {
    if (options.check) {
        run(3);
    } else if (options.count > 0) {
        count_loop(run, operations);
    } else {
        time_loop(run, operations);
    }
    MPI_Barrier(WORLD);
}

/* For a row that times only a part of itself. `once` returns that part's seconds, or 0. */
static inline void measure_part(double (*once)(void)) {
    double samples[SAMPLES];
    bool timed = !options.check && options.count == 0;
    once();
    for (int i = 0; timed && i < SAMPLES; i++) {
        MPI_Barrier(WORLD);
        samples[i] = greatest(once());
    }
    if (timed) {
        add_figure("ns", median(samples, SAMPLES) * 1e9);
    }
    MPI_Barrier(WORLD);
}

/* ---- Start and end */

static inline bool set_option(const char* word, const char* value) {
    char* end;
    double number = strtod(value, &end);
    if (strcmp(word, "--seconds") == 0) {
        options.seconds = number;
    } else if (strcmp(word, "--count") == 0) {
        options.count = (int)number;
    } else if (strcmp(word, "--limit") == 0) {
        options.limit = (unsigned)number;
    } else if (strcmp(word, "--packets") == 0) {
        options.packets = value;
        return true;
    } else {
        return strcmp(word, "--skip") == 0;
    }
    return *end == '\0' && number > 0;
}

static inline void parse_options(int argc, char** argv) {
    options.argc = argc;
    options.argv = argv;
    for (int i = 1; i < argc; i++) {
        const char* word = argv[i];
        options.check = options.check || strcmp(word, "--check") == 0;
        options.pin = options.pin || strcmp(word, "--pin") == 0;
        options.threads = options.threads || strcmp(word, "--threads") == 0;
        if (takes_value(word) && (++i == argc || !set_option(word, argv[i]))) {
            fprintf(stderr, usage, argv[0]);
            exit(2);
        }
    }
}

/* Only this thread: those that MPI_Init started stay free to run anywhere. */
static inline void pin_to_core(void) {
    cpu_set_t allowed, own;
    CHECK_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    CPU_ZERO(&own);
    for (int core = 0, place = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &allowed) && place++ == rank % CPU_COUNT(&allowed)) {
            CPU_SET(core, &own);
        }
    }
    CHECK_EQ(sched_setaffinity(0, sizeof own, &own), 0);
}

static inline void bench_start(int argc, char** argv) {
    parse_options(argc, argv);
    if (options.threads) {
        int level;
        MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
        CHECK_EQ(level, MPI_THREAD_MULTIPLE);
    } else {
        MPI_Init(NULL, NULL);
    }
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    if (ranks < 2) {
        FAIL("this benchmark needs at least 2 ranks");
    }
    if (options.pin) {
        pin_to_core();
    }
}

/* Returns main's result. */
static inline int bench_end(void) {
    if (rank == 0) {
        char version[MPI_MAX_LIBRARY_VERSION_STRING];
        int length;
        MPI_Get_library_version(version, &length);
        printf("{\"done\": true}\nlibrary: %.*s\n", (int)strcspn(version, ",\n"), version);
        fflush(stdout);
    }
    alarm(options.limit);
    MPI_Finalize();
    return 0;
}
