/* Describes derived datatypes to the core. A layout is made on first use and kept with its type. */
#include "ib_rma_glue.h"

enum { REMEMBERED_LAYOUTS = 16 };

/* Each thread remembers its recent types, so that VCIs do not meet at the table's mutex. */
static const ib_rma_layout* layout_of(const MPIR_Datatype* type) {
    static _Thread_local struct remembered {
        const MPIR_Datatype* type;
        const ib_rma_layout* layout;
        uint64_t forgotten;
    } recent[REMEMBERED_LAYOUTS];
    struct remembered* entry = &recent[(unsigned)type->handle % REMEMBERED_LAYOUTS];
    const uint64_t forgotten = MPL_atomic_acquire_load_uint64(&MPIDI_IB_RMA_layouts_forgotten);
    if (entry->type != type || entry->forgotten != forgotten) {
        MPID_THREAD_CS_ENTER(VCI, MPIDIU_THREAD_UTIL_MUTEX);
        *entry = (struct remembered){type, MPIDI_IB_RMA_layout_of(type), forgotten};
        MPID_THREAD_CS_EXIT(VCI, MPIDIU_THREAD_UTIL_MUTEX);
    }
    return entry->layout;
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
    if (MPIDI_IB_RMA_is_one_block(type, count)) {
        return (ib_rma_buffer){(uintptr_t)address + type->true_lb, size, NULL};
    }
    return (ib_rma_buffer){(uintptr_t)address, size, layout_of(type)};
}

int MPIDI_IB_RMA_mpi_type_commit_hook(MPIR_Datatype* datatype_p) {
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_type_free_hook(MPIR_Datatype* datatype_p) {
    /* Collectives use layouts without an adapter too. Outside the job there is no mutex. */
    if (MPIDI_IB_RMA_job.ranks == NULL) {
        return MPI_SUCCESS;
    }
    MPID_THREAD_CS_ENTER(VCI, MPIDIU_THREAD_UTIL_MUTEX);
    MPIDI_IB_RMA_forget_layout(datatype_p);
    MPID_THREAD_CS_EXIT(VCI, MPIDIU_THREAD_UTIL_MUTEX);
    return MPI_SUCCESS;
}
