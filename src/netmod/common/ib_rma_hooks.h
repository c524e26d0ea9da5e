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

#endif
