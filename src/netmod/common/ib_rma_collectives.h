/* All collectives. MPICH includes this, by way of ib_rma_entries.h and of our patches.
 *
 * A row is ROW(ENTRY, name, Name, NAME, kind in the core, parameters, arguments). The last two
 * leave out what differs between the blocking, the non-blocking and the persistent form. */
#ifndef IB_RMA_COLLECTIVES_H_INCLUDED
#define IB_RMA_COLLECTIVES_H_INCLUDED

#define MPIDI_IB_RMA_LIST(...) __VA_ARGS__
#define MPIDI_IB_RMA_AND(list, ...) (MPIDI_IB_RMA_LIST list, __VA_ARGS__)

/* clang-format off */
#define MPIDI_IB_RMA_COLLECTIVES(ROW, ENTRY)                                                      \
    ROW(ENTRY, barrier, Barrier, BARRIER, BARRIER,                                                \
        (MPIR_Comm* comm),                                                                        \
        (comm))                                                                                   \
    ROW(ENTRY, bcast, Bcast, BCAST, BCAST,                                                        \
        (void* buffer, MPI_Aint count, MPI_Datatype datatype, int root, MPIR_Comm* comm),         \
        (buffer, count, datatype, root, comm))                                                    \
    ROW(ENTRY, reduce, Reduce, REDUCE, REDUCE,                                                    \
        (const void* sendbuf, void* recvbuf, MPI_Aint count, MPI_Datatype datatype, MPI_Op op,    \
         int root, MPIR_Comm* comm),                                                              \
        (sendbuf, recvbuf, count, datatype, op, root, comm))                                      \
    ROW(ENTRY, allreduce, Allreduce, ALLREDUCE, ALLREDUCE,                                        \
        (const void* sendbuf, void* recvbuf, MPI_Aint count, MPI_Datatype datatype, MPI_Op op,    \
         MPIR_Comm* comm),                                                                        \
        (sendbuf, recvbuf, count, datatype, op, comm))                                            \
    ROW(ENTRY, scan, Scan, SCAN, SCAN,                                                            \
        (const void* sendbuf, void* recvbuf, MPI_Aint count, MPI_Datatype datatype, MPI_Op op,    \
         MPIR_Comm* comm),                                                                        \
        (sendbuf, recvbuf, count, datatype, op, comm))                                            \
    ROW(ENTRY, exscan, Exscan, EXSCAN, SCAN,                                                      \
        (const void* sendbuf, void* recvbuf, MPI_Aint count, MPI_Datatype datatype, MPI_Op op,    \
         MPIR_Comm* comm),                                                                        \
        (sendbuf, recvbuf, count, datatype, op, comm))                                            \
    ROW(ENTRY, reduce_scatter, Reduce_scatter, REDUCE_SCATTER, REDUCE_SCATTER,                    \
        (const void* sendbuf, void* recvbuf, const MPI_Aint* recvcounts, MPI_Datatype datatype,   \
         MPI_Op op, MPIR_Comm* comm),                                                             \
        (sendbuf, recvbuf, recvcounts, datatype, op, comm))                                       \
    ROW(ENTRY, reduce_scatter_block, Reduce_scatter_block, REDUCE_SCATTER_BLOCK, REDUCE_SCATTER,  \
        (const void* sendbuf, void* recvbuf, MPI_Aint count, MPI_Datatype datatype, MPI_Op op,    \
         MPIR_Comm* comm),                                                                        \
        (sendbuf, recvbuf, count, datatype, op, comm))                                            \
    ROW(ENTRY, allgather, Allgather, ALLGATHER, ALLGATHER,                                        \
        (const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype, void* recvbuf,           \
         MPI_Aint recvcount, MPI_Datatype recvtype, MPIR_Comm* comm),                             \
        (sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm))                       \
    ROW(ENTRY, alltoall, Alltoall, ALLTOALL, ALLTOALL,                                            \
        (const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype, void* recvbuf,           \
         MPI_Aint recvcount, MPI_Datatype recvtype, MPIR_Comm* comm),                             \
        (sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm))                       \
    ROW(ENTRY, gather, Gather, GATHER, GATHER,                                                    \
        (const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype, void* recvbuf,           \
         MPI_Aint recvcount, MPI_Datatype recvtype, int root, MPIR_Comm* comm),                   \
        (sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, root, comm))                 \
    ROW(ENTRY, scatter, Scatter, SCATTER, SCATTER,                                                \
        (const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype, void* recvbuf,           \
         MPI_Aint recvcount, MPI_Datatype recvtype, int root, MPIR_Comm* comm),                   \
        (sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, root, comm))                 \
    ROW(ENTRY, allgatherv, Allgatherv, ALLGATHERV, ALLGATHERV,                                    \
        (const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype, void* recvbuf,           \
         const MPI_Aint* recvcounts, const MPI_Aint* rdispls, MPI_Datatype recvtype,              \
         MPIR_Comm* comm),                                                                        \
        (sendbuf, sendcount, sendtype, recvbuf, recvcounts, rdispls, recvtype, comm))             \
    ROW(ENTRY, gatherv, Gatherv, GATHERV, BLOCKS,                                                 \
        (const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype, void* recvbuf,           \
         const MPI_Aint* recvcounts, const MPI_Aint* rdispls, MPI_Datatype recvtype, int root,    \
         MPIR_Comm* comm),                                                                        \
        (sendbuf, sendcount, sendtype, recvbuf, recvcounts, rdispls, recvtype, root, comm))       \
    ROW(ENTRY, scatterv, Scatterv, SCATTERV, BLOCKS,                                              \
        (const void* sendbuf, const MPI_Aint* sendcounts, const MPI_Aint* sdispls,                \
         MPI_Datatype sendtype, void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,         \
         int root, MPIR_Comm* comm),                                                              \
        (sendbuf, sendcounts, sdispls, sendtype, recvbuf, recvcount, recvtype, root, comm))       \
    ROW(ENTRY, alltoallv, Alltoallv, ALLTOALLV, BLOCKS,                                           \
        (const void* sendbuf, const MPI_Aint* sendcounts, const MPI_Aint* sdispls,                \
         MPI_Datatype sendtype, void* recvbuf, const MPI_Aint* recvcounts,                        \
         const MPI_Aint* rdispls, MPI_Datatype recvtype, MPIR_Comm* comm),                        \
        (sendbuf, sendcounts, sdispls, sendtype, recvbuf, recvcounts, rdispls, recvtype, comm))   \
    ROW(ENTRY, alltoallw, Alltoallw, ALLTOALLW, BLOCKS,                                           \
        (const void* sendbuf, const MPI_Aint* sendcounts, const MPI_Aint* sdispls,                \
         const MPI_Datatype* sendtypes, void* recvbuf, const MPI_Aint* recvcounts,                \
         const MPI_Aint* rdispls, const MPI_Datatype* recvtypes, MPIR_Comm* comm),                \
        (sendbuf, sendcounts, sdispls, sendtypes, recvbuf, recvcounts, rdispls, recvtypes,        \
         comm))

/* Their blocking form has no error flag. */
#define MPIDI_IB_RMA_NEIGHBOUR_COLLECTIVES(ROW, ENTRY)                                            \
    ROW(ENTRY, neighbor_allgather, Neighbor_allgather, NEIGHBOR_ALLGATHER, BLOCKS,                \
        (const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype, void* recvbuf,           \
         MPI_Aint recvcount, MPI_Datatype recvtype, MPIR_Comm* comm),                             \
        (sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm))                       \
    ROW(ENTRY, neighbor_allgatherv, Neighbor_allgatherv, NEIGHBOR_ALLGATHERV, BLOCKS,             \
        (const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype, void* recvbuf,           \
         const MPI_Aint* recvcounts, const MPI_Aint* rdispls, MPI_Datatype recvtype,              \
         MPIR_Comm* comm),                                                                        \
        (sendbuf, sendcount, sendtype, recvbuf, recvcounts, rdispls, recvtype, comm))             \
    ROW(ENTRY, neighbor_alltoall, Neighbor_alltoall, NEIGHBOR_ALLTOALL, BLOCKS,                   \
        (const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype, void* recvbuf,           \
         MPI_Aint recvcount, MPI_Datatype recvtype, MPIR_Comm* comm),                             \
        (sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm))                       \
    ROW(ENTRY, neighbor_alltoallv, Neighbor_alltoallv, NEIGHBOR_ALLTOALLV, BLOCKS,                \
        (const void* sendbuf, const MPI_Aint* sendcounts, const MPI_Aint* sdispls,                \
         MPI_Datatype sendtype, void* recvbuf, const MPI_Aint* recvcounts,                        \
         const MPI_Aint* rdispls, MPI_Datatype recvtype, MPIR_Comm* comm),                        \
        (sendbuf, sendcounts, sdispls, sendtype, recvbuf, recvcounts, rdispls, recvtype, comm))   \
    ROW(ENTRY, neighbor_alltoallw, Neighbor_alltoallw, NEIGHBOR_ALLTOALLW, BLOCKS,                \
        (const void* sendbuf, const MPI_Aint* sendcounts, const MPI_Aint* sdispls,                \
         const MPI_Datatype* sendtypes, void* recvbuf, const MPI_Aint* recvcounts,                \
         const MPI_Aint* rdispls, const MPI_Datatype* recvtypes, MPIR_Comm* comm),                \
        (sendbuf, sendcounts, sdispls, sendtypes, recvbuf, recvcounts, rdispls, recvtypes,        \
         comm))
/* clang-format on */

#endif
