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
#endif

MPL_STATIC_INLINE_PREFIX int MPIDI_NM_rank_is_local(int target, MPIR_Comm* comm) {
    return MPIDIU_av_is_local(MPIDIU_comm_rank_to_av(comm, target));
}

MPL_STATIC_INLINE_PREFIX void MPIDI_NM_am_request_init(MPIR_Request* req) {}

MPL_STATIC_INLINE_PREFIX void MPIDI_NM_am_request_finalize(MPIR_Request* req) {}

#endif
