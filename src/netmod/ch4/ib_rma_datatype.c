/* Describes derived datatypes to the core. A layout is made on first use and kept with its type. */
#include "ib_rma_glue.h"

/* A table, since MPICH makes some types without calling the hook that could clear a field. */
typedef struct {
    MPIR_Datatype* type;
    ib_rma_layout* layout;
    UT_hash_handle hh;
} known_layout_t;

static known_layout_t* known_layouts;

static const ib_rma_layout* layout_of(MPIR_Datatype* type) {
    known_layout_t* known = NULL;
    MPID_THREAD_CS_ENTER(VCI, MPIDIU_THREAD_UTIL_MUTEX);
    HASH_FIND_PTR(known_layouts, &type, known);
    if (known == NULL) {
        known = MPL_malloc(sizeof(*known), MPL_MEM_DATATYPE);
        MPIR_Assertp(known != NULL);
        known->type = type;
        known->layout = MPIDI_IB_RMA_flatten(type);
        HASH_ADD_PTR(known_layouts, type, known, MPL_MEM_DATATYPE);
    }
    MPID_THREAD_CS_EXIT(VCI, MPIDIU_THREAD_UTIL_MUTEX);
    return known->layout;
}

ib_rma_buffer MPIDI_IB_RMA_derived_buffer(const void* address, MPI_Aint count,
                                          MPI_Datatype datatype) {
    MPIR_Datatype* type = NULL;
    if (count != 0 && datatype != MPI_DATATYPE_NULL) {
        MPIR_Datatype_get_ptr(datatype, type);
    }
    if (type == NULL || type->size == 0) {
        return (ib_rma_buffer){0, 0, NULL};
    }
    const size_t size = (size_t)count * type->size;
    if (type->is_contig) {
        return (ib_rma_buffer){(uintptr_t)address + type->true_lb, size, NULL};
    }
    return (ib_rma_buffer){(uintptr_t)address, size, layout_of(type)};
}

static void forget(known_layout_t* known) {
    HASH_DEL(known_layouts, known);
    ib_rma_layout_release(known->layout);
    MPL_free(known);
}

void MPIDI_IB_RMA_forget_layouts(void) {
    while (known_layouts != NULL) {
        forget(known_layouts);
    }
}

int MPIDI_IB_RMA_mpi_type_commit_hook(MPIR_Datatype* datatype_p) {
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_type_free_hook(MPIR_Datatype* datatype_p) {
    if (MPIDI_IB_RMA_global.process == NULL) {
        return MPI_SUCCESS;
    }
    known_layout_t* known = NULL;
    MPID_THREAD_CS_ENTER(VCI, MPIDIU_THREAD_UTIL_MUTEX);
    HASH_FIND_PTR(known_layouts, &datatype_p, known);
    if (known != NULL) {
        forget(known);
    }
    MPID_THREAD_CS_EXIT(VCI, MPIDIU_THREAD_UTIL_MUTEX);
    return MPI_SUCCESS;
}
