/* The C interface of the core: the types that all its parts share.
 *
 * A function that returns int gives 0, or IB_RMA_ERROR with the reason in ib_rma_error(), unless
 * it says otherwise. One thread at a time may use a VCI, its peers and its requests. */
#ifndef IB_RMA_TYPES_H
#define IB_RMA_TYPES_H

/* NOLINTBEGIN(modernize-*): this is C */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define IB_RMA_FUNCTION extern "C" __attribute__((visibility("hidden")))
#else
#define IB_RMA_FUNCTION __attribute__((visibility("hidden")))
#endif

enum { IB_RMA_ERROR = -1, IB_RMA_ANY_SOURCE = -2, IB_RMA_ANY_TAG = -1 };

typedef struct ib_rma_process ib_rma_process;   /* all of the core */
typedef struct ib_rma_vci ib_rma_vci;           /* queues that one thread at a time drives */
typedef struct ib_rma_endpoint ib_rma_endpoint; /* a VCI's endpoint to a VCI of some process */
typedef struct ib_rma_layout ib_rma_layout;     /* where the bytes of a derived datatype lie */

/* `size` bytes of data: contiguous at `address`, or else elements of `layout` counted from there.
 */
typedef struct {
    uintptr_t address;
    size_t size;
    const ib_rma_layout* layout;
} ib_rma_buffer;

/* What a process publishes so that others can reach it. */
typedef struct {
    uint64_t words[6];
} ib_rma_address;
/* NOLINTEND(modernize-*) */

/* The calling thread's last failure: its cause and its remedy. */
IB_RMA_FUNCTION const char* ib_rma_error(void);

/* A layout describes one element, by its blocks in the order they are sent. Operations keep it
 * alive as long as they need it. create returns null on failure. */
IB_RMA_FUNCTION ib_rma_layout* ib_rma_layout_create(int64_t extent);
IB_RMA_FUNCTION int ib_rma_layout_append(ib_rma_layout* layout, int64_t offset, size_t length);
IB_RMA_FUNCTION int ib_rma_layout_finish(ib_rma_layout* layout);
IB_RMA_FUNCTION void ib_rma_layout_hold(const ib_rma_layout* layout); /* until a further release */
IB_RMA_FUNCTION void ib_rma_layout_release(const ib_rma_layout* layout);

#endif
