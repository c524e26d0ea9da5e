/* Names MPI's basic datatypes as the core's reductions know them. */
#include "ib_rma_rma.h"

enum { INDEX_MASK = 0xff };

/* By the index in a built-in handle. */
static uint8_t builtin_elements[INDEX_MASK + 1];

/* `by_size` has the elements of 1, 2, 4 ... 32 bytes. A type that this build lacks is null. */
static void classify(const MPI_Datatype* types, size_t count, const ib_rma_element by_size[6]) {
    for (const MPI_Datatype* type = types; type < types + count; type++) {
        for (int power = 0; power < 6 && HANDLE_IS_BUILTIN(*type); power++) {
            if (MPIR_Datatype_get_basic_size(*type) == 1 << power) {
                builtin_elements[*type & INDEX_MASK] = by_size[power];
            }
        }
    }
}

#define CLASSIFY(by_size, ...)                                    \
    do {                                                          \
        const MPI_Datatype types[] = {__VA_ARGS__};               \
        classify(types, sizeof(types) / sizeof(*types), by_size); \
    } while (0)

void MPIDI_IB_RMA_classify_elements(void) {
    static const ib_rma_element with_sign[6] = {IB_RMA_INT8, IB_RMA_INT16, IB_RMA_INT32,
                                                IB_RMA_INT64};
    static const ib_rma_element without_sign[6] = {IB_RMA_UINT8, IB_RMA_UINT16, IB_RMA_UINT32,
                                                   IB_RMA_UINT64};
    static const ib_rma_element real[6] = {
        [1] = IB_RMA_HALF, IB_RMA_FLOAT, IB_RMA_DOUBLE, IB_RMA_LONG_DOUBLE};
    static const ib_rma_element complex_number[6] = {
        [3] = IB_RMA_FLOAT_COMPLEX, IB_RMA_DOUBLE_COMPLEX, IB_RMA_LONG_DOUBLE_COMPLEX};
    static const ib_rma_element quad[6] = {[4] = IB_RMA_QUAD};
    static const ib_rma_element integer_pair[6] = {[3] = IB_RMA_INT_INT};
    static const ib_rma_element real_pair[6] = {[3] = IB_RMA_FLOAT_FLOAT, IB_RMA_DOUBLE_DOUBLE};

    CLASSIFY(with_sign, MPI_SIGNED_CHAR, MPI_SHORT, MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_INT8_T,
             MPI_INT16_T, MPI_INT32_T, MPI_INT64_T, MPI_AINT, MPI_OFFSET, MPI_COUNT, MPI_INTEGER,
             MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_LOGICAL);
    CLASSIFY(without_sign, MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED, MPI_UNSIGNED_LONG,
             MPI_UNSIGNED_LONG_LONG, MPI_UINT8_T, MPI_UINT16_T, MPI_UINT32_T, MPI_UINT64_T,
             MPI_BYTE, MPI_C_BOOL, MPI_CXX_BOOL);
    CLASSIFY(CHAR_MIN < 0 ? with_sign : without_sign, MPI_CHAR, MPI_CHARACTER);
    CLASSIFY(real, MPI_FLOAT, MPI_DOUBLE, MPI_LONG_DOUBLE, MPIX_C_FLOAT16, MPI_REAL,
             MPI_DOUBLE_PRECISION, MPI_REAL4, MPI_REAL8);
    CLASSIFY(complex_number, MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_C_LONG_DOUBLE_COMPLEX,
             MPI_CXX_FLOAT_COMPLEX, MPI_CXX_DOUBLE_COMPLEX, MPI_CXX_LONG_DOUBLE_COMPLEX,
             MPI_COMPLEX, MPI_DOUBLE_COMPLEX, MPI_COMPLEX8, MPI_COMPLEX16);
    CLASSIFY(quad, MPI_REAL16);
    CLASSIFY(integer_pair, MPI_2INT, MPI_2INTEGER);
    CLASSIFY(real_pair, MPI_2REAL, MPI_2DOUBLE_PRECISION);
}

static ib_rma_element element_of(MPI_Datatype basic) {
    if (HANDLE_IS_BUILTIN(basic)) {
        return builtin_elements[basic & INDEX_MASK];
    }
    return basic == MPI_SHORT_INT         ? IB_RMA_SHORT_INT
           : basic == MPI_LONG_INT        ? IB_RMA_LONG_INT
           : basic == MPI_FLOAT_INT       ? IB_RMA_FLOAT_INT
           : basic == MPI_DOUBLE_INT      ? IB_RMA_DOUBLE_INT
           : basic == MPI_LONG_DOUBLE_INT ? IB_RMA_LONG_DOUBLE_INT
                                          : IB_RMA_OPAQUE;
}

void MPIDI_IB_RMA_describe_element(MPI_Datatype datatype, ib_rma_accumulation* accumulation) {
    if (!MPIR_DATATYPE_IS_PREDEFINED(datatype)) {
        MPIR_Datatype* derived = NULL;
        MPIR_Datatype_get_ptr(datatype, derived);
        datatype = derived->basic_type;
    }
    /* A type that mixes basic types has none, and can only be treated as bytes. */
    MPI_Aint size = 1;
    accumulation->element = IB_RMA_OPAQUE;
    if (datatype != MPI_DATATYPE_NULL) {
        MPIR_Datatype_get_size_macro(datatype, size);
        accumulation->element = element_of(datatype);
    }
    accumulation->element_size = (uint32_t)size;
}
