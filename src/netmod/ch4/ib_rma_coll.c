/* Communicators and collectives: MPICH's algorithms, over our point-to-point layer. */
#include "ib_rma_glue.h"

int MPIDI_IB_RMA_mpi_comm_commit_pre_hook(MPIR_Comm* comm) {
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_comm_commit_post_hook(MPIR_Comm* comm) {
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_comm_free_hook(MPIR_Comm* comm) {
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_comm_set_hints(MPIR_Comm* comm_ptr, MPIR_Info* info) {
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_op_commit_hook(MPIR_Op* op_p) {
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_op_free_hook(MPIR_Op* op_p) {
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_barrier(MPIR_Comm* comm, MPIR_Errflag_t* errflag) {
    return MPIR_Barrier_impl(comm, errflag);
}

int MPIDI_IB_RMA_mpi_bcast(void* buffer, MPI_Aint count, MPI_Datatype datatype, int root,
                           MPIR_Comm* comm, MPIR_Errflag_t* errflag) {
    return MPIR_Bcast_impl(buffer, count, datatype, root, comm, errflag);
}

int MPIDI_IB_RMA_mpi_reduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                            MPI_Datatype datatype, MPI_Op op, int root, MPIR_Comm* comm_ptr,
                            MPIR_Errflag_t* errflag) {
    return MPIR_Reduce_impl(sendbuf, recvbuf, count, datatype, op, root, comm_ptr, errflag);
}

int MPIDI_IB_RMA_mpi_allreduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                               MPI_Datatype datatype, MPI_Op op, MPIR_Comm* comm,
                               MPIR_Errflag_t* errflag) {
    return MPIR_Allreduce_impl(sendbuf, recvbuf, count, datatype, op, comm, errflag);
}

int MPIDI_IB_RMA_mpi_allgather(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                               void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                               MPIR_Comm* comm, MPIR_Errflag_t* errflag) {
    return MPIR_Allgather_impl(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm,
                               errflag);
}

int MPIDI_IB_RMA_mpi_alltoall(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                              void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                              MPIR_Comm* comm, MPIR_Errflag_t* errflag) {
    return MPIR_Alltoall_impl(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm,
                              errflag);
}
