/* The summary of a job, which the setting SUMMARY asks for. */
#ifndef IB_RMA_SUMMARY_H
#define IB_RMA_SUMMARY_H

#include "ib_rma/types.h"

/* All ranks must agree before they open, so the others follow rank 0. */
IB_RMA_FUNCTION bool ib_rma_summary_is_wanted(void);
IB_RMA_FUNCTION void ib_rma_summary_follow(bool is_wanted);

/* Counts an operation on the window of that rank of the job. The core counts messages itself. */
IB_RMA_FUNCTION void ib_rma_summary_count_rma(ib_rma_vci* vci, int rank, size_t bytes);

/* For all ranks, between two barriers at the end of the job, whose addresses lie `stride` bytes
 * apart. Rank 0 writes the files, with `suffix` after their path, or else prints a warning. */
IB_RMA_FUNCTION int ib_rma_summarize(ib_rma_process* process, const ib_rma_address* addresses,
                                     size_t stride, const char* suffix);

#endif
