// An endpoint to a rank of this node. It needs no handshake, queue pair or credit: a packet is
// written into the peer's ring or inbox, and waits in the backlog only while those are full.
#include "endpoint/engine.hpp"

namespace ib_rma {
namespace {

// Long enough for a pipeline to spend its time in copying.
constexpr uint32_t kLocalFrame = (32 << 10) + kFrameOverhead;

static_assert(sizeof(Inbox::RingMemory::bytes) == RingReader::footprint(Inbox::kRingSize));

}  // namespace

void Endpoint::become_local(int index) {
    SharedMemory& node = *engine_.node();
    is_local_ = was_used_ = true;
    max_frame_ = kLocalFrame;
    set_throttled(peer_.takes_eager == 0);
    peer_.dc_target = 0;
    Connection& own = activate();
    own.state = PeerState::kConnected;
    own.rings.candidate_since = engine_.clock().now();
    own.local.index = index;
    own.local.writer = {node.inbox(index, remote_vci_),
                        {static_cast<uint16_t>(node.own_index()), engine_.config().vci}};
}

void Endpoint::open_local_ring(uint64_t address) {
    LocalState& local = connection_->local;
    if (address - 1 >= Inbox::kRings) {
        reject("a ring that is not in its inbox");
    }
    local.ring = &local.writer.inbox().rings[address - 1];
}

bool Endpoint::is_local_ring_full(size_t padded_length) const {
    RingWriter& ring = connection_->rings.outgoing;
    ring.set_emptied(connection_->local.ring->emptied.load(std::memory_order_acquire));
    return ring.is_full(padded_length);
}

// A ring's reader would take a frame as soon as its header is there, so that one is staged.
std::byte* Endpoint::reserve_local(size_t length, Route way) {
    if (has_failed_) [[unlikely]] {
        return nullptr;
    }
    Connection& own = *connection_;
    ReservedPacket& packet = engine_.resources.packet;
    packet.length = round_up(length, kFrameAlignment);
    if (own.rings.outgoing.carries(packet.length, way == Route::kCollective) &&
        !is_ring_full(length)) [[likely]] {
        packet.in_inbox = nullptr;
        own.is_stalled = false;
        return packet.inline_data.data();
    }
    packet.in_inbox = own.local.writer.claim(packet.length);
    if (!std::exchange(own.is_stalled, packet.in_inbox == nullptr) && own.is_stalled) [[unlikely]] {
        ++counters().shm_waits;
        engine_.resources.stalled_at = engine_.clock().now();
        engine_.nudges().expect(*this);
    }
    return packet.in_inbox;
}

void Endpoint::commit_local(Route way) {
    Connection& own = *connection_;
    ReservedPacket& packet = engine_.resources.packet;
    if (packet.in_inbox == nullptr) [[likely]] {
        ++own.counters.shm_ring_sent;
        FrameHeader header = *reinterpret_cast<const FrameHeader*>(packet.inline_data.data());
        header.order = queued_sent_;
        std::byte* place = &own.local.ring->bytes[own.rings.outgoing.claim_offset(packet.length)];
        copy_bytes(place + sizeof(header), &packet.inline_data[sizeof(header)],
                   packet.length - sizeof(header));
        __atomic_store_n(reinterpret_cast<uint64_t*>(place), std::bit_cast<uint64_t>(header),
                         __ATOMIC_RELEASE);
    } else {
        ++own.counters.shm_inbox_sent;
        ++queued_sent_;
        reinterpret_cast<FrameHeader*>(packet.in_inbox)->order = FrameHeader::kTookNoCredit;
        own.local.writer.publish();
    }
    if (way >= Route::kReceiveQueue) [[unlikely]] {
        raise_local_event(way == Route::kSolicited ? Arming::kSolicited : Arming::kAll);
    }
}

// The peer arms its inbox before its last look, so one of the two sees what the other has written.
void Endpoint::raise_local_event(Arming least) const {
    Inbox& inbox = connection_->local.writer.inbox();
    full_fence();
    if (inbox.arming.load(std::memory_order_relaxed) >= least &&
        inbox.arming.exchange(Arming::kNone) != Arming::kNone && !inbox.has_event.exchange(true)) {
        engine_.node()->signal(connection_->local.index);
    }
}

void Endpoint::nudge_local() const {
    if (!connection_->local.writer.inbox().has_nudge.exchange(true)) {
        ++counters().nudges;
        engine_.node()->signal(connection_->local.index);
    }
}

void Endpoint::probe_local() {
    if (!has_failed_ && engine_.node()->is_dead(connection_->local.index)) {
        engine_.connector().lost_peers().add(
            {peer_, rank_,
             concat("the connection from ", describe(), " is lost: its process has died."), false});
    }
}

}  // namespace ib_rma
