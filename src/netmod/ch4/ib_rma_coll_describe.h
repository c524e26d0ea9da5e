/* Each collective's arguments, in the core's terms. The three forms share these. A function
 * returns false, on every rank alike, for a call that is left to MPICH. */
#ifndef IB_RMA_COLL_DESCRIBE_H_INCLUDED
#define IB_RMA_COLL_DESCRIBE_H_INCLUDED

#include "ib_rma_coll_call.h"

#define DESCRIBE(name, ...)                                            \
    static inline __attribute__((always_inline)) bool describe_##name( \
        MPIDI_IB_RMA_coll_call_t* call, ##__VA_ARGS__, MPIR_Comm* comm)

/* A buffer of blocks, however the call gives them: with arrays, or with one value for all. */
typedef struct {
    const void* buffer;
    MPI_Aint count;
    const MPI_Aint* counts;
    const MPI_Aint* displacements; /* in elements, or with `types` in bytes; else they adjoin */
    MPI_Datatype type;
    const MPI_Datatype* types;
    bool is_one_for_all;
} MPIDI_IB_RMA_blocks_t;

#define ONE(buffer, count, type) \
    (&(MPIDI_IB_RMA_blocks_t){buffer, count, NULL, NULL, type, NULL, true})
#define EQUAL(buffer, count, type) (&(MPIDI_IB_RMA_blocks_t){buffer, count, NULL, NULL, type})
#define VARIED(buffer, counts, displacements, type) \
    (&(MPIDI_IB_RMA_blocks_t){buffer, 0, counts, displacements, type})
#define TYPED(buffer, counts, displacements, types) \
    (&(MPIDI_IB_RMA_blocks_t){buffer, 0, counts, displacements, MPI_BYTE, types})

#pragma GCC visibility push(hidden)
/* These fill in the call's lists. One receive for each rank: */
void MPIDI_IB_RMA_list_by_rank(MPIDI_IB_RMA_coll_call_t* call, const MPIDI_IB_RMA_blocks_t* in);
/* With all ranks, and this one's own as input and output. Either may be null. */
void MPIDI_IB_RMA_list_all(MPIDI_IB_RMA_coll_call_t* call, const MPIDI_IB_RMA_blocks_t* out,
                           const MPIDI_IB_RMA_blocks_t* in);
void MPIDI_IB_RMA_list_root(MPIDI_IB_RMA_coll_call_t* call, int root, bool sends,
                            ib_rma_buffer data);
bool MPIDI_IB_RMA_list_neighbours(MPIDI_IB_RMA_coll_call_t* call, const MPIDI_IB_RMA_blocks_t* out,
                                  const MPIDI_IB_RMA_blocks_t* in);
#pragma GCC visibility pop

static inline __attribute__((always_inline)) bool set_buffers(
    MPIDI_IB_RMA_coll_call_t* call, const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
    void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype) {
    call->core.output = MPIDI_IB_RMA_buffer(recvbuf, recvcount, recvtype);
    call->core.in_place = sendbuf == MPI_IN_PLACE;
    if (!call->core.in_place) {
        call->core.input = MPIDI_IB_RMA_buffer(sendbuf, sendcount, sendtype);
    }
    return true;
}

static inline __attribute__((always_inline)) bool set_operation(MPIDI_IB_RMA_coll_call_t* call,
                                                                MPI_Datatype datatype, MPI_Op op) {
    call->datatype = datatype;
    call->op = op;
    call->core.is_ordered = !HANDLE_IS_BUILTIN(op) && !MPIR_Op_is_commutative(op);
    if (op >= MPI_MAX && op <= MPI_MAXLOC) {
        MPIR_Datatype_get_size_macro(datatype, call->core.element_size);
        /* Only MPICH knows Fortran's value of .TRUE. The core reduces no packed MPI_SHORT_INT. */
        if (MPIR_DATATYPE_IS_PREDEFINED(datatype) && datatype != MPI_LOGICAL &&
            datatype != MPI_SHORT_INT) {
            ib_rma_accumulation described;
            MPIDI_IB_RMA_describe_element(datatype, &described);
            call->core.element = described.element;
            call->core.operation = (ib_rma_operation)(op - MPI_MAX);
        }
    }
    return true;
}

DESCRIBE(barrier) {
    return true;
}

DESCRIBE(bcast, void* buffer, MPI_Aint count, MPI_Datatype datatype, int root) {
    call->core.root = root;
    call->core.output = MPIDI_IB_RMA_buffer(buffer, count, datatype);
    return true;
}

DESCRIBE(allreduce, const void* sendbuf, void* recvbuf, MPI_Aint count, MPI_Datatype datatype,
         MPI_Op op) {
    set_buffers(call, sendbuf, count, datatype, recvbuf, count, datatype);
    return set_operation(call, datatype, op);
}

DESCRIBE(reduce, const void* sendbuf, void* recvbuf, MPI_Aint count, MPI_Datatype datatype,
         MPI_Op op, int root) {
    call->core.root = root;
    return describe_allreduce(call, sendbuf, recvbuf, count, datatype, op, comm);
}

#define describe_scan describe_allreduce

DESCRIBE(exscan, const void* sendbuf, void* recvbuf, MPI_Aint count, MPI_Datatype datatype,
         MPI_Op op) {
    call->core.is_exclusive = true;
    return describe_allreduce(call, sendbuf, recvbuf, count, datatype, op, comm);
}

DESCRIBE(reduce_scatter_block, const void* sendbuf, void* recvbuf, MPI_Aint recvcount,
         MPI_Datatype datatype, MPI_Op op) {
    const MPI_Aint all = recvcount * call->core.ranks;
    set_buffers(call, sendbuf, all, datatype, recvbuf, sendbuf == MPI_IN_PLACE ? all : recvcount,
                datatype);
    return set_operation(call, datatype, op);
}

DESCRIBE(reduce_scatter, const void* sendbuf, void* recvbuf, const MPI_Aint* recvcounts,
         MPI_Datatype datatype, MPI_Op op) {
    MPI_Aint all = 0;
    for (int rank = 0; rank < call->core.ranks; rank++) {
        all += recvcounts[rank];
    }
    MPIDI_IB_RMA_list_by_rank(call, VARIED(NULL, recvcounts, NULL, datatype));
    set_buffers(call, sendbuf, all, datatype, recvbuf,
                sendbuf == MPI_IN_PLACE ? all : recvcounts[call->core.rank], datatype);
    return set_operation(call, datatype, op);
}

#define SEND_BLOCK const void *sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype
#define RECEIVE_BLOCK void *recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype
#define SEND_VECTOR \
    const void *sendbuf, const MPI_Aint *sendcounts, const MPI_Aint *sdispls, MPI_Datatype sendtype
#define RECEIVE_VECTOR \
    void *recvbuf, const MPI_Aint *recvcounts, const MPI_Aint *rdispls, MPI_Datatype recvtype
#define BOTH_TYPED                                                                \
    const void *sendbuf, const MPI_Aint *sendcounts, const MPI_Aint *sdispls,     \
        const MPI_Datatype *sendtypes, void *recvbuf, const MPI_Aint *recvcounts, \
        const MPI_Aint *rdispls, const MPI_Datatype *recvtypes

DESCRIBE(allgather, SEND_BLOCK, RECEIVE_BLOCK) {
    return set_buffers(call, sendbuf, sendcount, sendtype, recvbuf, recvcount * call->core.ranks,
                       recvtype);
}

DESCRIBE(alltoall, SEND_BLOCK, RECEIVE_BLOCK) {
    return describe_allgather(call, sendbuf, sendcount * call->core.ranks, sendtype, recvbuf,
                              recvcount, recvtype, comm);
}

/* What matters only at the root may be invalid elsewhere. */
DESCRIBE(gather, SEND_BLOCK, RECEIVE_BLOCK, int root) {
    const bool is_root = call->core.rank == root;
    call->core.root = root;
    return describe_allgather(call, sendbuf, sendcount, sendtype, recvbuf, is_root ? recvcount : 0,
                              is_root ? recvtype : MPI_BYTE, comm);
}

DESCRIBE(scatter, SEND_BLOCK, RECEIVE_BLOCK, int root) {
    call->core.root = root;
    call->core.in_place = recvbuf == MPI_IN_PLACE;
    if (call->core.rank == root) {
        call->core.input = MPIDI_IB_RMA_buffer(sendbuf, sendcount * call->core.ranks, sendtype);
    }
    if (!call->core.in_place) {
        call->core.output = MPIDI_IB_RMA_buffer(recvbuf, recvcount, recvtype);
    }
    return true;
}

DESCRIBE(allgatherv, SEND_BLOCK, RECEIVE_VECTOR) {
    MPIDI_IB_RMA_list_by_rank(call, VARIED(recvbuf, recvcounts, rdispls, recvtype));
    return set_buffers(call, sendbuf, sendcount, sendtype, NULL, 0, MPI_BYTE);
}

DESCRIBE(gatherv, SEND_BLOCK, RECEIVE_VECTOR, int root) {
    if (sendbuf != MPI_IN_PLACE) {
        call->core.input = MPIDI_IB_RMA_buffer(sendbuf, sendcount, sendtype);
    }
    call->core.rank == root
        ? MPIDI_IB_RMA_list_all(call, NULL, VARIED(recvbuf, recvcounts, rdispls, recvtype))
        : MPIDI_IB_RMA_list_root(call, root, true, call->core.input);
    return true;
}

DESCRIBE(scatterv, SEND_VECTOR, RECEIVE_BLOCK, int root) {
    if (call->core.rank == root) {
        MPIDI_IB_RMA_list_all(call, VARIED(sendbuf, sendcounts, sdispls, sendtype), NULL);
    }
    if (recvbuf == MPI_IN_PLACE) {
        call->core.input.size = 0;
        return true;
    }
    call->core.output = MPIDI_IB_RMA_buffer(recvbuf, recvcount, recvtype);
    if (call->core.rank != root) {
        MPIDI_IB_RMA_list_root(call, root, false, call->core.output);
    }
    return true;
}

/* In place, these two would take a copy of all that they send. */
DESCRIBE(alltoallv, SEND_VECTOR, RECEIVE_VECTOR) {
    if (sendbuf != MPI_IN_PLACE) {
        MPIDI_IB_RMA_list_all(call, VARIED(sendbuf, sendcounts, sdispls, sendtype),
                              VARIED(recvbuf, recvcounts, rdispls, recvtype));
    }
    return sendbuf != MPI_IN_PLACE;
}

DESCRIBE(alltoallw, BOTH_TYPED) {
    if (sendbuf != MPI_IN_PLACE) {
        MPIDI_IB_RMA_list_all(call, TYPED(sendbuf, sendcounts, sdispls, sendtypes),
                              TYPED(recvbuf, recvcounts, rdispls, recvtypes));
    }
    return sendbuf != MPI_IN_PLACE;
}

DESCRIBE(neighbor_allgather, SEND_BLOCK, RECEIVE_BLOCK) {
    return MPIDI_IB_RMA_list_neighbours(call, ONE(sendbuf, sendcount, sendtype),
                                        EQUAL(recvbuf, recvcount, recvtype));
}

DESCRIBE(neighbor_allgatherv, SEND_BLOCK, RECEIVE_VECTOR) {
    return MPIDI_IB_RMA_list_neighbours(call, ONE(sendbuf, sendcount, sendtype),
                                        VARIED(recvbuf, recvcounts, rdispls, recvtype));
}

DESCRIBE(neighbor_alltoall, SEND_BLOCK, RECEIVE_BLOCK) {
    return MPIDI_IB_RMA_list_neighbours(call, EQUAL(sendbuf, sendcount, sendtype),
                                        EQUAL(recvbuf, recvcount, recvtype));
}

DESCRIBE(neighbor_alltoallv, SEND_VECTOR, RECEIVE_VECTOR) {
    return MPIDI_IB_RMA_list_neighbours(call, VARIED(sendbuf, sendcounts, sdispls, sendtype),
                                        VARIED(recvbuf, recvcounts, rdispls, recvtype));
}

DESCRIBE(neighbor_alltoallw, BOTH_TYPED) {
    return MPIDI_IB_RMA_list_neighbours(call, TYPED(sendbuf, sendcounts, sdispls, sendtypes),
                                        TYPED(recvbuf, recvcounts, rdispls, recvtypes));
}

#endif
