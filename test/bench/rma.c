/* Each RMA operation and synchronisation, from rank 0 to rank 1.
 *   put/BYTES, get/BYTES, accumulate/BYTES, get_accumulate/BYTES   one operation and a flush
 *   rput, rget, fetch_and_op, compare_and_swap                     8 bytes, likewise
 *   put_scattered, get_scattered   one of 64 8-byte operations that share a flush
 *   put_vector/BLOCK               64 KiB into blocks of that many bytes, and a flush
 *   epoch/KIND                     a whole epoch that holds one 8-byte put
 *   win_create                     MPI_Win_create of 64 KiB, and MPI_Win_free
 *   busy_target                    lock, put, accumulate, fetch_and_op and unlock, while the
 *                                  target computes for 2 ms
 */
#include "bench.h"

enum { WINDOW_BYTES = 4 * MIB, TARGET = 1, SCATTERED = 64, VECTOR_BYTES = 64 * KIB };

static MPI_Win win;
static MPI_Group other;
static char *exposed, *local;
static double* fetched;
static int bytes;
static int64_t calls; /* of the row's operation, on the origin */
static uint64_t seed;

/* ---- Operations */

static void put(void) {
    MPI_Put(local, bytes, MPI_BYTE, TARGET, 0, bytes, MPI_BYTE, win);
}

static void get(void) {
    MPI_Get(local, bytes, MPI_BYTE, TARGET, 0, bytes, MPI_BYTE, win);
}

static void rput(void) {
    MPI_Request request;
    MPI_Rput(local, bytes, MPI_BYTE, TARGET, 0, bytes, MPI_BYTE, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void rget(void) {
    MPI_Request request;
    MPI_Rget(local, bytes, MPI_BYTE, TARGET, 0, bytes, MPI_BYTE, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Covers every word, but never two neighbours in a row. */
static int scattered_offset(int index) {
    return index * 27 % SCATTERED * 8;
}

static void put_scattered(void) {
    for (int i = 0; i < SCATTERED; i++) {
        int offset = scattered_offset(i);
        MPI_Put(local + offset, 8, MPI_BYTE, TARGET, offset, 8, MPI_BYTE, win);
    }
}

static void get_scattered(void) {
    for (int i = 0; i < SCATTERED; i++) {
        int offset = scattered_offset(i);
        MPI_Get(local + offset, 8, MPI_BYTE, TARGET, offset, 8, MPI_BYTE, win);
    }
}

static MPI_Datatype vector;
static int block;

static void put_vector(void) {
    MPI_Put(local, VECTOR_BYTES / 8, MPI_DOUBLE, TARGET, 0, 1, vector, win);
}

static void accumulate(void) {
    MPI_Accumulate(local, bytes / 8, MPI_DOUBLE, TARGET, 0, bytes / 8, MPI_DOUBLE, MPI_SUM, win);
}

static void get_accumulate(void) {
    MPI_Get_accumulate(local, bytes / 8, MPI_DOUBLE, fetched, bytes / 8, MPI_DOUBLE, TARGET, 0,
                       bytes / 8, MPI_DOUBLE, MPI_SUM, win);
}

static int64_t previous;

static void fetch_and_op(void) {
    static const int64_t one = 1;
    MPI_Fetch_and_op(&one, &previous, MPI_INT64_T, TARGET, 0, MPI_SUM, win);
}

static void compare_and_swap(void) {
    static int64_t next;
    next = calls + 1;
    MPI_Compare_and_swap(&next, &calls, &previous, MPI_INT64_T, TARGET, 0, win);
}

static void (*operation)(void);

static void operate_and_flush(int iterations) {
    for (int i = 0; i < iterations && rank == 0; i++) {
        operation();
        MPI_Win_flush(TARGET, win);
        calls++;
    }
}

/* ---- Checks, on both sides. The window starts as zeros, unless it is to be read. */

static void check_written(void) {
    CHECK(rank != TARGET || first_wrong(exposed, bytes, seed) == -1);
}

static void check_read(void) {
    CHECK(rank != 0 || first_wrong(local, bytes, seed) == -1);
}

static void check_vector(void) {
    for (int offset = 0; offset < VECTOR_BYTES && rank == TARGET; offset += block) {
        CHECK(memcmp(exposed + 2 * offset, local + offset, block) == 0);
    }
}

static void check_sums(void) {
    for (int i = 0; i < bytes / 8; i++) {
        CHECK(rank != TARGET || ((double*)exposed)[i] == (double)calls);
        CHECK(rank != 0 || operation != get_accumulate || fetched[i] == (double)(calls - 1));
    }
}

static void check_counter(void) {
    CHECK(rank != TARGET || *(int64_t*)exposed == calls);
    CHECK(rank != 0 || previous == calls - 1);
}

/* ---- Rows */

static void prepare(void (*check)(void)) {
    calls = 0;
    fill(local, bytes, ++seed);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
    memset(exposed, 0, bytes);
    if (check == check_read) {
        memcpy(exposed, local, bytes);
        erase(local, bytes);
    }
    MPI_Win_unlock(rank, win);
    for (int i = 0; check == check_sums && i < bytes / 8; i++) {
        ((double*)local)[i] = 1;
    }
    MPI_Barrier(WORLD);
}

static void conclude(void (*check)(void)) {
    MPI_Bcast(&calls, 1, MPI_INT64_T, 0, WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    check();
    MPI_Win_unlock(rank, win);
    end_row();
}

static void flushed_row(void (*perform)(void), int size, int operations, void (*check)(void)) {
    operation = perform;
    bytes = size;
    prepare(check);
    MPI_Win_lock_all(0, win);
    measure(operate_and_flush, operations);
    MPI_Win_unlock_all(win);
    conclude(check);
}

static void operation_rows(void) {
    static const int sizes[] = {8, 512, 8 * KIB, 128 * KIB, MIB, WINDOW_BYTES};
    static const struct {
        const char* name;
        void (*perform)(void), (*check)(void);
        int bytes, operations;
    } rows[] = {
        {"put", put, check_written, WINDOW_BYTES, 0},
        {"get", get, check_read, WINDOW_BYTES, 0},
        {"accumulate", accumulate, check_sums, 128 * KIB, 0},
        {"get_accumulate", get_accumulate, check_sums, 128 * KIB, 0},
        {"rput", rput, check_written, 8, 1},
        {"rget", rget, check_read, 8, 1},
        {"fetch_and_op", fetch_and_op, check_counter, 8, 1},
        {"compare_and_swap", compare_and_swap, check_counter, 8, 1},
        {"put_scattered", put_scattered, check_written, SCATTERED * 8, SCATTERED},
        {"get_scattered", get_scattered, check_read, SCATTERED * 8, SCATTERED},
    };
    for (int i = 0; i < LENGTH(rows); i++) {
        const bool every_size = rows[i].operations == 0;
        for (int j = 0; every_size && j < LENGTH(sizes) && sizes[j] <= rows[i].bytes; j++) {
            if (begin_row("%s/%d", rows[i].name, sizes[j])) {
                flushed_row(rows[i].perform, sizes[j], 1, rows[i].check);
            }
        }
        if (!every_size && begin_row("%s", rows[i].name)) {
            flushed_row(rows[i].perform, rows[i].bytes, rows[i].operations, rows[i].check);
        }
    }
    for (block = 8; block <= 8 * KIB; block *= 32) {
        if (begin_row("put_vector/%d", block)) {
            MPI_Type_vector(VECTOR_BYTES / block, block / 8, block / 4, MPI_DOUBLE, &vector);
            MPI_Type_commit(&vector);
            flushed_row(put_vector, VECTOR_BYTES, 1, check_vector);
            MPI_Type_free(&vector);
        }
    }
}

/* ---- Epochs */

static void lock_epochs(int iterations, int kind) {
    for (int i = 0; i < iterations && rank == 0; i++) {
        MPI_Win_lock(kind, TARGET, 0, win);
        put();
        MPI_Win_unlock(TARGET, win);
    }
}

static void exclusive_epochs(int iterations) {
    lock_epochs(iterations, MPI_LOCK_EXCLUSIVE);
}

static void shared_epochs(int iterations) {
    lock_epochs(iterations, MPI_LOCK_SHARED);
}

static void lock_all_epochs(int iterations) {
    for (int i = 0; i < iterations && rank == 0; i++) {
        MPI_Win_lock_all(0, win);
        put();
        MPI_Win_unlock_all(win);
    }
}

static void pscw_epochs(int iterations) {
    for (int i = 0; i < iterations; i++) {
        if (rank == 0) {
            MPI_Win_start(other, 0, win);
            put();
            MPI_Win_complete(win);
        } else if (rank == TARGET) {
            MPI_Win_post(other, 0, win);
            MPI_Win_wait(win);
        }
    }
}

static void fence_epochs(int iterations) {
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    for (int i = 0; i < iterations; i++) {
        if (rank == 0) {
            put();
        }
        MPI_Win_fence(i + 1 == iterations ? MPI_MODE_NOSUCCEED : 0, win);
    }
}

static double epoch_on_busy_target(void) {
    static const int64_t one = 1;
    if (rank != 0) {
        compute(2e-3);
        return 0;
    }
    compute(1e-4); /* until the target has surely left MPI */
    double start = now();
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, win);
    MPI_Put(local, 8, MPI_BYTE, TARGET, bytes, 8, MPI_BYTE, win);
    accumulate();
    MPI_Fetch_and_op(&one, &previous, MPI_INT64_T, TARGET, bytes + 8, MPI_SUM, win);
    MPI_Win_unlock(TARGET, win);
    calls++;
    return now() - start;
}

static void epoch_rows(void) {
    static const struct {
        const char* name;
        loop run;
    } rows[] = {{"exclusive", exclusive_epochs},
                {"shared", shared_epochs},
                {"lock_all", lock_all_epochs},
                {"pscw", pscw_epochs},
                {"fence", fence_epochs}};
    bytes = 8;
    for (int i = 0; i < LENGTH(rows); i++) {
        if (begin_row("epoch/%s", rows[i].name)) {
            prepare(check_written);
            measure(rows[i].run, 1);
            conclude(check_written);
        }
    }
    if (begin_row("busy_target")) {
        operation = accumulate;
        bytes = 64 * 8;
        prepare(check_sums);
        measure_part(epoch_on_busy_target);
        conclude(check_sums);
    }
}

static void create_and_free(int iterations) {
    for (int i = 0; i < iterations; i++) {
        MPI_Win_create(exposed, VECTOR_BYTES, 1, MPI_INFO_NULL, WORLD, &win);
        CHECK(win != MPI_WIN_NULL);
        MPI_Win_free(&win);
    }
}

int main(int argc, char** argv) {
    MPI_Group world;
    bench_start(argc, argv);
    const int peer = rank == 0 ? TARGET : 0;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &peer, &other);
    local = allocate_pages(WINDOW_BYTES);
    fetched = allocate_pages(128 * KIB);
    exposed = allocate_pages(WINDOW_BYTES);
    MPI_Win_create(exposed, WINDOW_BYTES, 1, MPI_INFO_NULL, WORLD, &win);
    operation_rows();
    epoch_rows();
    MPI_Win_free(&win);
    if (begin_row("win_create")) {
        measure(create_and_free, 1);
        end_row();
    }
    MPI_Group_free(&other);
    MPI_Group_free(&world);
    free(exposed);
    free(fetched);
    free(local);
    return bench_end();
}
