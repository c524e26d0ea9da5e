// Odd windows, many windows, many regions, memory that cannot be pinned, and accesses outside.
//
// RUN: ranks=2 on=ib,adversarial args='1000 20000' ours
// RUN: name=pinned ranks=2 on=rxe args='100 500' ours
// RUN: name=memlock ranks=2 on=rxe memlock=8192 args='10 10 unpinnable' ours
#include "check.h"
#include "windows.h"

static int other;

static int put_word(int64_t value, MPI_Aint at, MPI_Win win) {
    const int result = MPI_Put(&value, 8, MPI_BYTE, other, at, 8, MPI_BYTE, win);
    MPI_Win_flush(other, win);
    return error_class(result);
}

/* They are unaligned, share pages, and every third is empty at one rank. */
static void check_many_windows(int count) {
    enum { SIZE = 11 };
    char* memory = allocate((size_t)count * SIZE);
    MPI_Win* wins = allocate(count * sizeof(MPI_Win));
    describe("%d windows", count);
    for (int i = 0; i < count; i++) {
        MPI_Win_create(memory + (size_t)i * SIZE, i % 3 == rank ? 0 : SIZE, 1 + rank, MPI_INFO_NULL,
                       MPI_COMM_WORLD, &wins[i]);
        MPI_Win_set_errhandler(wins[i], MPI_ERRORS_RETURN);
    }
    for (int i = 0; i < count; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, other, 0, wins[i]);
        if (i % 3 != other || !on_ch3()) {
            CHECK_EQ(put_word(i, 1, wins[i]), i % 3 == other ? MPI_ERR_RMA_RANGE : MPI_SUCCESS);
        }
        MPI_Win_unlock(other, wins[i]);
    }
    for (int i = 0; i < count; i++) {
        const int64_t expected = i;
        const char* own = memory + (size_t)i * SIZE;
        MPI_Win_free(&wins[i]);
        CHECK(i % 3 == rank || memcmp(own + 1 + rank, &expected, 8) == 0);
        CHECK_UNTOUCHED(own, i % 3 == rank ? SIZE : 1 + rank);
    }
    free(wins);
    free(memory);
}

/* Every other word is a region. Twice, so that the second keys must replace the first. */
static void check_many_regions(int count) {
    int64_t* memory = allocate(2 * sizeof(int64_t) * count);
    MPI_Aint start[2];
    MPI_Win win;
    MPI_Get_address(memory, &start[rank]);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, start, 1, MPI_AINT, MPI_COMM_WORLD);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, win);
    for (int64_t round = 0; round < 2; round++) {
        const int step = round == 0 ? count / 500 + 1 : count / 100 + 1;
        describe("%d regions, round %d", count, (int)round);
        for (int i = 0; i < count; i++) {
            CHECK_EQ(MPI_Win_attach(win, &memory[2L * i], 8), MPI_SUCCESS);
        }
        if (!on_ch3()) {
            CHECK_EQ(error_class(MPI_Win_attach(win, (char*)memory + 4, 8)), MPI_ERR_RMA_ATTACH);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        mark_counters();
        for (int touch = 0; touch < 2; touch++) {
            for (int i = 0; i < count; i += step) {
                CHECK_EQ(put_word(i + round, start[other] + 16L * i, win), MPI_SUCCESS);
            }
        }
        CHECK_COUNTED("rma_key_lookups", (count + step - 1) / step);
        CHECK_COUNTED("rma_served", 0);
        if (!on_ch3()) {
            CHECK_EQ(put_word(0, start[other] + 4, win), MPI_ERR_RMA_RANGE);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        for (int i = 0; i < count; i++) {
            CHECK(i % step != 0 || memory[2L * i] == i + round);
            CHECK_UNTOUCHED(&memory[2L * i + 1], 8);
            MPI_Win_detach(win, &memory[2L * i]);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        if (!on_ch3()) {
            CHECK_EQ(put_word(0, start[other], win), MPI_ERR_RMA_RANGE);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }

    describe("one datatype over several regions");
    int64_t sent[3] = {5, 6, 7}, fetched[3];
    MPI_Datatype spread;
    MPI_Type_vector(3, 1, 2, MPI_INT64_T, &spread);
    MPI_Type_commit(&spread);
    for (int i = 0; i < 3; i++) {
        MPI_Win_attach(win, &memory[2L * i], 8);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Put(sent, 3, MPI_INT64_T, other, start[other], 1, spread, win);
    MPI_Win_flush(other, win);
    MPI_Accumulate(sent, 3, MPI_INT64_T, other, start[other], 1, spread, MPI_SUM, win);
    MPI_Win_flush(other, win);
    MPI_Get(fetched, 3, MPI_INT64_T, other, start[other], 1, spread, win);
    MPI_Win_unlock_all(win);
    CHECK(fetched[0] == 10 && fetched[1] == 12 && fetched[2] == 14);
    MPI_Type_free(&spread);
    MPI_Win_free(&win);
    free(memory);
}

static void check_errors(void) {
    int64_t words[2] = {0};
    describe("errors");
    struct window window = open_window(CREATED, 16);
    MPI_Win win = window.win;
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    CHECK_EQ(error_class(MPI_Get(words, 8, MPI_BYTE, other, 0, 8, MPI_BYTE, win)),
             MPI_ERR_RMA_SYNC);
    MPI_Win_lock(MPI_LOCK_SHARED, other, 0, win);
    CHECK_EQ(error_class(MPI_Win_unlock(rank, win)), MPI_ERR_RMA_SYNC);
    CHECK_EQ(error_class(MPI_Fetch_and_op(words, words + 1, MPI_INT64_T, rank, 0, MPI_SUM, win)),
             MPI_ERR_RMA_SYNC);
    CHECK_EQ(error_class(MPI_Fetch_and_op(words, words + 1, MPI_INT64_T, other, 16, MPI_SUM, win)),
             MPI_ERR_RMA_RANGE);
    CHECK_EQ(error_class(MPI_Put(words, 16, MPI_BYTE, other, 0, 8, MPI_BYTE, win)),
             MPI_ERR_TRUNCATE);
    CHECK_EQ(put_word(1, INT64_MAX, win), MPI_ERR_RMA_RANGE);
    /* With an operation waiting, the next takes the shortest path. */
    MPI_Put(words, 8, MPI_BYTE, other, 0, 8, MPI_BYTE, win);
    CHECK_EQ(put_word(1, 9, win), MPI_ERR_RMA_RANGE);
    CHECK_EQ(put_word(7, 8, win), MPI_SUCCESS);
    MPI_Win_unlock(other, win);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_EQ(((int64_t*)window.memory)[1], 7);
    close_window(&window);
}

static void check_large(bool can_be_pinned) {
    enum { BYTES = 9 * MIB };
    describe("a large window");
    struct window window = open_window(CREATED, BYTES);
    char* local = allocate(BYTES);
    if (rank == 0) {
        fill(local, BYTES, 3);
        mark_counters();
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, other, 0, window.win);
        MPI_Put(local, BYTES, MPI_BYTE, other, 0, BYTES, MPI_BYTE, window.win);
        MPI_Win_flush(other, window.win);
        MPI_Get(erase(local, BYTES), BYTES, MPI_BYTE, other, 0, BYTES, MPI_BYTE, window.win);
        MPI_Win_unlock(other, window.win);
        CHECK_PATTERN(local, BYTES, 3);
        CHECK_COUNTED(can_be_pinned ? "rma_zero_copy" : "rma_served", 2);
    }
    free(local);
    close_window(&window);
}

/* Of a limit of 8 MiB, windows get 3. The rest is left for buffers and connections. */
static void check_reserve(void) {
    enum { WINDOWS = 8, BYTES = 900 * KIB };
    struct window windows[WINDOWS];
    describe("windows that would use up the limit");
    for (int i = 0; i < WINDOWS; i++) {
        windows[i] = open_window(CREATED, BYTES);
        mark_counters();
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, other, 0, windows[i].win);
        CHECK_EQ(put_word(i, 0, windows[i].win), MPI_SUCCESS);
        MPI_Win_unlock(other, windows[i].win);
        CHECK_COUNTED("rma_served", i >= 3);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < WINDOWS; i++) {
        CHECK_EQ(*(int64_t*)windows[i].memory, i);
        close_window(&windows[i]);
    }
}

int main(int argc, char** argv) {
    test_start(2);
    CHECK(argc > 2 && ranks == 2);
    other = 1 - rank;
    check_many_windows((int)strtol(argv[1], NULL, 10));
    check_many_regions((int)strtol(argv[2], NULL, 10));
    if (!on_ch3()) { /* which checks no ranges */
        check_errors();
    }
    check_large(argc == 3);
    if (argc > 3) {
        check_reserve();
    }
    return test_end();
}
