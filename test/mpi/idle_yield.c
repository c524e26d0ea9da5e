// An idle rank gives up its core when ranks outnumber cores, and not otherwise.
//
// RUN: name=crowded ranks=3 cores=2 on=ib args=yields
// RUN: name=one-core ranks=2 cores=1 on=ib args=yields
// RUN: name=crowded-node ranks=3 cores=2 layout=node on=none args=yields
//      MPIR_CVAR_NEMESIS_NETMOD=ib-rma
// RUN: name=roomy ranks=2 cores=2 on=ib args=spins
// RUN: name=always ranks=2 cores=2 on=ib args=yields MPIR_CVAR_CH4_IB_RMA_YIELD=always
// RUN: name=never ranks=2 cores=1 on=ib args=spins MPIR_CVAR_CH4_IB_RMA_YIELD=never
#include <unistd.h>

#include "check.h"

/* A rank that is descheduled for all of one wait finds its message there, and is never idle. */
enum { WAITS = 3 };

static void wait_for_rank_0(void) {
    if (rank != 0) {
        give_turn(0);
        await_turn(0);
        return;
    }
    for (int other = 1; other < ranks; other++) {
        await_turn(other);
    }
    usleep(100000);
    for (int other = 1; other < ranks; other++) {
        give_turn(other);
    }
}

int main(int argc, char** argv) {
    test_start(2);
    CHECK_EQ(argc, 2);
    for (int i = 0; i < WAITS; i++) {
        wait_for_rank_0();
    }
    if (strcmp(argv[1], "yields") == 0) {
        CHECK_COUNTED_AT_LEAST("idle_yields", rank != 0);
    } else {
        CHECK_COUNTED("idle_yields", 0);
    }
    return test_end();
}
