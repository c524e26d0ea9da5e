/* Flattens a derived datatype for the core. */
#include "ib_rma_job.h"

enum { MOST_BLOCKS_PER_STEP = 1 << 18 };

ib_rma_layout* MPIDI_IB_RMA_flatten(const MPIR_Datatype* type) {
    /* The count of blocks is an estimate: more take more steps. */
    const MPI_Aint capacity =
        MPL_MIN(MPL_MAX(type->typerep.num_contig_blocks, 1) + 64, MOST_BLOCKS_PER_STEP);
    struct iovec* blocks = MPL_malloc(capacity * sizeof(*blocks), MPL_MEM_DATATYPE);
    MPIR_Assertp(blocks != NULL);
    ib_rma_layout* layout = ib_rma_layout_create(type->extent);
    if (layout == NULL) {
        MPIDI_IB_RMA_abort();
    }
    for (MPI_Aint done = 0; done < type->size;) {
        MPI_Aint count = 0;
        MPI_Aint bytes = 0;
        const int mpi_errno = MPIR_Typerep_to_iov(NULL, 1, type->handle, done, blocks, capacity,
                                                  type->size - done, &count, &bytes);
        MPIR_Assertp(mpi_errno == MPI_SUCCESS && count > 0);
        for (MPI_Aint i = 0; i < count; i++) {
            MPIDI_IB_RMA_must(
                ib_rma_layout_append(layout, (intptr_t)blocks[i].iov_base, blocks[i].iov_len));
            done += (MPI_Aint)blocks[i].iov_len;
        }
    }
    MPL_free(blocks);
    MPIDI_IB_RMA_must(ib_rma_layout_finish(layout));
    return layout;
}
