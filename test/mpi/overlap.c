// A zero-copy message arrives while its sender makes no MPI call, whichever side came first.
//
// RUN: ranks=2 ours
#include "absence.h"
#include "shapes.h"

enum { INTS = 64 * KIB };

static void transfer(int* buffer, const struct shape* shape, bool posted_first, int seed) {
    MPI_Request request;
    mark_counters();
    if (rank == 0) {
        fill_shape(buffer, shape, seed);
        await_turn(1);
        MPI_Isend(buffer, shape->count, shape->type, 1, 0, MPI_COMM_WORLD, &request);
        stay_away();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        return;
    }
    if (!posted_first) {
        give_turn(0);
        MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Irecv(buffer, shape->count, shape->type, 0, 0, MPI_COMM_WORLD, &request);
    if (posted_first) {
        give_turn(0);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_shape(buffer, shape, seed);
    CHECK_COUNTED("rendezvous_read", 1);
    recall_partner();
}

int main(void) {
    static const enum shape_kind kinds[] = {CONTIGUOUS, BLOCKS, BACKWARDS};
    test_start_with_absences();
    int* buffer = allocate(shape_span(INTS));
    for (int i = 0; i < 2 * LENGTH(kinds); i++) {
        struct shape shape = make_shape(kinds[i / 2], INTS);
        describe("%s, posted %s", shape.name, i % 2 ? "first" : "late");
        transfer(buffer, &shape, i % 2, i);
        free_shape(&shape);
    }
    free(buffer);
    return test_end();
}
