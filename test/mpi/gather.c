// Which way a large derived datatype travels: by scatter-gather lists if the blocks of both sides
// are large, and otherwise through the copy pipeline, in bounded memory.
//
// RUN: ranks=2 on=ib,adversarial ours
// RUN: name=pinned ranks=2 on=rxe ours args=small
// RUN: name=split ranks=2 on=ib ours args=small softhca='--max-msg-size 4096'
//      MPIR_CVAR_CH4_IB_RMA_SEND_QUEUE_DEPTH=8
#include "resident.h"
#include "shapes.h"

static bool has_large_blocks(enum shape_kind kind) {
    return kind != SINGLES && kind != RESIZED;
}

static void transfer(enum shape_kind sent, enum shape_kind received, int ints) {
    static int seed;
    struct shape shape = make_shape(rank == 0 ? sent : received, ints);
    int* buffer = allocate(shape_span(ints));
    bool in_place = has_large_blocks(sent) && has_large_blocks(received);
    describe("%d ints from shape %d to shape %d", ints, sent, received);
    seed++;
    mark_counters();
    long long before = peak_resident_bytes();
    if (rank == 0) {
        fill_shape(buffer, &shape, seed);
        MPI_Send(buffer, shape.count, shape.type, 1, 0, MPI_COMM_WORLD);
        CHECK_COUNTED("send_rendezvous", 1);
    } else {
        MPI_Recv(buffer, shape.count, shape.type, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check_shape(buffer, &shape, seed);
        CHECK_COUNTED("rendezvous_read", in_place);
        CHECK_COUNTED("rendezvous_gather", in_place && (sent > DISPLACED || received > DISPLACED));
        CHECK_COUNTED("rendezvous_pipeline", !in_place);
    }
    CHECK(peak_resident_bytes() - before < 8 * MIB);
    free(buffer);
    free_shape(&shape);
}

int main(int argc, char** argv) {
    test_start(2);
    for (enum shape_kind sent = 0; sent < SHAPE_KINDS; sent++) {
        for (enum shape_kind received = 0; received < SHAPE_KINDS; received++) {
            transfer(sent, received, 10000);
        }
    }
    if (argc < 2 || strcmp(argv[1], "small") != 0) {
        transfer(SINGLES, RESIZED, 300 * KIB); /* more blocks than are flattened in one step */
        transfer(RESIZED, RESIZED, 4 * MIB);
    }
    return test_end();
}
