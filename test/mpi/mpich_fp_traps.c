// A program that traps floating-point exceptions, as with gfortran's -ffpe-trap, gets none from
// MPI.
//
// RUN: ranks=4 on=ib layout=cliques ours cflags=-Wl,--no-as-needed,-lm
#define _GNU_SOURCE
#include <fenv.h>

#include "check.h"

enum { TRAPS = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW };

int main(void) {
    static double values[64 * KIB];
    const bool can_trap = feenableexcept(TRAPS) != -1; /* most aarch64 processors cannot */
    test_start(2);
    for (int count = 0; count <= LENGTH(values); count = 8 * count + 1) {
        MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        MPI_Bcast(values, count, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    }
    CHECK_EQ(fetestexcept(TRAPS), 0);
    CHECK_EQ(fegetexcept(), can_trap ? TRAPS : 0);
    return test_end();
}
