/* Non-blocking collectives. */
#include "ib_rma_coll_call.h"

int MPIDI_IB_RMA_mpi_ibarrier(MPIR_Comm* comm, MPIR_Request** request) {
    return MPIR_Ibarrier_impl(comm, request);
}

int MPIDI_IB_RMA_mpi_ibcast(void* buffer, MPI_Aint count, MPI_Datatype datatype, int root,
                            MPIR_Comm* comm, MPIR_Request** request) {
    return MPIR_Ibcast_impl(buffer, count, datatype, root, comm, request);
}

int MPIDI_IB_RMA_mpi_ireduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                             MPI_Datatype datatype, MPI_Op op, int root, MPIR_Comm* comm,
                             MPIR_Request** request) {
    return MPIR_Ireduce_impl(sendbuf, recvbuf, count, datatype, op, root, comm, request);
}

int MPIDI_IB_RMA_mpi_iallreduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                                MPI_Datatype datatype, MPI_Op op, MPIR_Comm* comm,
                                MPIR_Request** request) {
    return MPIR_Iallreduce_impl(sendbuf, recvbuf, count, datatype, op, comm, request);
}

int MPIDI_IB_RMA_mpi_iallgather(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                                void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                                MPIR_Comm* comm, MPIR_Request** request) {
    return MPIR_Iallgather_impl(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm,
                                request);
}

int MPIDI_IB_RMA_mpi_ialltoall(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                               void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                               MPIR_Comm* comm, MPIR_Request** request) {
    return MPIR_Ialltoall_impl(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm,
                               request);
}
