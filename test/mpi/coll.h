/* What the tests of the collectives' algorithms share. */
#pragma once

#include "check.h"

/* Every rank of the communicator must call this. */
static inline void force(MPI_Comm comm, const char* collective, const char* algorithm) {
    char key[64];
    MPI_Info info;
    snprintf(key, sizeof key, "ib_rma_%s_algorithm", collective);
    MPI_Info_create(&info);
    MPI_Info_set(info, key, algorithm);
    MPI_Comm_set_info(comm, info);
    MPI_Info_free(&info);
}

static inline long long calls_of(const char* collective, const char* algorithm) {
    char name[64];
    snprintf(name, sizeof name, "coll_%s_%s", collective, algorithm);
    return counted(name);
}

static inline void check_sum_of_ranks(MPI_Comm comm, int offset) {
    int size, term, sum = -1;
    MPI_Comm_size(comm, &size);
    MPI_Comm_rank(comm, &term);
    term += offset;
    MPI_Allreduce(&term, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(sum, size * (size - 1) / 2 + size * offset);
}
