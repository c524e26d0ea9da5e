// What each operation, hint and assertion costs, by counter.
//
// RUN: ranks=2 ours needs=ch4
// RUN: name=adapters ranks=2 on=ib,adversarial softhca='--adapters 2' args=reads-back ours
//      needs=ch4
// RUN: name=read-back ranks=2 on=ib MPIR_CVAR_CH4_IB_RMA_RMA_READ_BACK=1 args=reads-back ours
//      needs=ch4
#include "check.h"
#include "windows.h"

enum { WORDS = 1024, BYTES = WORDS * sizeof(int64_t) };
static int64_t local[WORDS];
static int reads_back;

static void put_words(const struct window* window, int count, int spacing) {
    for (int i = 0; i < count; i++) {
        MPI_Put(&local[i], 8, MPI_BYTE, 1 - rank, window->start[1 - rank] + 8L * i * spacing, 8,
                MPI_BYTE, window->win);
    }
}

/* Unless the service thread has posted some of a run, because this rank lost its CPU. */
static void check_gathered(const char* counter, int expected) {
    CHECK_COUNTED_WITHIN(counter, expected, counted("backlog_served") == 0 ? expected : 65);
}

static void check_chains(const struct window* window) {
    int64_t fetched[64];
    describe("%s window, chains", window_names[window->kind]);
    fill(local, sizeof local, 1);
    put_words(window, 64, 1);
    MPI_Win_flush(1, window->win);

    mark_counters();
    put_words(window, 64, 3);
    MPI_Win_flush(1, window->win);
    CHECK_COUNTED("put_rdma", 64);
    CHECK_COUNTED("rma_read_backs", reads_back);
    CHECK_COUNTED("work_requests", 64 + reads_back);
    check_gathered("doorbells", 3);
    CHECK_COUNTED("rma_key_lookups+rma_packets+rma_lock_steps", 0);

    /* A change from DC to a queue pair holds puts back, and a local flush does not await them. */
    while (has_used_dc()) {
        mark_counters();
        put_words(window, 64, 3);
        MPI_Win_flush(1, window->win);
    }
    mark_counters();
    put_words(window, 64, 1);
    MPI_Win_flush_local(1, window->win);
    check_gathered("work_requests", 2);
    MPI_Win_flush(1, window->win);
    MPI_Win_flush(1, window->win);
    CHECK_COUNTED("rma_read_backs", reads_back);

    mark_counters();
    for (int i = 0; i < 64; i++) {
        MPI_Get(&fetched[i], 8, MPI_BYTE, 1, window->start[1] + 8L * i, 8, MPI_BYTE, window->win);
    }
    MPI_Win_flush(1, window->win);
    check_gathered("work_requests", 2);
    CHECK_PATTERN(fetched, sizeof fetched, 1);

    mark_counters();
    MPI_Put(local, BYTES, MPI_BYTE, 1, window->start[1], BYTES, MPI_BYTE, window->win);
    MPI_Win_flush(1, window->win);
    CHECK_COUNTED("rma_zero_copy", 1);
    CHECK_COUNTED("rma_read_backs", reads_back);
}

static const struct accumulate_case {
    const char *key, *value;
    int lock;
    MPI_Datatype type;
    MPI_Op op;
    int count, offset;
    bool by_adapter;
} accumulate_cases[] = {
    {NULL, NULL, MPI_LOCK_SHARED, MPI_INT64_T, MPI_SUM, 1, 0, true},
    {NULL, NULL, MPI_LOCK_SHARED, MPI_UINT64_T, MPI_BXOR, 50, 0, true},
    {NULL, NULL, MPI_LOCK_SHARED, MPI_INT64_T, MPI_SUM, 1, 4, false},
    {NULL, NULL, MPI_LOCK_SHARED, MPI_INT32_T, MPI_SUM, 1, 0, false},
    {NULL, NULL, MPI_LOCK_SHARED, MPI_DOUBLE, MPI_REPLACE, 1, 0, false},
    {NULL, NULL, MPI_LOCK_EXCLUSIVE, MPI_INT64_T, MPI_SUM, 1, 0, true},
    {NULL, NULL, MPI_LOCK_EXCLUSIVE, MPI_INT64_T, MPI_SUM, 50, 0, false},
    {"accumulate_ops", "same_op", MPI_LOCK_SHARED, MPI_INT64_T, MPI_SUM, 1, 0, true},
    {"accumulate_ops", "same_op", MPI_LOCK_SHARED, MPI_INT64_T, MPI_BXOR, 1, 0, false},
    {"accumulate_max_bytes", "4096", MPI_LOCK_SHARED, MPI_INT64_T, MPI_SUM, 1, 0, false},
    {"which_accumulate_ops", "max", MPI_LOCK_SHARED, MPI_INT64_T, MPI_MAX, 1, 0, false},
};

static void check_accumulate(const struct accumulate_case* row) {
    describe("accumulate case %d", (int)(row - accumulate_cases));
    struct window window = open_hinted_window(ALLOCATED, BYTES, row->key, row->value);
    if (rank == 0) {
        MPI_Win_lock(row->lock, 1, 0, window.win);
        mark_counters();
        MPI_Accumulate(local, row->count, row->type, 1, row->offset, row->count, row->type, row->op,
                       window.win);
        MPI_Win_unlock(1, window.win);
        CHECK_COUNTED("rma_adapter_atomics", row->by_adapter);
        CHECK_COUNTED("rma_served", !row->by_adapter);
    }
    close_window(&window);
}

/* Unless every rank gives the hint, one would be served while another used the adapter. */
static void check_unequal_hints(void) {
    describe("accumulate_ops=same_op on one rank");
    struct window window =
        open_hinted_window(ALLOCATED, BYTES, rank == 0 ? "accumulate_ops" : NULL, "same_op");
    MPI_Win_lock_all(0, window.win);
    mark_counters();
    MPI_Accumulate(local, 1, MPI_INT64_T, 1, 0, 1, MPI_INT64_T, MPI_BXOR, window.win);
    MPI_Win_unlock_all(window.win);
    CHECK_COUNTED("rma_adapter_atomics", 1);
    close_window(&window);
}

static void check_changed_hint(void) {
    struct window window = open_hinted_window(ALLOCATED, BYTES, "accumulate_ops", "same_op");
    MPI_Win_lock_all(0, window.win);
    for (int is_same = 0; is_same < 2; is_same++) {
        MPI_Info info;
        describe("accumulate_ops changed, to same_op: %d", is_same);
        MPI_Info_create(&info);
        MPI_Info_set(info, "accumulate_ops", is_same ? "same_op" : "same_op_no_op");
        MPI_Win_set_info(window.win, info);
        MPI_Info_free(&info);
        mark_counters();
        MPI_Accumulate(local, 1, MPI_INT64_T, 1, 0, 1, MPI_INT64_T, MPI_MAX, window.win);
        CHECK_COUNTED(is_same ? "rma_served" : "rma_adapter_atomics", 1);
    }
    MPI_Win_unlock_all(window.win);
    close_window(&window);
}

/* Without ordering, an operation need not wait for a loop of compare-and-swaps on its word. */
static void check_ordering(const char* ordering, bool waits) {
    describe("accumulate_ordering=%s", ordering);
    struct window window = open_hinted_window(ALLOCATED, BYTES, "accumulate_ordering", ordering);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window.win);
        /* If this rank loses its CPU between the two, the service thread may end the first. */
        int tries = 0;
        do {
            MPI_Win_flush(1, window.win);
            mark_counters();
            for (int i = 0; i < 2; i++) {
                MPI_Accumulate(local, 1, MPI_INT64_T, 1, 0, 1, MPI_INT64_T, MPI_BXOR, window.win);
            }
        } while (counted("rma_overlap_waits") == 0 && counted("service_takeovers") != 0 &&
                 ++tries < 100);
        CHECK_COUNTED("rma_overlap_waits", waits);
        MPI_Win_unlock(1, window.win);
    }
    close_window(&window);
}

/* Under these hints an origin takes its own size or unit for the target's. */
static void check_sameness(const char* key) {
    int64_t words[4] = {0};
    MPI_Info info;
    MPI_Win win;
    describe("%s", key);
    fill(local, sizeof local, 1);
    MPI_Info_create(&info);
    MPI_Info_set(info, key, "true");
    const bool is_size = strcmp(key, "same_size") == 0;
    const int unit = is_size && rank == 1 ? 4 : 8, bytes = is_size || rank == 1 ? 32 : 8;
    MPI_Win_create(words, bytes, unit, info, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_fence(0, win);
    if (rank == 0) {
        const int last = is_size ? 6 : 3;
        CHECK_EQ(MPI_Put(local, 1, MPI_INT64_T, 1, last, 1, MPI_INT64_T, win), MPI_SUCCESS);
        CHECK_EQ(error_class(MPI_Put(local, 1, MPI_INT64_T, 1, last + 1, 1, MPI_INT64_T, win)),
                 MPI_ERR_RMA_RANGE);
    }
    MPI_Win_fence(0, win);
    CHECK_EQ(words[3], rank == 1 ? local[0] : 0);
    MPI_Win_free(&win);
    MPI_Info_free(&info);
}

static void check_locks(const struct window* window) {
    describe("%s window, locks", window_names[window->kind]);
    mark_counters();
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, MPI_MODE_NOCHECK, window->win);
    MPI_Win_unlock(1, window->win);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window->win);
    MPI_Win_unlock_all(window->win);
    CHECK_COUNTED("rma_lock_steps", 0);

    MPI_Win_lock_all(0, window->win);
    CHECK_COUNTED("work_requests", 0);
    check_chains(window);
    mark_counters();
    put_words(window, 1, 1);
    MPI_Win_unlock_all(window->win);
    CHECK_COUNTED("work_requests", 1 + reads_back);

    /* The first turns the gates. An unlock does for a read-back. */
    for (int epoch = 0; epoch < 2; epoch++) {
        mark_counters();
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window->win);
        put_words(window, 1, 1);
        MPI_Win_unlock(1, window->win);
        CHECK_COUNTED("rma_packets", epoch == 0 ? 2 : 0);
        CHECK_COUNTED("rma_lock_steps", 2);
        CHECK_COUNTED("rma_read_backs", 0);
    }
}

static void check_active_target(const struct window* window) {
    MPI_Group both, other;
    MPI_Win_get_group(window->win, &both);
    MPI_Group_excl(both, 1, &rank, &other);
    describe("fence");
    mark_counters();
    MPI_Win_fence(MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED, window->win);
    CHECK_COUNTED("rma_packets+" ANY_SEND, 0);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window->win);
    put_words(window, 20, 2);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window->win);
    CHECK_COUNTED("rma_packets", 1);
    CHECK_COUNTED("put_rdma+" ANY_SEND, 0);

    for (int assertion = 0; assertion <= MPI_MODE_NOCHECK; assertion += MPI_MODE_NOCHECK) {
        describe("PSCW with assertion %d", assertion);
        mark_counters();
        MPI_Win_post(other, assertion, window->win);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_start(other, assertion, window->win);
        put_words(window, 20, 2);
        MPI_Win_complete(window->win);
        MPI_Win_wait(window->win);
        CHECK_COUNTED("rma_packets", assertion != 0 ? 1 : 2);
        CHECK_COUNTED("put_rdma+am_sent", 0);
    }
    MPI_Group_free(&other);
    MPI_Group_free(&both);
}

/* A get by RDMA must not overtake the put that travelled with the fence before it. */
static void check_get_after_fence(const struct window* window) {
    describe("get after fence");
    MPI_Win_fence(0, window->win);
    for (int64_t round = 0, seen; round < 200; round++) {
        MPI_Put(&round, 8, MPI_BYTE, 1 - rank, 0, 8, MPI_BYTE, window->win);
        MPI_Win_fence(0, window->win);
        MPI_Get(&seen, 8, MPI_BYTE, 1 - rank, 0, 8, MPI_BYTE, window->win);
        MPI_Win_fence(0, window->win);
        CHECK_EQ(seen, round);
    }
}

int main(int argc, char** argv) {
    reads_back = argc > 1 && strcmp(argv[1], "reads-back") == 0;
    test_start(2);
    for (enum window_kind kind = CREATED; kind < WINDOW_KINDS; kind++) {
        struct window window = open_window(kind, BYTES);
        if (rank == 0) {
            check_locks(&window);
            give_turn(1);
        } else {
            await_turn(0);
        }
        close_window(&window);
    }
    for (int row = 0; row < LENGTH(accumulate_cases); row++) {
        check_accumulate(&accumulate_cases[row]);
    }
    check_ordering("rar,raw,war,waw", true);
    check_ordering("none", false);
    check_unequal_hints();
    check_changed_hint();
    check_sameness("same_size");
    check_sameness("same_disp_unit");
    struct window window = open_hinted_window(CREATED, BYTES, "no_locks", "true");
    check_active_target(&window);
    check_get_after_fence(&window);
    close_window(&window);
    return test_end();
}
