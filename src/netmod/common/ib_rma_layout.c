/* Flattens derived datatypes for the core, and keeps each layout with its type. */
#include "ib_rma_job.h"

enum { MOST_BLOCKS_PER_STEP = 1 << 18 };

static ib_rma_layout* flatten(const MPIR_Datatype* type) {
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

/* A table, since MPICH makes some types without calling the hook that could clear a field. */
typedef struct {
    const MPIR_Datatype* type;
    ib_rma_layout* layout;
    UT_hash_handle hh;
} known_layout_t;

static known_layout_t* known_layouts;
MPL_atomic_uint64_t MPIDI_IB_RMA_layouts_forgotten;

const ib_rma_layout* MPIDI_IB_RMA_layout_of(const MPIR_Datatype* type) {
    known_layout_t* known = NULL;
    HASH_FIND_PTR(known_layouts, &type, known);
    if (known == NULL) {
        known = MPL_malloc(sizeof(*known), MPL_MEM_DATATYPE);
        MPIR_Assertp(known != NULL);
        known->type = type;
        known->layout = flatten(type);
        HASH_ADD_PTR(known_layouts, type, known, MPL_MEM_DATATYPE);
    }
    return known->layout;
}

void MPIDI_IB_RMA_forget_layout(const MPIR_Datatype* type) {
    known_layout_t* known = NULL;
    HASH_FIND_PTR(known_layouts, &type, known);
    if (known != NULL) {
        MPL_atomic_fetch_add_uint64(&MPIDI_IB_RMA_layouts_forgotten, 1);
        HASH_DEL(known_layouts, known);
        ib_rma_layout_release(known->layout);
        MPL_free(known);
    }
}

void MPIDI_IB_RMA_forget_layouts(void) {
    while (known_layouts != NULL) {
        MPIDI_IB_RMA_forget_layout(known_layouts->type);
    }
}
