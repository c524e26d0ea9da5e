/* Opening the core, finding peers and making progress. */
#ifndef IB_RMA_PROCESS_H
#define IB_RMA_PROCESS_H

#include "ib_rma/host.h"

/* NOLINTBEGIN(modernize-*): this is C */
/* Which machine a process is on, and which of its cores it may use. */
typedef struct {
    uint32_t machine;
    uint32_t cores;
} ib_rma_placement;

typedef struct {
    int rank, size;
    int index_on_node, ranks_on_node;
    int vcis;
    int most_vcis_on_node;
    /* ib_rma_node_bytes that the node's ranks share, zero at first and aligned to 4096. No rank may
     * use a peer until all of them have opened. If null, the adapter reaches them too. */
    void* node_memory;
    bool needs_adapter; /* at once */
} ib_rma_job;

/* The launcher's barrier at the end of a job. */
typedef struct {
    int (*wait)(void);
    bool (*is_member)(const ib_rma_address* address, int rank);
    const ib_rma_address* next; /* of the member that follows this one in a ring of all */
    int next_rank;
    void (*ask_launcher)(void); /* for deaths, until `wait` is called; may be null */
} ib_rma_barrier;

typedef enum {
    IB_RMA_HOST_READY,
    IB_RMA_HOST_WITHOUT_PORT,
    IB_RMA_HOST_CRAMPED, /* it has a usable port, but may not pin the buffers */
} ib_rma_readiness;

enum { IB_RMA_NO_ADAPTER = -2, IB_RMA_MAX_VCIS = 64 };
/* NOLINTEND(modernize-*) */

/* Processes that give the same shared memory, zero at first, read each adapter's tables once
 * between them. A size of 0 takes it away again. */
IB_RMA_FUNCTION void ib_rma_set_node_cache(void* memory, size_t size);
/* Any usable port will do, whichever the settings name. */
IB_RMA_FUNCTION ib_rma_readiness ib_rma_check_host(void);
IB_RMA_FUNCTION size_t ib_rma_node_bytes(int ranks_on_node, int most_vcis);
/* Uses the current settings. Returns IB_RMA_NO_ADAPTER, with a reason, if it needs one in vain. */
IB_RMA_FUNCTION int ib_rma_open(const ib_rma_host* host, const ib_rma_job* job,
                                ib_rma_process** process);
/* For a job that did not need one at first. It uses all VCIs, and changes the address. */
IB_RMA_FUNCTION int ib_rma_open_adapter(ib_rma_process* process);
/* Drops whatever is still queued: the caller makes sure that no peer needs it. */
IB_RMA_FUNCTION void ib_rma_close(ib_rma_process* process);

IB_RMA_FUNCTION void ib_rma_own_address(const ib_rma_process* process, ib_rma_address* address);
IB_RMA_FUNCTION ib_rma_vci* ib_rma_vci_of(ib_rma_process* process, int index);
/* For the start of a job, once its `count` addresses, which lie `stride` bytes apart, are
 * exchanged. Connects to the ranks before and after this one, which shows that all share one fabric
 * and lets an adapter notice the death of any rank. Fails if either cannot be reached. */
IB_RMA_FUNCTION int ib_rma_meet_neighbours(ib_rma_process* process, const ib_rma_address* addresses,
                                           int count, size_t stride);
/* Does not wait. The same arguments give the same peer; null is a failure. `rank` is for messages.
 */
IB_RMA_FUNCTION ib_rma_endpoint* ib_rma_connect(ib_rma_vci* vci, const ib_rma_address* address,
                                                int rank, int remote_vci);

IB_RMA_FUNCTION int ib_rma_rank_of(const ib_rma_endpoint* peer);

/* Returns 1 if anything happened, 0 if not, or IB_RMA_ERROR, after which the VCI is unusable. */
IB_RMA_FUNCTION int ib_rma_poll(ib_rma_vci* vci);

/* The same for a caller that goes on polling unless this has made `*pending` 0. */
IB_RMA_FUNCTION int ib_rma_poll_for(ib_rma_vci* vci, const int* pending);
/* Between these two the caller keeps polling, so the service thread is not asked to take over. */
IB_RMA_FUNCTION void ib_rma_begin_wait(ib_rma_vci* vci);
IB_RMA_FUNCTION void ib_rma_end_wait(ib_rma_vci* vci);

/* Checks on a process that is awaited, if it has been silent. That may make an endpoint. */
IB_RMA_FUNCTION int ib_rma_watch(ib_rma_vci* vci, const ib_rma_address* address, int rank,
                                 int remote_vci);
/* The same for all that the VCI is connected to. */
IB_RMA_FUNCTION int ib_rma_watch_all(ib_rma_vci* vci);
/* The host has learnt of a death by other means. */
IB_RMA_FUNCTION int ib_rma_declare_lost(ib_rma_process* process, const ib_rma_address* address,
                                        int rank, const char* reason);
/* True from when the host's peer_lost comes for this VCI. */
IB_RMA_FUNCTION bool ib_rma_find_loss(ib_rma_vci* vci, const ib_rma_address* address,
                                      ib_rma_loss* loss);

/* The end. These three poll all VCIs, and the host hears of no more losses.
 * Enters the barrier, on another thread, once its members have this process's messages. Returns 1
 * when it has returned `result`, or 0 if `absentee` is lost or has given up. */
IB_RMA_FUNCTION int ib_rma_poll_during(ib_rma_process* process, const ib_rma_barrier* barrier,
                                       int* result, ib_rma_loss* absentee);
/* For peers that may go on after this process. Waits until the long messages whose requests were
 * freed are received, or never will be, and then until the peers' adapters have all that it has
 * sent. `between_polls` may be null, or declare peers lost. */
IB_RMA_FUNCTION int ib_rma_say_goodbye(ib_rma_process* process,
                                       bool (*concerns)(const ib_rma_address* address, int rank),
                                       void (*between_polls)(void));

/* Keeps memory registered until it is unpinned, if it can be pinned at all. These need an adapter.
 */
IB_RMA_FUNCTION void ib_rma_pin(ib_rma_process* process, const void* address, size_t size);
IB_RMA_FUNCTION void ib_rma_unpin(ib_rma_process* process, const void* address);

IB_RMA_FUNCTION void ib_rma_own_placement(ib_rma_placement* placement);
/* Whether idle polls should call ib_rma_yield, given the placements of all ranks of the job, which
 * lie `stride` bytes apart. */
IB_RMA_FUNCTION bool ib_rma_should_yield(const ib_rma_placement* placements, int count,
                                         size_t stride);
/* Takes the number of yields since the last poll that was not idle. */
IB_RMA_FUNCTION void ib_rma_yield(unsigned earlier_yields);

#endif
