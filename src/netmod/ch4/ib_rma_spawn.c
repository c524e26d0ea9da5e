/* Process identities, and contact with other jobs. */
#include "ib_rma_glue.h"

static int refuse(void) {
    return MPIR_Err_create_code(MPI_SUCCESS, MPIR_ERR_RECOVERABLE, __func__, __LINE__,
                                MPI_ERR_OTHER, "**ib_rma", "**ib_rma %s",
                                "spawn, connect and accept are not supported. "
                                "Start all ranks with one mpiexec command.");
}

int MPIDI_IB_RMA_comm_get_gpid(MPIR_Comm* comm_ptr, int idx, uint64_t* gpid_ptr, bool is_remote) {
    int table = 0;
    int index = 0;
    if (is_remote || comm_ptr->comm_kind == MPIR_COMM_KIND__INTRACOMM) {
        MPIDIU_comm_rank_to_pid(comm_ptr, idx, &index, &table);
    } else {
        MPIDIU_comm_rank_to_pid_local(comm_ptr, idx, &index, &table);
    }
    *gpid_ptr = MPIDIU_GPID_CREATE(table, index);
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_get_local_upids(MPIR_Comm* comm, int** local_upid_size, char** local_upids) {
    return refuse();
}

int MPIDI_IB_RMA_upids_to_gpids(int size, int* remote_upid_size, char* remote_upids,
                                uint64_t* remote_gpids) {
    return refuse();
}

int MPIDI_IB_RMA_dynamic_send(uint64_t remote_gpid, int tag, const void* buf, int size,
                              int timeout) {
    return refuse();
}

int MPIDI_IB_RMA_dynamic_recv(int tag, void* buf, int size, int timeout) {
    return refuse();
}
