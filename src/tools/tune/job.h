/* What ib-rma-tune needs of an MPI job. Only with_mpi.c includes mpi.h, so that the rest builds
 * before libmpi exists, and without it. */
#ifndef IB_RMA_TUNE_JOB_H
#define IB_RMA_TUNE_JOB_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(modernize-*): this is C */
typedef struct {
    char collective[32];
    char algorithm[32];
    bool within_node; /* of the first one; else one rank of each takes part */
    int ranks;
    size_t bytes;
    double seconds; /* to spend on repeating the call */
} tune_trial;

typedef struct {
    /* Returns the number of nodes in rank 0, and that of its node's ranks. The others serve it, and
     * return 0 once it closes. */
    int (*open)(int* ranks_on_node);
    /* Returns the median time of a call in nanoseconds, or 0 if another algorithm ran. */
    double (*time)(const tune_trial* trial);
    void (*close)(void);
} tune_job;
/* NOLINTEND(modernize-*) */

/* Without a job, only the commands that work on files are available. */
int tune_main(int argc, char** argv, const tune_job* job);

#ifdef __cplusplus
}
#endif

#endif
