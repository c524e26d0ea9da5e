/* The entries that MPICH inlines. Every file of MPICH includes this one, so they hold no logic. */
#ifndef NETMOD_INLINE_H_INCLUDED
#define NETMOD_INLINE_H_INCLUDED

#include "ib_rma_noinline.h"

/* Defines MPIDI_NM_<name> as a call of MPIDI_IB_RMA_<name>. */
#define MPIDI_IB_RMA_FORWARD(type, name, parameters, arguments) \
    MPL_STATIC_INLINE_PREFIX type MPIDI_NM_##name parameters {  \
        return MPIDI_IB_RMA_##name arguments;                   \
    }

MPIDI_IB_RMA_BASIC_ENTRIES(MPIDI_IB_RMA_FORWARD)

#ifdef MPIDI_ENABLE_AM_ONLY
#include "netmod_am_fallback.h"
#else
MPIDI_IB_RMA_NATIVE_ENTRIES(MPIDI_IB_RMA_FORWARD)

/* MPICH's generic versions serve the rest. Those of the collectives above are renamed away. */
#define MPIDI_NM_mpi_allgather MPIDI_IB_RMA_unused_allgather
#define MPIDI_NM_mpi_allreduce MPIDI_IB_RMA_unused_allreduce
#define MPIDI_NM_mpi_alltoall MPIDI_IB_RMA_unused_alltoall
#define MPIDI_NM_mpi_barrier MPIDI_IB_RMA_unused_barrier
#define MPIDI_NM_mpi_bcast MPIDI_IB_RMA_unused_bcast
#define MPIDI_NM_mpi_iallgather MPIDI_IB_RMA_unused_iallgather
#define MPIDI_NM_mpi_iallreduce MPIDI_IB_RMA_unused_iallreduce
#define MPIDI_NM_mpi_ialltoall MPIDI_IB_RMA_unused_ialltoall
#define MPIDI_NM_mpi_ibarrier MPIDI_IB_RMA_unused_ibarrier
#define MPIDI_NM_mpi_ibcast MPIDI_IB_RMA_unused_ibcast
#define MPIDI_NM_mpi_ireduce MPIDI_IB_RMA_unused_ireduce
#define MPIDI_NM_mpi_reduce MPIDI_IB_RMA_unused_reduce
#include "netmod_am_fallback_coll.h"
#undef MPIDI_NM_mpi_allgather
#undef MPIDI_NM_mpi_allreduce
#undef MPIDI_NM_mpi_alltoall
#undef MPIDI_NM_mpi_barrier
#undef MPIDI_NM_mpi_bcast
#undef MPIDI_NM_mpi_iallgather
#undef MPIDI_NM_mpi_iallreduce
#undef MPIDI_NM_mpi_ialltoall
#undef MPIDI_NM_mpi_ibarrier
#undef MPIDI_NM_mpi_ibcast
#undef MPIDI_NM_mpi_ireduce
#undef MPIDI_NM_mpi_reduce
#endif

MPL_STATIC_INLINE_PREFIX int MPIDI_NM_rank_is_local(int target, MPIR_Comm* comm) {
    return MPIDIU_av_is_local(MPIDIU_comm_rank_to_av(comm, target));
}

MPL_STATIC_INLINE_PREFIX void MPIDI_NM_am_request_init(MPIR_Request* req) {}

MPL_STATIC_INLINE_PREFIX void MPIDI_NM_am_request_finalize(MPIR_Request* req) {}

#endif
