#include "ib_rma/p2p.h"

#include "api/boundary.hpp"

using namespace ib_rma;  // NOLINT(google-build-using-namespace)

static_assert(IB_RMA_ANY_SOURCE == kAnySource && IB_RMA_ANY_TAG == kAnyTag);
static_assert(IB_RMA_AM_MAX_HEADER == ActiveMessages::kMaxHeader &&
              IB_RMA_AM_PACKET + kFrameOverhead <= kLeastMaxFrame);

namespace {

// These are apart, so that the usual cases save no register for them.

[[gnu::noinline]] int send(ib_rma_vci* vci, ib_rma_endpoint* peer, const ib_rma_buffer* data,
                           const ib_rma_envelope* envelope, bool synchronous, void* request) {
    return guarded<int>(*vci, IB_RMA_ERROR, [&] {
        return vci->sender.send(endpoint_of(peer), *data, *envelope, synchronous, request)
                   ? IB_RMA_SENT
                   : IB_RMA_NOT_SENT;
    });
}

// `message` is a copy of `data`, whose size the compiler may know.
inline int try_inline(ib_rma_vci* vci, ib_rma_endpoint* peer, const ib_rma_buffer& message,
                      const ib_rma_buffer* data, const ib_rma_envelope* envelope) {
    if (const TentativeGuard guard(vci->handover());
        guard.has_engine() && Sender::fits_inline(endpoint_of(peer), message)) [[likely]] {
        static_assert(IB_RMA_SENT == 0);
        return guarded([&] { Sender::send_inline(endpoint_of(peer), message, *envelope); });
    }
    return send(vci, peer, data, envelope, false, nullptr);
}

// Flattened, since each call on this path would add a tenth to its cost.
[[gnu::noinline, gnu::flatten]] int send_short(ib_rma_vci* vci, ib_rma_endpoint* peer,
                                               const ib_rma_buffer* data,
                                               const ib_rma_envelope* envelope) {
    return try_inline(vci, peer, *data, data, envelope);
}

[[gnu::noinline]] int post(ib_rma_vci* vci, ib_rma_receive* receive, const ib_rma_buffer* buffer,
                           uint32_t context, int32_t source, int32_t tag) {
    return guarded<int>(*vci, IB_RMA_ERROR, [&] {
        return vci->receiver.post(Receive::start(receive, to_buffer(*buffer)),
                                  {context, source, tag})
                   ? IB_RMA_MATCHED
                   : IB_RMA_POSTED;
    });
}

}  // namespace

size_t ib_rma_eager_limit() {
    return current_settings().eager_limit;
}

// A single word has a copy of its own, whose frame is built in registers.
[[gnu::flatten]] int ib_rma_send(ib_rma_vci* vci, ib_rma_endpoint* peer, const ib_rma_buffer* data,
                                 const ib_rma_envelope* envelope, bool synchronous, void* request) {
    if ((address_of(request) | uintptr_t{synchronous}) != 0) [[unlikely]] {
        return send(vci, peer, data, envelope, synchronous, request);
    }
    const ib_rma_buffer word{data->address, sizeof(uint64_t), data->layout};
    return data->size == word.size ? try_inline(vci, peer, word, data, envelope)
                                   : send_short(vci, peer, data, envelope);
}

int ib_rma_cancel_send(ib_rma_vci* vci, const void* request) {
    return guarded(*vci, [&] { vci->sender.cancel(request); });
}

int ib_rma_post_receive(ib_rma_vci* vci, ib_rma_receive* receive, const ib_rma_buffer* buffer,
                        uint32_t context, int32_t source, int32_t tag) {
    if (const TentativeGuard guard(vci->handover());
        guard.has_engine() && vci->receiver.post_plain(receive, *buffer, {context, source, tag}))
        [[likely]] {
        return IB_RMA_POSTED;
    }
    return post(vci, receive, buffer, context, source, tag);
}

[[gnu::flatten]] int ib_rma_try_receive(ib_rma_vci* vci, ib_rma_endpoint* peer, void* data,
                                        size_t capacity, const ib_rma_envelope* pattern,
                                        ib_rma_status* status) {
    return guarded<int>(*vci, IB_RMA_ERROR, [&] {
        return vci->receiver.take_arrived(endpoint_of(peer), {address_of(data), capacity},
                                          {pattern->context, pattern->source, pattern->tag},
                                          *status)
                   ? 1
                   : 0;
    });
}

bool ib_rma_cancel_receive(ib_rma_vci* vci, ib_rma_receive* receive) {
    const EngineGuard guard(vci->handover());
    return vci->receiver.cancel(Receive::in(receive));
}

void ib_rma_each_posted(ib_rma_vci* vci, void (*visit)(ib_rma_receive*, const ib_rma_envelope*)) {
    const EngineGuard guard(vci->handover());
    vci->receiver.for_each_posted([visit](Receive& receive) {
        if (receive.kind == Receive::Kind::kCores) {
            return;
        }
        const ib_rma_envelope pattern{receive.envelope.context, receive.envelope.source,
                                      receive.envelope.tag};
        visit(receive.storage(), &pattern);
    });
}

void ib_rma_count_receive_request(ib_rma_vci* vci) {
    ++vci->engine.counters().recv_requests_made;
}

void ib_rma_register_ahead(ib_rma_vci* vci, const ib_rma_buffer* buffer, bool is_written) {
    guarded(*vci, [&] {
        vci->zero_copy.register_ahead(to_buffer(*buffer),
                                      is_written ? Access::kLocalWrite : Access::kRemoteRead);
    });
}

void ib_rma_count_partitions(ib_rma_vci* vci, size_t partitions) {
    ++vci->engine.counters().partition_messages;
    vci->engine.counters().partitions_sent += partitions;
}

uint64_t* ib_rma_shortcut_counter(ib_rma_vci* vci) {
    return &vci->engine.counters().shortcuts;
}

[[gnu::noinline]] int ib_rma_search(ib_rma_vci* vci, const ib_rma_envelope* pattern,
                                    ib_rma_status* status, ib_rma_message** claimed) {
    return guarded<int>(*vci, IB_RMA_ERROR, [&] {
        const Envelope wanted{pattern->context, pattern->source, pattern->tag};
        UnexpectedMessage* message = vci->receiver.probe(wanted);
        if (message == nullptr) {
            vci->receiver.failed_probe = {wanted, vci->engine.polls()};
            return 0;
        }
        vci->receiver.failed_probe.reset();
        *status = message->status;
        if (claimed != nullptr) {
            vci->receiver.claim(*message);
            *claimed = reinterpret_cast<ib_rma_message*>(message);
        }
        return 1;
    });
}

int ib_rma_probe(ib_rma_vci* vci, const ib_rma_envelope* pattern, ib_rma_status* status,
                 ib_rma_message** claimed) {
    if (const TentativeGuard guard(vci->handover());
        guard.has_engine() && vci->receiver.has_nothing_for(pattern->context)) {
        return 0;
    }
    return ib_rma_search(vci, pattern, status, claimed);
}

int ib_rma_receive_claimed(ib_rma_vci* vci, ib_rma_receive* receive, const ib_rma_buffer* buffer,
                           ib_rma_message* message) {
    return guarded(*vci, [&] {
        vci->receiver.deliver(*reinterpret_cast<UnexpectedMessage*>(message),
                              Receive::start(receive, to_buffer(*buffer)));
    });
}

int ib_rma_am_send(ib_rma_vci* vci, ib_rma_endpoint* peer, int handler, const void* header,
                   size_t header_size, const ib_rma_buffer* data, void* request) {
    return guarded(*vci, [&] {
        vci->active_messages.send(endpoint_of(peer), static_cast<uint8_t>(handler),
                                  {static_cast<const std::byte*>(header), header_size},
                                  to_buffer(*data), request);
    });
}

int ib_rma_am_try_send(ib_rma_endpoint* peer, int handler, const void* header, size_t header_size,
                       const void* data, size_t size) {
    return guarded<int>(endpoint_of(peer).engine().own_handover(), IB_RMA_ERROR, [&] {
        return ActiveMessages::try_send(endpoint_of(peer), static_cast<uint8_t>(handler),
                                        {static_cast<const std::byte*>(header), header_size},
                                        {static_cast<const std::byte*>(data), size})
                   ? IB_RMA_SENT
                   : IB_RMA_NOT_SENT;
    });
}
