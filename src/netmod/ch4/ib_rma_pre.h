/* The netmod's share of MPICH's objects. Every file of MPICH includes this one, so the state is
 * opaque here: a change costs a full rebuild. */
#ifndef IB_RMA_PRE_H_INCLUDED
#define IB_RMA_PRE_H_INCLUDED

#include <stdint.h>

/* The core's request lives in place. It overlays the state of an active-message request. */
typedef union {
    uint64_t words[28];
} MPIDI_IB_RMA_request_t;

typedef struct {
    void* state;
} MPIDI_IB_RMA_comm_t, MPIDI_IB_RMA_win_t, MPIDI_IB_RMA_dt_t, MPIDI_IB_RMA_part_t;

/* MPICH allocates one for every rank of the job, and does not zero it. */
typedef struct {
    void* peer;
} MPIDI_IB_RMA_addr_t;

typedef struct {
    char unused;
} MPIDI_IB_RMA_am_request_t, MPIDI_IB_RMA_op_t;

#endif
