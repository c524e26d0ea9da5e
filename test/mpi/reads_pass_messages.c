// Rank 1 reads two long messages from rank 0, for which many of its own short ones are waiting.
// Rank 0 computes meanwhile, or is stopped, so that not even its service thread takes them.
// Under CH3 a probe sees a message before its offer has left, which a stop would then hold back.
//
// RUN: on=ib,rxe ours args=computing
// RUN: name=stopped on=ib,adversarial ours args=stopped needs=ch4
#include "absence.h"
#include "process_state.h"

enum { SHORT_ONES = 300, SHORT = 4 * KIB, LONG_ONES = 2 };

int main(int argc, char** argv) {
    static char shorts[SHORT_ONES][SHORT], longs[LONG_ONES][MIB];
    static MPI_Request sends[SHORT_ONES];
    const bool stops = argc > 1 && strcmp(argv[1], "stopped") == 0;
    test_start_with_absences();
    if (rank == 0) {
        for (int i = 0; i < LONG_ONES; i++) {
            fill(longs[i], MIB, i);
            MPI_Isend(longs[i], MIB, MPI_BYTE, 1, i, MPI_COMM_WORLD, &sends[i]);
        }
        if (stops) {
            sigwait(&recall_signal, &(int){0}); /* which, unlike stay_away(), outlasts a stop */
        } else {
            stay_away();
        }
        for (int i = 0; i < SHORT_ONES; i++) {
            MPI_Recv(shorts, SHORT, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK_PATTERN(shorts, SHORT, i);
        }
        MPI_Waitall(LONG_ONES, sends, MPI_STATUSES_IGNORE);
        return test_end();
    }
    MPI_Probe(0, LONG_ONES - 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (stops) {
        stop_process(partner_process.id);
    }
    for (int i = 0; i < SHORT_ONES; i++) {
        fill(shorts[i], SHORT, i);
        MPI_Isend(shorts[i], SHORT, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &sends[i]);
    }
    for (int i = 0; i < LONG_ONES; i++) {
        MPI_Recv(longs[i], MIB, MPI_BYTE, 0, i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(longs[i], MIB, i);
    }
    CHECK_COUNTED("rendezvous_read", LONG_ONES);
    CHECK_COUNTED_AT_LEAST("credit_waits", stops ? 1 : 0);
    recall_partner();
    CHECK(!stops || kill(partner_process.id, SIGCONT) == 0);
    MPI_Waitall(SHORT_ONES, sends, MPI_STATUSES_IGNORE);
    return test_end();
}
