/* The summary of a job, which the setting SUMMARY asks for. */
#ifndef IB_RMA_SUMMARY_H
#define IB_RMA_SUMMARY_H

#include "ib_rma/types.h"

/* All ranks must agree before they open, so the others follow rank 0. */
IB_RMA_FUNCTION bool ib_rma_summary_is_wanted(void);
IB_RMA_FUNCTION void ib_rma_summary_follow(bool is_wanted);

/* Rank 0 gathers a record from each rank, and writes the files. `suffix` is added to their path. */
IB_RMA_FUNCTION size_t ib_rma_summary_record_size(void);
IB_RMA_FUNCTION int ib_rma_summary_record(ib_rma_process* process, void* record);
IB_RMA_FUNCTION int ib_rma_summary_write(const void* records, int count, const char* suffix);

#endif
