#pragma once

#include <array>
#include <optional>

#include "endpoint/zero_copy.hpp"
#include "rma/frames.hpp"
#include "verbs/rails.hpp"

namespace ib_rma::rma {

// Local memory that an operation works its way through. It is false if the operation has none.
struct LocalOperand {
    LocalOperand() = default;
    explicit LocalOperand(const Buffer& whole) : buffer(whole), cursor(whole) {}

    explicit operator bool() const { return buffer.size != 0; }
    // The next bytes, which are all of them or contiguous.
    Buffer next(size_t bytes) const {
        return bytes == buffer.size ? buffer : Buffer{cursor.peek().address, bytes};
    }
    void skip(size_t bytes) {
        while (bytes != 0) {
            const size_t step = std::min(bytes, cursor.peek().length);
            cursor.advance(step);
            bytes -= step;
        }
    }

    Buffer buffer;
    Cursor cursor;
};

// A put, get or accumulate, and how far it has been issued.
struct Call {
    enum class Kind : uint8_t { kPut, kGet, kAccumulate };
    enum class Protocol : uint8_t {
        kUndecided,
        kMapped,    // the host copies through shared memory
        kBatched,   // RDMA, copied through a registered buffer
        kZeroCopy,  // RDMA from or into the caller's memory
        kAtomics,   // the adapter's
        kEager,     // active messages with the data
        kPulled,    // active messages, and the target moves the data by RDMA
    };

    // Target memory with one key, one alignment of its words, and whole elements.
    struct Part {
        Part(const RemoteRegion& region, const Buffer& remote)
            : region(region), remote(remote), rest(remote) {}

        RemoteRegion region;
        Buffer remote;
        Cursor rest;  // yet to be issued
        Protocol protocol = Protocol::kUndecided;
        bool is_admitted = false;  // nothing earlier holds it up any more
        bool has_polled = false;
        bool has_met_overlap = false;
        std::array<RegionLease, 2> leases;  // of the operands and the results, if moved in place
        RailKeys rail_keys{};               // of the region, if the part is striped
    };

    Call(Kind kind, ib_rma_operation operation, const Buffer& remote)
        : kind(kind), operation(operation), remote(remote) {}

    bool is_read() const { return operation == IB_RMA_NO_OP; }

    Kind kind;
    ib_rma_operation operation;
    ib_rma_element element = IB_RMA_OPAQUE;
    size_t element_size = 1;
    bool is_ordered = true;
    const void* compare = nullptr;
    LocalOperand operands;
    LocalOperand results;
    Buffer remote;  // counts from the displacement, until the call has started
    std::optional<Part> part;
};

}  // namespace ib_rma::rma
