// Every collective in every form runs in the core, on nodes that are uneven or interleaved too.
//
// RUN: ranks=3 on=ib,adversarial needs=ch4
// RUN: name=node ranks=5 layout=node on=none needs=ch4
// RUN: name=uneven ranks=7 on=ib layout=cliques MPIR_CVAR_NUM_CLIQUES=3 needs=ch4
// RUN: name=blocks ranks=5 on=adversarial layout=cliques MPIR_CVAR_CLIQUES_BY_BLOCK=1 needs=ch4
// RUN: name=two-nodes ranks=3 on=rxe layout=cliques timeout=120 needs=ch4
#include "any_collective.h"

static long long calls_in_core(void) {
    long long calls = counted("coll_blocks");
    for (int i = 0; i < counter_count; i++) {
        const char* name = counters[i].name;
        for (int kind = 0; kind < COLLECTIVE_COUNT && strstr(name, "_mpich") == NULL; kind++) {
            char prefix[64];
            const int length = snprintf(prefix, sizeof prefix, "coll_%s_", collectives[kind].name);
            if (strncmp(name, prefix, length) == 0) {
                calls += counted(name);
                break;
            }
        }
    }
    return calls;
}

static bool is_left_to_mpich(const struct call* call) {
    return (call->in_place && (call->collective == Alltoallv || call->collective == Alltoallw)) ||
           (call->is_ordered && has(call, REDUCES) && has(call, SENDS_EACH));
}

/* Both buffers have one address, though their data lie apart. */
static void gather_from_beyond(void) {
    enum { BEYOND = 100 };
    int all[BEYOND + 3] = {[BEYOND] = rank + 1, [BEYOND + 2] = -rank - 1};
    MPI_Datatype far;
    MPI_Type_create_indexed_block(2, 1, (int[]){BEYOND, BEYOND + 2}, MPI_INT, &far);
    MPI_Type_commit(&far);
    MPI_Gather(all, 1, far, all, 2, MPI_INT, 0, MPI_COMM_WORLD);
    CHECK(rank != 0 || (all[0] == 1 && all[1] == -1));
    all[0] = 0;
    MPI_Allgather(all, 1, far, all, 2, MPI_INT, MPI_COMM_WORLD);
    CHECK_EQ(all[0], 1);
    MPI_Type_free(&far);
}

int main(void) {
    static const int counts[] = {1, 37, 2049, 70001};
    test_start(2);
    make_communicators();
    uint64_t draws = 0;
    for (int kind = 0; kind < COLLECTIVE_COUNT; kind++) {
        for (int turn = 0; turn < 6 * LENGTH(counts); turn++) {
            const bool is_derived = hash(++draws) % 3 == 0;
            struct call call = {.collective = kind,
                                .form = turn % 3,
                                .in_place = turn / 3 % 2,
                                .root = (int)(hash(++draws) % ranks),
                                .count = counts[turn / 6],
                                .extent = is_derived ? 3 : 1,
                                .gap = is_derived ? 1 : 0,
                                .is_ordered = is_derived && hash(++draws) % 2 == 0};
            describe("%s, turn %d", collectives[kind].name, turn);
            mark_counters();
            check_call(&call, call.form == PERSISTENT ? 2 : 1);
            CHECK(on_peer() || is_left_to_mpich(&call) || calls_in_core() > 0);
        }
    }
    gather_from_beyond();
    free_communicators();
    return test_end();
}
