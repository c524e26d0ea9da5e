// All ranks update rank 0 at once, in every kind of window and epoch, and no update is lost.
//
// RUN: ranks=3
// RUN: name=shm ranks=4 layout=cliques on=ib,adversarial
#include <stddef.h>

#include "check.h"
#include "windows.h"

enum { ELEMENTS = 3000, ROUNDS = 4 };

struct state {
    int64_t tickets;
    int64_t winner;
    int64_t guarded;
    int last;
    double sums[ELEMENTS];
};

#define AT(window, member) ((window)->start[0] + (MPI_Aint)offsetof(struct state, member))

static void contend(const struct window* window, enum epoch_kind epoch) {
    static double addend[ELEMENTS];
    const int64_t one = 1, nobody = 0, me = rank + 1;
    const int numbers[ROUNDS] = {1, 2, 3, 4};
    int64_t tickets[ROUNDS], previous_winner;
    struct state* state = memset(window->memory, 0, sizeof *state);
    describe("%s window, %s", window_names[window->kind], epoch_names[epoch]);
    for (int i = 0; i < ELEMENTS; i++) {
        addend[i] = i * (rank + 1);
    }

    begin_epoch(window->win, epoch, 0);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Accumulate(addend, ELEMENTS, MPI_DOUBLE, 0, AT(window, sums), ELEMENTS, MPI_DOUBLE,
                       MPI_SUM, window->win);
        if (round % 2) {
            MPI_Fetch_and_op(&one, &tickets[round], MPI_INT64_T, 0, AT(window, tickets), MPI_SUM,
                             window->win);
        } else {
            MPI_Get_accumulate(&one, 1, MPI_INT64_T, &tickets[round], 1, MPI_INT64_T, 0,
                               AT(window, tickets), 1, MPI_INT64_T, MPI_SUM, window->win);
        }
        MPI_Accumulate(&numbers[round], 1, MPI_INT, 0, AT(window, last), 1, MPI_INT, MPI_REPLACE,
                       window->win);
    }
    MPI_Compare_and_swap(&me, &nobody, &previous_winner, MPI_INT64_T, 0, AT(window, winner),
                         window->win);
    end_epoch(window->win, epoch, 0);

    /* One origin's operations keep their order, and each ticket is given out once. */
    uint64_t mine = 0, all;
    for (int round = 0; round < ROUNDS; round++) {
        CHECK(tickets[round] >= 0 && tickets[round] < ranks * ROUNDS);
        CHECK(round == 0 || tickets[round] > tickets[round - 1]);
        mine |= (uint64_t)1 << tickets[round];
    }
    MPI_Allreduce(&mine, &all, 1, MPI_UINT64_T, MPI_BOR, MPI_COMM_WORLD);
    CHECK_EQ(__builtin_popcountll(all), ranks * ROUNDS);

    int64_t winner = state->winner;
    MPI_Bcast(&winner, 1, MPI_INT64_T, 0, MPI_COMM_WORLD);
    CHECK(winner >= 1 && winner <= ranks);
    CHECK_EQ(previous_winner, winner == me ? nobody : winner);
    if (rank == 0) {
        CHECK_EQ(state->tickets, ranks * ROUNDS);
        CHECK_EQ(state->last, ROUNDS);
        for (int i = 0; i < ELEMENTS; i++) {
            CHECK_EQ((long long)state->sums[i], i * ROUNDS * ranks * (ranks + 1) / 2);
        }
    }
}

static void exclusive_locks_exclude(const struct window* window) {
    enum { INCREMENTS = 10 };
    struct state* state = memset(window->memory, 0, sizeof *state);
    describe("%s window, get and put under a lock", window_names[window->kind]);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < INCREMENTS; i++) {
        int64_t value;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window->win);
        MPI_Get(&value, 1, MPI_INT64_T, 0, AT(window, guarded), 1, MPI_INT64_T, window->win);
        MPI_Win_flush(0, window->win);
        value++;
        MPI_Put(&value, 1, MPI_INT64_T, 0, AT(window, guarded), 1, MPI_INT64_T, window->win);
        MPI_Win_unlock(0, window->win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_EQ(state->guarded, rank == 0 ? ranks * INCREMENTS : 0);
}

int main(void) {
    test_start(2);
    CHECK(ranks * ROUNDS <= 64);
    for (enum window_kind kind = 0; kind < WINDOW_KINDS; kind++) {
        struct window window = open_window(kind, sizeof(struct state));
        for (enum epoch_kind epoch = 0; epoch < EPOCH_KINDS; epoch++) {
            contend(&window, epoch);
        }
        exclusive_locks_exclude(&window);
        close_window(&window);
    }
    return test_end();
}
