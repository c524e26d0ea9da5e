/* Gathers the job's summary, at the start of MPI_Finalize. */
#include "ib_rma/summary.h"
#include "ib_rma_glue.h"

/* No failure here is worth that of a job which has done its work. */
int MPIDI_IB_RMA_summarize(void* unused) {
    MPIDI_IB_RMA_ask_launcher();
    if (MPIDI_IB_RMA_job.has_lost_ranks || MPIR_CVAR_NO_COLLECTIVE_FINALIZE) {
        return MPI_SUCCESS;
    }
    const bool is_root = MPIR_Process.rank == 0;
    const MPI_Aint size = (MPI_Aint)ib_rma_summary_record_size();
    char* records = MPL_calloc(is_root ? MPIR_Process.size : 1, size, MPL_MEM_OTHER);
    MPIR_Assertp(records != NULL);
    MPIDI_IB_RMA_must(ib_rma_summary_record(MPIDI_IB_RMA_job.process, records));
    const int mpi_errno = MPIR_Gather(is_root ? MPI_IN_PLACE : records, size, MPI_BYTE, records,
                                      size, MPI_BYTE, 0, MPIR_Process.comm_world, MPIR_ERR_NONE);
    /* A spawned job has its parent's settings. */
    char suffix[32] = "";
    if (MPIR_Process.has_parent) {
        (void)snprintf(suffix, sizeof(suffix), "-%d", (int)getpid());
    }
    if (is_root && mpi_errno == MPI_SUCCESS &&
        ib_rma_summary_write(records, MPIR_Process.size, suffix) != 0) {
        (void)fprintf(stderr, "ib-rma: warning: %s\n", ib_rma_error());
    }
    MPL_free(records);
    return MPI_SUCCESS;
}
