/* Dead ranks of this node, which MPICH's shared memory would wait for for ever. */
#include "ib_rma_request.h"

/* Null if the rank lives. */
static const char* reason_of(int vci, MPIR_Comm* comm, int rank) {
    return rank >= 0 && rank < comm->remote_size ? MPIDI_IB_RMA_why_hopeless(vci, comm, rank)
                                                 : NULL;
}

static void end_if_hopeless(MPIR_Request* request, int vci) {
#ifndef MPIDI_CH4_DIRECT_NETMOD
    const bool is_receive = request->kind == MPIR_REQUEST_KIND__RECV;
    if (MPIR_Object_get_ref(request) <= 0 ||
        (!is_receive && request->kind != MPIR_REQUEST_KIND__SEND) ||
        MPIR_Request_is_complete(request) || request->comm == NULL ||
        !MPIDI_REQUEST(request, is_local)) {
        return;
    }
    const bool is_posted = is_receive && !MPIDIG_REQUEST_IN_PROGRESS(request);
    const int peer = is_posted    ? MPIDIG_REQUEST(request, u.recv.source)
                     : is_receive ? request->status.MPI_SOURCE
                                  : MPIDIG_REQUEST(request, u.send.dest);
    const char* reason = reason_of(vci, request->comm, peer);
    if (reason == NULL) {
        return;
    }
    /* MPICH cannot take back a transfer that has begun, nor fail every collective. */
    if (!is_posted || MPIDIG_REQUEST(request, u.recv.context_id) != request->comm->recvcontext_id) {
        MPIDI_IB_RMA_abort_with(reason);
    }
    request->status.MPI_ERROR = MPIDI_IB_RMA_loss_error(request->comm, reason);
    MPIDIG_mpi_cancel_recv(request);
#endif
}

void MPIDI_IB_RMA_end_waits_for_neighbours(int vci) {
    const MPIR_Object_alloc_t* pool = &MPIR_Request_mem[vci];
    for (int index = 0; index < pool->direct_size; index++) {
        end_if_hopeless((MPIR_Request*)pool->direct + index, vci);
    }
    for (int block = 0; block < pool->indirect_size; block++) {
        for (int index = 0; index < REQUEST_NUM_INDICES; index++) {
            end_if_hopeless((MPIR_Request*)pool->indirect[block] + index, vci);
        }
    }
}
