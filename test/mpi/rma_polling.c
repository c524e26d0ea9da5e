// Origins that poll a word with MPI_NO_OP see the owner's stores, and never undo one.
//
// RUN: ranks=2 on=adversarial,rxe
// RUN: name=shm ranks=4 layout=cliques on=ib
#include "check.h"

enum { ROUNDS = 300 };

static void check_polling(void) {
    volatile int64_t* word;
    MPI_Win win;
    MPI_Win_allocate(sizeof(*word), 1, MPI_INFO_NULL, MPI_COMM_WORLD, (void*)&word, &win);
    *word = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, win);
    for (int64_t value = 1; rank == 0 && value <= ROUNDS; value++) {
        *word = value;
        for (const double until = MPI_Wtime() + 2e-4; MPI_Wtime() < until;) {
            MPI_Win_sync(win);
            CHECK_EQ(*word, value);
        }
    }
    for (int64_t seen = 0, before = 0; rank == 1 && seen != ROUNDS; before = seen) {
        MPI_Fetch_and_op(NULL, &seen, MPI_INT64_T, 0, 0, MPI_NO_OP, win);
        MPI_Win_flush(0, win);
        CHECK(seen >= before);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

/* Making the window must not depend on which ranks give the hint. */
static void check_unequal_no_locks(void) {
    MPI_Comm node;
    MPI_Info info;
    MPI_Win win;
    void* base;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Info_create(&info);
    MPI_Info_set(info, "no_locks", rank < ranks / 2 ? "true" : "false");
    CHECK_EQ(MPI_Win_allocate_shared(8, 1, info, node, &base, &win), MPI_SUCCESS);
    MPI_Win_free(&win);
    MPI_Info_free(&info);
    MPI_Comm_free(&node);
}

int main(void) {
    test_start(2);
    check_polling();
    check_unequal_no_locks();
    return test_end();
}
