/* Tagged messages and active messages. Each kind keeps its order between two VCIs. */
#ifndef IB_RMA_P2P_H
#define IB_RMA_P2P_H

#include "ib_rma/host.h"

/* NOLINTBEGIN(modernize-*): this is C */
typedef struct ib_rma_message ib_rma_message; /* one that a probe has claimed */

typedef struct {
    uint32_t context; /* below 2^24 */
    int32_t source;
    int32_t tag;
} ib_rma_envelope;

enum { IB_RMA_SENT = 0, IB_RMA_NOT_SENT };
enum { IB_RMA_POSTED = 0, IB_RMA_MATCHED };
enum { IB_RMA_AM_MAX_HEADER = 4096, IB_RMA_AM_PACKET = 8192 };

/* From this size on, a receive asks for the service thread, unless it is posted inside a wait. */
enum { IB_RMA_LEAST_OVERLAPPED = 64 << 10 };
/* NOLINTEND(modernize-*) */

/* The largest message that should be sent before it is matched, by the current settings. */
IB_RMA_FUNCTION size_t ib_rma_eager_limit(void);

/* With no `request`, sends the message at once or not at all: IB_RMA_SENT, or IB_RMA_NOT_SENT to
 * ask for one. With one, returns IB_RMA_SENT, and the host's send_done gets it, perhaps before
 * that. */
IB_RMA_FUNCTION int ib_rma_send(ib_rma_vci* vci, ib_rma_endpoint* peer, const ib_rma_buffer* data,
                                const ib_rma_envelope* envelope, bool synchronous, void* request);
/* Makes an unfinished send end without a receive: by send_cancelled, or by send_done if it has been
 * matched or needs no match. If the message has left, that takes a poll by its receiver. */
IB_RMA_FUNCTION int ib_rma_cancel_send(ib_rma_vci* vci, const void* request);

/* Returns IB_RMA_POSTED, IB_RMA_MATCHED (receive_done may have come already) or IB_RMA_ERROR. */
IB_RMA_FUNCTION int ib_rma_post_receive(ib_rma_vci* vci, ib_rma_receive* receive,
                                        const ib_rma_buffer* buffer, uint32_t context,
                                        int32_t source, int32_t tag);
/* For a blocking receive of contiguous data, before it makes a request. Returns 1 if its message
 * had arrived from `peer` and is now in the buffer, 0 if it must be posted, or IB_RMA_ERROR. */
IB_RMA_FUNCTION int ib_rma_try_receive(ib_rma_vci* vci, ib_rma_endpoint* peer, void* data,
                                       size_t capacity, const ib_rma_envelope* pattern,
                                       ib_rma_status* status);
/* False if it has been matched. If true, no callback comes. */
IB_RMA_FUNCTION bool ib_rma_cancel_receive(ib_rma_vci* vci, ib_rma_receive* receive);
/* `visit` may cancel the receive that it is given. */
IB_RMA_FUNCTION void ib_rma_each_posted(ib_rma_vci* vci,
                                        void (*visit)(ib_rma_receive* receive,
                                                      const ib_rma_envelope* pattern));
IB_RMA_FUNCTION void ib_rma_count_receive_request(ib_rma_vci* vci);
/* A hint that many parts of the buffer will be sent, or received into. */
IB_RMA_FUNCTION void ib_rma_register_ahead(ib_rma_vci* vci, const ib_rma_buffer* buffer,
                                           bool is_written);
/* For each message of a partitioned send. */
IB_RMA_FUNCTION void ib_rma_count_partitions(ib_rma_vci* vci, size_t partitions);
/* The host adds to this counter itself, which costs less than a call. */
IB_RMA_FUNCTION uint64_t* ib_rma_shortcut_counter(ib_rma_vci* vci);

/* Returns 1 if a message matches, 0 if none does, or IB_RMA_ERROR. If `claimed` is not null, the
 * message leaves the queue and waits for ib_rma_receive_claimed. */
IB_RMA_FUNCTION int ib_rma_search(ib_rma_vci* vci, const ib_rma_envelope* pattern,
                                  ib_rma_status* status, ib_rma_message** claimed);
/* The same. It is quicker if the communicator has no message, and then no report shows it. */
IB_RMA_FUNCTION int ib_rma_probe(ib_rma_vci* vci, const ib_rma_envelope* pattern,
                                 ib_rma_status* status, ib_rma_message** claimed);
IB_RMA_FUNCTION int ib_rma_receive_claimed(ib_rma_vci* vci, ib_rma_receive* receive,
                                           const ib_rma_buffer* buffer, ib_rma_message* message);

/* Copies the header. `handler` is below 256. Unless `request` is null, the host's am_sent gets it
 * when the data is free, perhaps before this returns. */
IB_RMA_FUNCTION int ib_rma_am_send(ib_rma_vci* vci, ib_rma_endpoint* peer, int handler,
                                   const void* header, size_t header_size,
                                   const ib_rma_buffer* data, void* request);
/* Sends all of it at once, in one piece, or nothing: IB_RMA_SENT, IB_RMA_NOT_SENT or IB_RMA_ERROR.
 */
IB_RMA_FUNCTION int ib_rma_am_try_send(ib_rma_endpoint* peer, int handler, const void* header,
                                       size_t header_size, const void* data, size_t size);

#endif
