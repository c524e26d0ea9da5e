/* What our patch for persistent collectives calls from MPICH's own files. */
#ifndef IB_RMA_COLL_REQUESTS_H_INCLUDED
#define IB_RMA_COLL_REQUESTS_H_INCLUDED

#include "mpiimpl.h"

#pragma GCC visibility push(hidden)

/* Each starts a non-blocking call or makes a persistent one, unless it returns false and leaves
 * that to MPICH. A persistent request's schedule is of the type MPIR_SCHED_INVALID. */
bool MPIDI_IB_RMA_request_barrier(MPIR_Comm* comm, bool is_persistent, MPIR_Request** request);
bool MPIDI_IB_RMA_request_bcast(void* buffer, MPI_Aint count, MPI_Datatype datatype, int root,
                                MPIR_Comm* comm, bool is_persistent, MPIR_Request** request);
bool MPIDI_IB_RMA_request_reduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                                 MPI_Datatype datatype, MPI_Op op, int root, MPIR_Comm* comm,
                                 bool is_persistent, MPIR_Request** request);
bool MPIDI_IB_RMA_request_allreduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                                    MPI_Datatype datatype, MPI_Op op, MPIR_Comm* comm,
                                    bool is_persistent, MPIR_Request** request);
bool MPIDI_IB_RMA_request_allgather(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                                    void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                                    MPIR_Comm* comm, bool is_persistent, MPIR_Request** request);
bool MPIDI_IB_RMA_request_alltoall(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                                   void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                                   MPIR_Comm* comm, bool is_persistent, MPIR_Request** request);

/* Returns the request of this start. */
MPIR_Request* MPIDI_IB_RMA_coll_start(void* schedule);
/* Under the lock of the persistent request's pool. A start that is under way goes on. */
void MPIDI_IB_RMA_coll_free(void* schedule);

#pragma GCC visibility pop

#endif
