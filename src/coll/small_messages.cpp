#include "coll/small_messages.hpp"

#include "coll/algorithms.hpp"

namespace ib_rma::coll {
namespace {

static_assert(sizeof(CollectiveFrame) + kSlotPayload <= kMaxRingPacket);

// Without the collective, ranks that wrongly call different ones would take each other's data.
uint32_t label_of(const ib_rma_coll_call& call) {
    static_assert(IB_RMA_COLLECTIVES <= 16);
    IB_RMA_ASSERT(call.context < 1U << 19);
    return call.collective << 19 | call.context;
}

bool is_for(const FrameHeader& packet, const ib_rma_coll_call& call) {
    return packet.type() == static_cast<uint8_t>(CollectiveFrame::kType) &&
           packet.word() >> 1 == label_of(call);
}

inline void deliver(const FrameHeader& message, ib_rma_coll_call& call) {
    const size_t size = message.length - sizeof(CollectiveFrame);
    ib_rma_coll_check_size(&call, size, call.destination.buffer.size);
    call.failed |= (message.word() & 1) != 0;
    copy_bytes(to_pointer(call.destination.buffer.address), &message + 1,
               std::min(size, call.destination.buffer.size));
}

}  // namespace

bool SmallMessages::try_send(Endpoint& to, const ib_rma_coll_call& call) {
    IB_RMA_ASSERT(call.source.buffer.size <= kSlotPayload);
    const CollectiveFrame frame{header_for<CollectiveFrame>(
        call.source.buffer.size, label_of(call) << 1 | (call.failed ? 1 : 0))};
    const size_t length = frame.header.length;
    const auto write = [&](std::byte* place) {
        copy_bytes(write_frame(place, frame), to_pointer(call.source.buffer.address),
                   call.source.buffer.size);
    };
    // A full ring holds a root back. Going round it would only make the receiver copy twice.
    if (to.can_send_quickly(length) && !to.is_ring_full(length)) [[likely]] {
        alignas(uint64_t) std::array<std::byte, kMaxInline> staging;  // NOLINT(*-member-init)
        write(staging.data());
        to.send_quickly(staging.data(), length, Endpoint::Route::kCollective);
        return true;
    }
    std::byte* place = to.is_clear() && !to.is_ring_full(length)
                           ? to.reserve(length, Endpoint::Route::kCollective)
                           : nullptr;
    if (place == nullptr) {
        to.await();
        return false;
    }
    write(place);
    to.commit(Endpoint::Route::kCollective);
    tally(to, call.source.buffer.size, true);
    return true;
}

bool SmallMessages::try_receive(Endpoint& from, ib_rma_coll_call& call, int looks) {
    for (; set_aside_.empty() || !take_set_aside(from, call); --looks) {
        const FrameHeader* next = RingSet::peek(from, looks);
        if (next == nullptr) {
            from.await();
            return false;
        }
        if (is_for(*next, call)) [[likely]] {
            deliver(*next, call);
            engine_.rings().consume_collective(from, *next);
            break;
        }
        engine_.dispatch_next_in_ring(from);
    }
    return true;
}

[[gnu::noinline]] bool SmallMessages::take_set_aside(Endpoint& from, ib_rma_coll_call& call) {
    const auto found = set_aside_.find({&from, label_of(call)});
    if (found == set_aside_.end()) {
        return false;
    }
    PacketQueue& queue = found->second;
    deliver(queue.front(), call);
    queue.pop_front();
    if (queue.empty()) {
        Queues::node_type node = set_aside_.extract(found);
        if (spares_.size() < kMostSpares) {
            spares_.push_back(std::move(node));
        }
    }
    return true;
}

void SmallMessages::on_frame(Endpoint& from, const CollectiveFrame& frame) {
    engine_.rings().note_collective(from);
    const Origin origin{&from, frame.header.word() >> 1};
    if (!spares_.empty() && !set_aside_.contains(origin)) {
        spares_.back().key() = origin;
        set_aside_.insert(std::move(spares_.back()));
        spares_.pop_back();
    }
    set_aside_[origin].push_back(frame.header);
    ++counters().coll_set_aside;
}

}  // namespace ib_rma::coll
