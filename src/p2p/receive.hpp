#pragma once

#include <new>

#include "base/layout.hpp"
#include "endpoint/engine.hpp"
#include "ib_rma/host.h"
#include "match/matcher.hpp"
#include "p2p/frames.hpp"

namespace ib_rma {

// A receive, in storage that the host's request provides. It is never destroyed, so it counts its
// reference to the layout by hand.
struct Receive : PostedNode {
    // A plain one is the host's, short and contiguous.
    enum class Kind : uint8_t { kPlain, kHosts, kCores };

    static Receive& start(ib_rma_receive* storage, const Buffer& buffer) {
        auto* receive = new (storage) Receive;
        receive->buffer = buffer;
        receive->is_posted = false;
        receive->kind = Kind::kPlain;
        if (buffer.layout != nullptr || buffer.size >= kLeastOverlapped) [[unlikely]] {
            receive->kind = Kind::kHosts;
            receive->hold_layout();
        }
        return *receive;
    }
    static Receive& in(ib_rma_receive* storage) {
        return *std::launder(reinterpret_cast<Receive*>(storage));
    }

    ib_rma_receive* storage() { return reinterpret_cast<ib_rma_receive*>(this); }
    void hold_layout() const noexcept {
        if (buffer.layout != nullptr) {
            intrusive_ptr_add_ref(buffer.layout);
        }
    }
    void release_layout() const noexcept {
        if (buffer.layout != nullptr) [[unlikely]] {
            intrusive_ptr_release(buffer.layout);
        }
    }
    // The storage may be gone after these two.
    void complete(const ib_rma_host& host, const ib_rma_status& status, const Endpoint& from);
    void fail(const ib_rma_host& host, const ib_rma_status& status, const Endpoint& from);

    Buffer buffer;
    bool is_posted;
    Kind kind;
};
static_assert(sizeof(Receive) <= sizeof(ib_rma_receive));

// One of the core's own, of which the host hears nothing. `done` may run on the service thread.
struct CoreReceive : Receive {
    using Done = void (*)(CoreReceive& receive, const ib_rma_status& status, const Endpoint* lost);

    void start(const Buffer& place, Done when_done) {
        buffer = place;
        is_posted = false;
        kind = Kind::kCores;
        done = when_done;
        hold_layout();
    }

    Done done;
};

inline void Receive::complete(const ib_rma_host& host, const ib_rma_status& status,
                              const Endpoint& from) {
    release_layout();
    if (kind == Kind::kCores) {
        auto& own = static_cast<CoreReceive&>(*this);
        own.done(own, status, nullptr);
        return;
    }
    from.engine().tell_host([this, &host, status] {
        host.receive_done(storage(), &status, std::min(status.size, buffer.size));
    });
}

inline void Receive::fail(const ib_rma_host& host, const ib_rma_status& status,
                          const Endpoint& from) {
    release_layout();
    if (kind == Kind::kCores) {
        auto& own = static_cast<CoreReceive&>(*this);
        own.done(own, status, &from);
        return;
    }
    from.engine().tell_host([this, &host, status, &from] {
        host.receive_failed != nullptr
            ? host.receive_failed(storage(), &status, from.reason().c_str())
            : from.throw_failure();
    });
}

}  // namespace ib_rma
