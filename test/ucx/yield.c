/* Preloaded, it makes UCX give up the processor when idle. UCX itself spins, so with more ranks
 * than cores every message would wait for the end of a time slice. */
#include "../mpi/ucx.h"
