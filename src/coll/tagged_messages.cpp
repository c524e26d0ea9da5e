#include "coll/tagged_messages.hpp"

#include "p2p/stream.hpp"

namespace ib_rma::coll {

void TaggedMessages::Transfer::end(const Endpoint* lost) {
    is_over = true;
    has_failed = lost != nullptr;
    waiter.wake();
}

Endpoint& TaggedMessages::endpoint_of(const ib_rma_rank_map& map, int rank) const {
    const int in_job = ib_rma_rank_in_job(&map, rank);
    ProcessAddress address{};
    std::memcpy(&address, to_pointer(address_of(map.addresses) + in_job * map.address_stride),
                sizeof(address));
    return engine_.connect(address, in_job, engine_.config().vci);
}

void TaggedMessages::send(Endpoint& to, const ib_rma_coll_call& call, Waiter& waiter,
                          InFlight& in_flight) {
    Outgoing& message = *sends_.get(waiter, to);
    in_flight.sends.push_back(message);
    ++in_flight.send_count;
    const ib_rma_envelope envelope{call.context | context_bits_, call.rank,
                                   call.tag | (call.failed ? failure_bits_ : 0)};
    // Where this rank's call is not a blocking one, the peer's is not either, and it may be away.
    sender_.send(to, to_buffer(call.source.buffer), envelope, message, waiter.ready != nullptr);
}

void TaggedMessages::receive(Endpoint& from, const ib_rma_coll_call& call, Waiter& waiter,
                             InFlight& in_flight) {
    Incoming& message = *receives_.get(waiter, from);
    in_flight.receives.push_back(message);
    ++in_flight.receive_count;
    message.start(to_buffer(call.destination.buffer),
                  [](CoreReceive& done, const ib_rma_status& status, const Endpoint* lost) {
                      static_cast<Incoming&>(done).status = status;
                      static_cast<Incoming&>(done).end(lost);
                  });
    receiver_.post(message, {call.context | context_bits_, call.destination.rank, call.tag});
    message.has_failed |= !message.is_over && from.has_failed();
}

bool TaggedMessages::take(Endpoint& from, ib_rma_coll_call& call, int looks) {
    const Buffer place = to_buffer(call.destination.buffer);
    ib_rma_status status{};
    if (place.size > kMaxRingPacket || place.layout != nullptr ||
        !receiver_.take_from_ring(from, place,
                                  {call.context | context_bits_, call.destination.rank, call.tag},
                                  status, looks)) {
        return false;
    }
    check(call, status, place.size);
    return true;
}

void TaggedMessages::check(ib_rma_coll_call& call, const ib_rma_status& status, size_t room) const {
    // As in MPICH, a receive count of the v forms may be too large.
    if (call.collective != IB_RMA_BLOCKS || status.size > room) {
        ib_rma_coll_check_size(&call, status.size, room);
    }
    call.failed |= (status.tag & failure_bits_) != 0;
}

bool TaggedMessages::finish_all_but(InFlight& in_flight, int sends, int receives,
                                    ib_rma_coll_call& call) {
    for (; in_flight.receive_count > receives; --in_flight.receive_count) {
        Incoming& message = in_flight.receives.front();
        if (!has_ended(message)) {
            return false;
        }
        check(call, message.status, message.buffer.size);
        receives_.put(&take_front(in_flight.receives));
    }
    for (; in_flight.send_count > sends; --in_flight.send_count) {
        if (!has_ended(in_flight.sends.front())) {
            return false;
        }
        sends_.put(&take_front(in_flight.sends));
    }
    return true;
}

bool TaggedMessages::has_ended(const Transfer& transfer) const {
    if (transfer.has_failed) [[unlikely]] {
        report_loss(transfer.peer);
        return false;
    }
    return transfer.is_over;
}

// The ranks that wait for this one could not be told, so the job has to end.
void TaggedMessages::report_loss(const Endpoint& peer) const {
    engine_.tell_host([&peer] { peer.throw_failure(); });
}

void TaggedMessages::watch_sources(const InFlight& in_flight, const Endpoint* only) const {
    for (const Incoming& message : in_flight.receives) {
        if (!message.is_over && (only == nullptr || only == &message.peer)) {
            message.peer.has_failed() ? report_loss(message.peer) : message.peer.watch();
        }
    }
}

void TaggedMessages::abandon(InFlight& in_flight) noexcept {
    for (Incoming& message : in_flight.receives) {
        receiver_.cancel(message);
    }
}

}  // namespace ib_rma::coll
