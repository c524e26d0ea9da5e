/* Partitioned sends and receives. */
#include "ib_rma_request.h"

int MPIDI_IB_RMA_mpi_psend_init(const void* buf, int partitions, MPI_Aint count,
                                MPI_Datatype datatype, int rank, int tag, MPIR_Comm* comm,
                                MPIR_Info* info, MPIDI_av_entry_t* av, MPIR_Request** req_p) {
    MPIDI_IB_RMA_global.uses_generic_protocols = true;
    return MPIDIG_mpi_psend_init(buf, partitions, count, datatype, rank, tag, comm, info, req_p);
}

int MPIDI_IB_RMA_mpi_precv_init(void* buf, int partitions, MPI_Aint count, MPI_Datatype datatype,
                                int rank, int tag, MPIR_Comm* comm, MPIR_Info* info,
                                MPIDI_av_entry_t* av, MPIR_Request** req_p) {
    MPIDI_IB_RMA_global.uses_generic_protocols = true;
    return MPIDIG_mpi_precv_init(buf, partitions, count, datatype, rank, tag, comm, info, req_p);
}

int MPIDI_IB_RMA_part_start(MPIR_Request* request) {
    return MPIDIG_part_start(request);
}

int MPIDI_IB_RMA_mpi_pready_range(int partition_low, int partition_high, MPIR_Request* request) {
    return MPIDIG_mpi_pready_range(partition_low, partition_high, request);
}

int MPIDI_IB_RMA_mpi_pready_list(int length, const int array_of_partitions[],
                                 MPIR_Request* request) {
    return MPIDIG_mpi_pready_list(length, array_of_partitions, request);
}

int MPIDI_IB_RMA_mpi_parrived(MPIR_Request* request, int partition, int* flag) {
    return MPIDIG_mpi_parrived(request, partition, flag);
}
