/* What our patches call from MPICH's own files. */
#ifndef IB_RMA_HOOKS_H_INCLUDED
#define IB_RMA_HOOKS_H_INCLUDED

#include <stddef.h>

/* Called once, when MPI_T's tables are ready: by MPI_T_init_thread or early in MPI_Init. */
int MPIDI_IB_RMA_register_mpit(void);

/* Collective over the job. `value` is that of `variable`, and the `count` names of the built-in
 * netmods lie `stride` bytes apart. */
int MPIDI_IB_RMA_choose_netmod(const char* variable, const char* value, const char* names,
                               size_t stride, int count, int* chosen);

/* The number of VCIs that communicators share, once it is known to be the same on all ranks, or 0.
 */
extern int MPIDI_IB_RMA_agreed_vcis;

struct MPIR_Datatype;
void MPIDI_IB_RMA_forget_layout(const struct MPIR_Datatype* type);

/* CH4 only: the program frees a partitioned request, whichever netmod has made it. */
struct MPIR_Request;
void MPIDI_IB_RMA_free_partitioned(struct MPIR_Request* request);

/* CH3 only: an error if the job runs on ib-rma, which cannot reach other jobs from there. */
int MPIDI_IB_RMA_nem_check_other_jobs(void);

#endif
