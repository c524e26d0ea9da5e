#pragma once

#include <new>

#include "base/layout.hpp"
#include "endpoint/endpoint.hpp"
#include "ib_rma/host.h"
#include "match/matcher.hpp"

namespace ib_rma {

// A receive, in storage that the host's request provides. It is never destroyed, so it counts its
// reference to the layout by hand.
struct Receive : PostedNode {
    static Receive& start(ib_rma_receive* storage, const Buffer& buffer) {
        auto* receive = new (storage) Receive;
        receive->buffer = buffer;
        receive->is_posted = false;
        if (buffer.layout != nullptr) [[unlikely]] {
            intrusive_ptr_add_ref(buffer.layout);
        }
        return *receive;
    }
    static Receive& in(ib_rma_receive* storage) {
        return *std::launder(reinterpret_cast<Receive*>(storage));
    }

    ib_rma_receive* storage() { return reinterpret_cast<ib_rma_receive*>(this); }
    void release_layout() const noexcept {
        if (buffer.layout != nullptr) [[unlikely]] {
            intrusive_ptr_release(buffer.layout);
        }
    }
    // The storage may be gone afterwards.
    void complete(const ib_rma_host& host, const ib_rma_status& status) {
        release_layout();
        host.receive_done(storage(), &status, std::min(status.size, buffer.size));
    }

    void fail(const ib_rma_host& host, const ib_rma_status& status, const Endpoint& from) {
        release_layout();
        host.receive_failed != nullptr
            ? host.receive_failed(storage(), &status, from.reason().c_str())
            : from.throw_failure();
    }

    Buffer buffer;
    bool is_posted;
};
static_assert(sizeof(Receive) <= sizeof(ib_rma_receive));

}  // namespace ib_rma
