/* What softhca has counted in this process. */
#pragma once

#include <dlfcn.h>

#include "check.h"

/* -1 on any other adapter. */
static inline long adapter_count(const char* name) {
    long (*count)(void) = NULL;
    *(void**)&count = dlsym(RTLD_DEFAULT, name);
    return count != NULL ? count() : -1;
}

static inline long long sum_over_ranks(long long own) {
    MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
    return own;
}
