/* MPICH's generated ib_rma_noinline.h includes a header of this name. */
#ifndef IB_RMA_IMPL_H_INCLUDED
#define IB_RMA_IMPL_H_INCLUDED

#include "ib_rma_entries.h"

#endif
