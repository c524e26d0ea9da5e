// Collectives are right where their blocks together pass 2 GiB, in each form and with each of
// MPICH's algorithms. The arguments are `distant` or `dense`, how many algorithms to try, and the
// collectives. Distant elements cost no memory, and dense ones also make the counts pass 2^31.
//
// RUN: name=distant ranks=4 on=ib args='distant 1'
// RUN: name=recexch ranks=4 on=ib args='distant 99 allgather' MPIR_CVAR_DEVICE_COLLECTIVES=none
// RUN: name=distant-all ranks=4 on=ib args='distant 99' MPIR_CVAR_DEVICE_COLLECTIVES=none full
//      timeout=600
// RUN: name=dense ranks=2 on=ib args='dense 1' full timeout=2400
// RUN: name=dense-all ranks=2 on=ib args='dense 99' MPIR_CVAR_DEVICE_COLLECTIVES=none full
//      timeout=7200 except=connectx MPIR_CVAR_BCAST_TREE_PIPELINE_CHUNK_SIZE=1048576
// RUN: name=offsets ranks=4 on=ib args='dense 1 reduce_scatter reduce_scatter_block' full
//      timeout=1200
// RUN: name=trees ranks=8 on=ib args='dense 1 gather scatter' full timeout=1800
#include "any_collective.h"

static bool is_named(const char* name, char** names) {
    bool found = names[0] == NULL;
    for (; *names != NULL; names++) {
        found |= strcmp(*names, name) == 0;
    }
    return found;
}

static void choose_size(struct call* call, bool is_dense) {
    /* Of 4 ranks, the last block starts past 2 GiB. Of 8, one rank gathers that much for others. */
    const MPI_Count spans = ranks == 2 ? 2 : 3;
    const MPI_Count block = 2100L * MIB / (has(call, EXCHANGES) ? spans : 1);
    call->count = is_dense ? block : 8;
    call->extent = is_dense ? 1 : block / 7;
}

int main(int argc, char** argv) {
    CHECK(argc >= 3);
    test_start(2);
    make_communicators();
    for (enum collective collective = 0; collective < COLLECTIVE_COUNT; collective++) {
        for (int variant = 0; variant < 6 && is_named(collectives[collective].name, argv + 3);
             variant++) {
            struct call call = {collective, variant % 3, .inter = variant / 3};
            choose_size(&call, strcmp(argv[1], "dense") == 0);
            /* A persistent collective has the non-blocking one's algorithms. */
            const int algorithms = call.form == PERSISTENT ? 1 : (int)strtol(argv[2], NULL, 10);
            for (int index = 0; index < algorithms && choose_algorithm(&call, index); index++) {
                check_call(&call, 1);
            }
            choose_algorithm(&call, 0);
        }
    }
    free_communicators();
    return test_end();
}
