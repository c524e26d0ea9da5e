/* Gropp and Thakur's experiment: a halo exchange with 2, 4 and 8 neighbours, by send and receive
 * and by put under each kind of synchronisation, with and without the standard's hints.
 * Rows: halo/MODE/NEIGHBOURS/BYTES. An operation is one whole exchange. */
#include "bench.h"

enum { MOST_NEIGHBOURS = 8 };

static int neighbours, bytes;
static int neighbour[MOST_NEIGHBOURS]; /* directions 2k and 2k + 1 are opposite */
static MPI_Group neighbourhood;
static char* edges;
/* Exchanges alternate between two halos, so that a neighbour which is one exchange ahead does not
 * overwrite what is being read. */
static char* halos[2];
static MPI_Win windows[2];
static uint64_t step;

/* On a ring. Where the ranks are few, several directions lead to the same one. */
static void find_neighbours(void) {
    int distinct[MOST_NEIGHBOURS], count = 0;
    for (int direction = 0; direction < neighbours; direction++) {
        int distance = 1 + direction / 2 % (ranks - 1), seen = 0;
        neighbour[direction] = (rank + (direction % 2 ? ranks - distance : distance)) % ranks;
        while (seen < count && distinct[seen] != neighbour[direction]) {
            seen++;
        }
        if (seen == count) {
            distinct[count++] = neighbour[direction];
        }
    }
    MPI_Group world;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, count, distinct, &neighbourhood);
    MPI_Group_free(&world);
}

static uint64_t* first_word(char* buffer, int direction) {
    return (uint64_t*)(buffer + (size_t)direction * bytes);
}

/* Returns the window of the new step. */
static MPI_Win begin_step(void) {
    step++;
    for (int direction = 0; direction < neighbours; direction++) {
        *first_word(edges, direction) = step;
    }
    return windows[step % 2];
}

static void end_step(void) {
    for (int direction = 0; direction < neighbours; direction++) {
        CHECK_EQ(*first_word(halos[step % 2], direction), step);
    }
}

static void put_edge(int direction, MPI_Win win) {
    MPI_Put(first_word(edges, direction), bytes, MPI_BYTE, neighbour[direction],
            (MPI_Aint)(direction ^ 1) * bytes, bytes, MPI_BYTE, win);
}

static void put_edges(MPI_Win win) {
    for (int direction = 0; direction < neighbours; direction++) {
        put_edge(direction, win);
    }
}

/* ---- The modes */

static bool hints;

static int hint(int assertions) {
    return hints ? assertions : 0;
}

static void by_messages(int iterations) {
    MPI_Request requests[2 * MOST_NEIGHBOURS];
    for (int i = 0; i < iterations; i++) {
        begin_step();
        for (int direction = 0; direction < neighbours; direction++) {
            MPI_Irecv(first_word(halos[step % 2], direction), bytes, MPI_BYTE, neighbour[direction],
                      direction ^ 1, WORLD, &requests[direction]);
        }
        for (int direction = 0; direction < neighbours; direction++) {
            MPI_Isend(first_word(edges, direction), bytes, MPI_BYTE, neighbour[direction],
                      direction, WORLD, &requests[neighbours + direction]);
        }
        MPI_Waitall(2 * neighbours, requests, MPI_STATUSES_IGNORE);
        end_step();
    }
}

static void by_fence(int iterations) {
    for (int i = 0; i < iterations; i++) {
        MPI_Win win = begin_step();
        MPI_Win_fence(hint(MPI_MODE_NOPRECEDE | MPI_MODE_NOSTORE), win);
        put_edges(win);
        MPI_Win_fence(hint(MPI_MODE_NOSUCCEED | MPI_MODE_NOSTORE | MPI_MODE_NOPUT), win);
        end_step();
    }
}

static void access_and_wait(MPI_Win win) {
    MPI_Win_start(neighbourhood, hint(MPI_MODE_NOCHECK), win);
    put_edges(win);
    MPI_Win_complete(win);
    MPI_Win_wait(win);
    end_step();
}

static void by_pscw(int iterations) {
    for (int i = 0; i < iterations; i++) {
        MPI_Win win = begin_step();
        MPI_Win_post(neighbourhood, 0, win);
        access_and_wait(win);
    }
}

/* MPI_MODE_NOCHECK promises that the post came first. Each step posts the next step's window
 * before it completes its own, so the neighbours know that by the end of their wait. */
static void by_pscw_posted_ahead(int iterations) {
    const int assertions = MPI_MODE_NOCHECK | MPI_MODE_NOSTORE;
    MPI_Win_post(neighbourhood, assertions, windows[(step + 1) % 2]);
    MPI_Barrier(WORLD);
    for (int i = 0; i < iterations; i++) {
        MPI_Win win = begin_step();
        if (i + 1 < iterations) {
            MPI_Win_post(neighbourhood, assertions, windows[(step + 1) % 2]);
        }
        access_and_wait(win);
    }
}

static void by_locks(int iterations) {
    for (int i = 0; i < iterations; i++) {
        MPI_Win win = begin_step();
        for (int direction = 0; direction < neighbours; direction++) {
            MPI_Win_lock(MPI_LOCK_SHARED, neighbour[direction], hint(MPI_MODE_NOCHECK), win);
            put_edge(direction, win);
            MPI_Win_unlock(neighbour[direction], win);
        }
        MPI_Barrier(WORLD);
        end_step();
    }
}

static void by_flush(int iterations) {
    MPI_Win_lock_all(hint(MPI_MODE_NOCHECK), windows[0]);
    MPI_Win_lock_all(hint(MPI_MODE_NOCHECK), windows[1]);
    for (int i = 0; i < iterations; i++) {
        MPI_Win win = begin_step();
        put_edges(win);
        MPI_Win_flush_all(win);
        MPI_Barrier(WORLD);
        MPI_Win_sync(win);
        end_step();
    }
    MPI_Win_unlock_all(windows[0]);
    MPI_Win_unlock_all(windows[1]);
}

static const struct mode {
    const char* name;
    loop run;
    bool hints, locks;
} modes[] = {
    {"messages", by_messages, false, false},
    {"fence", by_fence, false, false},
    {"fence_hints", by_fence, true, false},
    {"pscw", by_pscw, false, false},
    {"pscw_hints", by_pscw_posted_ahead, true, false},
    {"lock", by_locks, false, true},
    {"lock_hints", by_locks, true, true},
    {"flush", by_flush, false, true},
    {"flush_hints", by_flush, true, true},
};

/* ---- Rows */

enum { MOST_BYTES = 64 * KIB, HALO_BYTES = MOST_NEIGHBOURS * MOST_BYTES };

static void create_windows(const struct mode* mode) {
    MPI_Info info;
    MPI_Info_create(&info);
    if (mode->hints) {
        MPI_Info_set(info, "same_size", "true");
        MPI_Info_set(info, "same_disp_unit", "true");
        MPI_Info_set(info, "no_locks", mode->locks ? "false" : "true");
    }
    for (int i = 0; i < 2; i++) {
        if (mode->hints) {
            MPI_Alloc_mem(HALO_BYTES, MPI_INFO_NULL, &halos[i]);
        } else {
            halos[i] = allocate_pages(HALO_BYTES);
        }
        erase(halos[i], HALO_BYTES);
        MPI_Win_create(halos[i], HALO_BYTES, 1, info, WORLD, &windows[i]);
    }
    MPI_Info_free(&info);
    hints = mode->hints;
}

static void free_windows(void) {
    for (int i = 0; i < 2; i++) {
        MPI_Win_free(&windows[i]);
        if (hints) {
            MPI_Free_mem(halos[i]);
        } else {
            free(halos[i]);
        }
        halos[i] = NULL;
    }
}

static void run_row(const struct mode* mode) {
    const uint64_t seed = step * ranks * MOST_NEIGHBOURS;
    const int rest = bytes - (int)sizeof step;
    if (halos[0] == NULL) {
        create_windows(mode);
    }
    find_neighbours();
    for (int direction = 0; direction < neighbours; direction++) {
        fill(first_word(edges, direction) + 1, rest, seed + rank * MOST_NEIGHBOURS + direction);
    }
    measure(mode->run, 1);
    for (int direction = 0; direction < neighbours; direction++) {
        CHECK_PATTERN(first_word(halos[step % 2], direction) + 1, rest,
                      seed + neighbour[direction] * MOST_NEIGHBOURS + (direction ^ 1));
    }
    MPI_Group_free(&neighbourhood);
    end_row();
}

int main(int argc, char** argv) {
    static const int sizes[] = {16, 128, KIB, 8 * KIB, MOST_BYTES};
    bench_start(argc, argv);
    edges = allocate_pages(HALO_BYTES);
    for (const struct mode* mode = modes; mode < modes + LENGTH(modes); mode++) {
        for (neighbours = 2; neighbours <= MOST_NEIGHBOURS; neighbours *= 2) {
            for (int i = 0; i < LENGTH(sizes); i++) {
                bytes = sizes[i];
                if (begin_row("halo/%s/%d/%d", mode->name, neighbours, bytes)) {
                    run_row(mode);
                }
            }
        }
        if (halos[0] != NULL) {
            free_windows();
        }
    }
    free(edges);
    return bench_end();
}
