#pragma once

#include "base/layout.hpp"
#include "endpoint/endpoint.hpp"
#include "verbs/rails.hpp"

namespace ib_rma {

// Registered memory, here or at the peer.
struct KeyedCursor {
    Cursor cursor;
    uint32_t key = 0;
};

// An RDMA read or write of any size between any two layouts: one work request for each remote
// block, with the local blocks as its scatter-gather list.
class Transfer : private Operation, private Completion {
public:
    // Both have the same number of bytes left, which is not 0.
    void start(Endpoint& endpoint, Opcode opcode, const KeyedCursor& local,
               const KeyedCursor& remote) {
        start_striped(endpoint, opcode, local, remote, {}, {});
    }
    // The same, but if both are contiguous and large, further adapters take a share. Those parts
    // are not in order with the endpoint's other work.
    void start_striped(Endpoint& endpoint, Opcode opcode, const KeyedCursor& local,
                       const KeyedCursor& remote, const RailKeys& local_keys,
                       const RailKeys& remote_keys);

protected:
    // Unless it keeps order, it may overtake the frames in the backlog.
    explicit Transfer(bool keeps_order = true) : keeps_order_(keeps_order) {}
    ~Transfer() = default;

    // One of these three ends it, perhaps inside start(). No adapter then touches its memory.
    virtual void finished() = 0;
    virtual void failed();  // by default the VCI cannot go on
    virtual void dropped() noexcept = 0;

private:
    friend class Stripes;
    enum class Outcome : uint8_t { kFinished, kFailed };

    bool advance(Endpoint& endpoint) final;
    void posted() final {}
    void completed() final { end_part(Outcome::kFinished); }
    void fail(Endpoint& /*endpoint*/) final { end_part(Outcome::kFailed); }
    void abandon() noexcept final;
    const char* operation() const final;
    void end_part(Outcome outcome);
    WorkRequest next_request(std::span<Sge> pieces, size_t most_bytes);

    Endpoint* endpoint_ = nullptr;
    Opcode opcode_ = Opcode::kRead;
    bool keeps_order_;
    uint8_t parts_ = 0;
    Outcome outcome_ = Outcome::kFinished;  // the worst of its parts'
    KeyedCursor local_;
    KeyedCursor remote_;
};

}  // namespace ib_rma
