/* Underwood, Levenhagen and Brightwell's experiment: the rate of 8-byte accesses to a distributed
 * array, by the number of ranks that inject them, and RandomAccess.
 * Rows: put_rate/LAYOUT/INJECTORS, get_rate/LAYOUT/INJECTORS, random_access/RANKS, and
 * random_access_hints/RANKS, which promises that all accumulates use one operation.
 * An operation is one access by any rank. */
#include "bench.h"

enum { SLICE = 1024, TABLE = 64 * 1024 }; /* words on each rank */

static uint64_t* own;
static MPI_Win win;

/* Waits until every rank's stores and completed operations are visible to all. */
static void synchronise(void) {
    MPI_Win_sync(win);
    MPI_Barrier(WORLD);
    MPI_Win_sync(win);
}

/* ---- An array that is dealt to the ranks in blocks */

static int block, injectors;
static uint64_t values[SLICE], pass;

static uint64_t element(int index) {
    return pass << 32 | (uint64_t)index;
}

static int owner_of(int index) {
    return index / block % ranks;
}

static MPI_Aint place_of(int index) {
    return index / block / ranks * block + index % block;
}

static int index_at(int place) {
    return (place / block * ranks + rank) * block + place % block;
}

/* Each injector walks the indices that a contiguous layout gives to the next rank. */
static int first_index(void) {
    return (rank + 1) % ranks * SLICE;
}

static void put_slice(int iterations) {
    for (int i = 0; i < iterations; i++) {
        pass++;
        if (rank < injectors) {
            for (int j = 0, index = first_index(); j < SLICE; j++, index++) {
                values[j] = element(index);
                MPI_Put(&values[j], 1, MPI_UINT64_T, owner_of(index), place_of(index), 1,
                        MPI_UINT64_T, win);
            }
            MPI_Win_flush_all(win);
        }
    }
}

static void get_slice(int iterations) {
    for (int i = 0; i < iterations && rank < injectors; i++) {
        for (int j = 0, index = first_index(); j < SLICE; j++, index++) {
            values[j] = 0;
            MPI_Get(&values[j], 1, MPI_UINT64_T, owner_of(index), place_of(index), 1, MPI_UINT64_T,
                    win);
        }
        MPI_Win_flush_all(win);
        for (int j = 0; j < SLICE; j++) {
            CHECK_EQ(values[j], element(first_index() + j));
        }
    }
}

static void rate_rows(const char* layout) {
    if (begin_row("put_rate/%s/%d", layout, injectors)) {
        memset(own, 0, SLICE * sizeof *own);
        synchronise();
        measure(put_slice, SLICE * injectors);
        synchronise();
        for (int place = 0; place < SLICE; place++) {
            int writer = (index_at(place) / SLICE + ranks - 1) % ranks;
            CHECK_EQ(own[place], writer < injectors ? element(index_at(place)) : 0);
        }
        end_row();
    }
    if (begin_row("get_rate/%s/%d", layout, injectors)) {
        pass++;
        for (int place = 0; place < SLICE; place++) {
            own[place] = element(index_at(place));
        }
        synchronise();
        measure(get_slice, SLICE * injectors);
        end_row();
    }
}

/* ---- RandomAccess: exclusive-or into random words of a table, with up to 1,024 outstanding */

static uint64_t updates; /* by each rank so far */

static uint64_t update_of(int origin, uint64_t number) {
    return hash(number * ranks + origin);
}

static void update_table(int iterations) {
    for (int i = 0; i < iterations; i++) {
        for (int j = 0; j < SLICE; j++) {
            values[j] = update_of(rank, updates++);
            MPI_Accumulate(&values[j], 1, MPI_UINT64_T, (int)(values[j] / TABLE % ranks),
                           (MPI_Aint)(values[j] % TABLE), 1, MPI_UINT64_T, MPI_BXOR, win);
        }
        MPI_Win_flush_all(win);
    }
}

/* Applying every update again must restore the table: not one may have been lost. */
static void random_access(void) {
    updates = 0;
    fill(own, TABLE * sizeof *own, rank);
    synchronise();
    measure(update_table, SLICE * ranks);
    synchronise();
    for (int origin = 0; origin < ranks; origin++) {
        for (uint64_t number = 0; number < updates; number++) {
            uint64_t value = update_of(origin, number);
            if ((int)(value / TABLE % ranks) == rank) {
                own[value % TABLE] ^= value;
            }
        }
    }
    CHECK_PATTERN(own, TABLE * sizeof *own, rank);
    end_row();
}

static void open_window(MPI_Info hints) {
    MPI_Win_allocate(TABLE * sizeof *own, sizeof *own, hints, WORLD, &own, &win);
    MPI_Win_lock_all(0, win);
}

static void close_window(void) {
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

int main(int argc, char** argv) {
    static const struct {
        const char* name;
        int block;
    } layouts[] = {{"contiguous", SLICE}, {"cyclic", 1}, {"block_cyclic", 16}};
    bench_start(argc, argv);
    open_window(MPI_INFO_NULL);
    for (int i = 0; i < LENGTH(layouts); i++) {
        block = layouts[i].block;
        for (int power = 1; power < 2 * ranks; power *= 2) {
            injectors = clamp(power, 1, ranks);
            rate_rows(layouts[i].name);
        }
    }
    if (begin_row("random_access/%d", ranks)) {
        random_access();
    }
    close_window();
    if (begin_row("random_access_hints/%d", ranks)) {
        MPI_Info hints;
        MPI_Info_create(&hints);
        MPI_Info_set(hints, "accumulate_ops", "same_op");
        open_window(hints);
        MPI_Info_free(&hints);
        random_access();
        close_window();
    }
    return bench_end();
}
