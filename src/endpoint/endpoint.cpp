// An endpoint's frames and backlog.
#include "endpoint/endpoint.hpp"

#include <boost/container/small_vector.hpp>

#include "endpoint/engine.hpp"

namespace ib_rma {

void Operation::fail(Endpoint& endpoint) {
    abandon();
    endpoint.throw_failure();
}

void Completion::fail(Endpoint& endpoint) {
    abandon();
    endpoint.throw_failure();
}

// A frame that had to wait. It is on the heap because any number of them may.
class Endpoint::FrameCopy final : public Operation {
public:
    FrameCopy(size_t padded_length, int least_credit, Route way)
        : bytes_(padded_length), least_credit_(least_credit), way_(way) {}
    std::byte* data() { return bytes_.data(); }
    const FrameHeader& header() const {
        return *reinterpret_cast<const FrameHeader*>(bytes_.data());
    }

    bool advance(Endpoint& endpoint) override {
        std::byte* place = endpoint.reserve_frame(bytes_.size(), least_credit_, way_);
        if (place != nullptr) {
            copy_bytes(place, bytes_.data(), bytes_.size());
            endpoint.commit(way_);
        }
        return place != nullptr;
    }
    void posted() override { delete this; }
    void abandon() noexcept override { delete this; }
    void fail(Endpoint& /*endpoint*/) override { delete this; }

private:
    boost::container::small_vector<std::byte, 64> bytes_;
    int least_credit_;
    Route way_;
};

Endpoint::Endpoint(Engine& engine, const ProcessAddress& peer, int rank, uint8_t remote_vci)
    : connection_(&engine.resources.idle),
      engine_(engine),
      peer_(peer),
      rank_(rank),
      watched_review_(engine.keepalive().reviews()),
      remote_vci_(remote_vci),
      peer_is_throttled_(engine.config().unexpected_limit == 0) {
    const SharedMemory* node = remote_vci != kServiceVci ? engine.node() : nullptr;
    if (const std::optional<int> index = node != nullptr ? node->find(peer.key) : std::nullopt) {
        become_local(*index);
    } else {
        const uint32_t longest_packet =
            engine.adapter().limits().max_msg_sz & ~uint32_t{kFrameAlignment - 1};
        max_frame_ = std::min({remote_vci == kServiceVci ? kLeastMaxFrame : peer.max_frame(),
                               engine.config().max_frame,
                               longest_packet - (engine.has_dc() ? kLongestDcTrailer : 0)});
        learn_dc_target(peer.dc_target);
    }
    set_throttled(peer.takes_eager == 0);
}

std::string Endpoint::describe() const {
    if (is_local_) {
        return concat("rank ", engine_.connector().config().rank, " on ", host_name(),
                      ", by shared memory, to rank ", rank_);
    }
    const RcState& rc = connection_->rc;
    return engine_.connector().describe(engine_.adapter(), peer_, rank_,
                                        rc.qp ? rc.remote_port : peer_.port);
}

void Endpoint::reject(const char* what) const {
    ib_rma::fail(
        "the connection from ", describe(), " delivered ", what,
        ". Either the two ranks run different builds of MPI, or memory has been overwritten.");
}

void Endpoint::refuse(int error) const {
    ib_rma::fail("the adapter refused a work request from ", describe(), ": ", errno_text(error),
                 ". Look for adapter faults in dmesg.");
}

// Even a frame for the ring needs credit, since its contents may send it the other way.
std::byte* Endpoint::reserve_above(int least_credit, size_t length) {
    if (credit_.available > least_credit) [[likely]] {
        return reserve_packet(length, credit_due_ != CreditDue::kNo && length <= kMaxRingPacket);
    }
    if (!has_failed_ && !std::exchange(activate().is_stalled, true)) {
        ++counters().credit_waits;
        engine_.nudges().expect(*this);
    }
    return nullptr;
}

std::byte* Endpoint::reserve_packet(size_t length, bool may_take_credit) {
    if (room() == 0) {
        return nullptr;
    }
    IB_RMA_ASSERT(length <= max_frame_);
    Connection& own = *connection_;
    ReservedPacket& packet = engine_.resources.packet;
    packet.takes_credit = may_take_credit;
    packet.length = round_up(length, kFrameAlignment);
    size_t offset = 0;
    if (packet.takes_credit) [[unlikely]] {
        offset = sizeof(BatchFrame);
        packet.length += offset + sizeof(CreditFrame);
    }
    const size_t trailer = !own.initiator      ? 0
                           : has_sent_address_ ? sizeof(DcTrailer)
                                               : kLongestDcTrailer;
    if (packet.length + trailer <= own.max_inline) {
        packet.buffer = nullptr;
        return packet.inline_data.data() + offset;
    }
    packet.buffer = engine_.resources.send_buffers->take(own.buffers);
    return packet.buffer != nullptr ? packet.buffer->data() + offset : nullptr;
}

size_t Endpoint::add_dc_trailer(std::byte* end) {
    const Connector& connector = engine_.connector();
    std::byte* next = end;
    if (!has_sent_address_) {
        const ProcessAddress address = engine_.address();
        next = put_bytes(next, std::as_bytes(std::span(&address, 1)));
    }
    const DcTrailer trailer{connector.address().key, connector.config().rank, engine_.config().vci,
                            static_cast<uint8_t>(has_sent_address_ ? 0 : 1)};
    has_sent_address_ = true;
    return put_bytes(next, std::as_bytes(std::span(&trailer, 1))) - end;
}

bool Endpoint::commit_packet(Route way) {
    Connection& own = *connection_;
    ReservedPacket& reserved = engine_.resources.packet;
    SendBuffer* buffer = reserved.buffer;
    const std::span packet(buffer != nullptr ? buffer->data() : reserved.inline_data.data(),
                           reserved.length);
    if (reserved.takes_credit) [[unlikely]] {
        const FrameHeader wrapper(FrameType::kBatch, packet.size());
        std::memcpy(packet.data(), &wrapper, sizeof(wrapper));
        way = peer_is_hungry_ ? std::max(way, Route::kReceiveQueue) : way;
        write_frame(&packet[packet.size() - sizeof(CreditFrame)], collect_credit());
    }
    Sge piece{address_of(packet.data()), static_cast<uint32_t>(packet.size()),
              buffer != nullptr ? buffer->lkey() : 0};
    WorkRequest request{Opcode::kSend, buffer == nullptr, {&piece, 1}};
    if (takes_ring(own, packet, way)) {
        request.opcode = Opcode::kWrite;
        request.remote = claim_ring(own, packet, way);
    } else {
        count_queued(own, way);
        auto& header = *reinterpret_cast<FrameHeader*>(packet.data());
        header.order = header.needs_no_credit()   ? FrameHeader::kTookNoCredit
                       : --credit_.available <= 0 ? FrameHeader::kTookLastCredit
                                                  : 0;
        request.is_solicited = way == Route::kSolicited;
        if (own.initiator) {
            piece.length += add_dc_trailer(packet.data() + packet.size());
            engine_.nudges().expect(*this);  // its buffers may not cover all who come unannounced
        }
    }
    post(request, buffer);
    return buffer == nullptr;
}

void Endpoint::send_copy(Queue queue, std::span<const std::byte> frame,
                         std::span<const std::byte> payload, Route way) {
    const size_t padded = round_up(frame.size() + payload.size(), kFrameAlignment);
    const int least_credit = queue == &Connection::answers ? -kOverdraft : 0;
    const auto write = [&](std::byte* place) {
        std::memset(place + padded - kFrameAlignment, 0, kFrameAlignment);
        put_bytes(put_bytes(place, frame), payload);
    };
    if (std::byte* place =
            (connection_->*queue).empty() ? reserve_frame(padded, least_credit, way) : nullptr) {
        write(place);
        commit(way);
    } else if (!has_failed_) {
        auto* copy = new FrameCopy(padded, least_credit, way);
        write(copy->data());
        push_backlog(queue, *copy);
    }
}

void Endpoint::submit_to(Queue queue, Operation& operation) {
    if ((connection_->*queue).empty() && operation.advance(*this)) {
        operation.posted();
    } else {
        push_backlog(queue, operation);
    }
}

void Endpoint::defer(Operation& operation) {
    push_backlog(&Connection::in_order, operation);
}

void Endpoint::push_backlog(Queue queue, Operation& operation) {
    if (has_failed_) [[unlikely]] {
        operation.fail(*this);
        return;
    }
    (activate().*queue).push_back(operation);
    ++counters().backlogged;
    note_backlog();
    enlist();
}

void Endpoint::note_backlog() {
    Connection& own = *connection_;
    const bool has_backlog = !own.in_order.empty() || !own.answers.empty() || !own.reads.empty();
    if (std::exchange(own.has_backlog, has_backlog) != has_backlog) {
        own.quick_limit = 0;
        has_backlog ? engine_.handover().begin_work() : engine_.handover().end_work();
    }
}

void Endpoint::resume_queue(Fifo<Operation>& queue) {
    while (!queue.empty()) {
        Operation& operation = queue.front();
        try {
            if (!operation.advance(*this)) {
                return;
            }
        } catch (...) {
            // Any other may be among the completions, and must be abandoned once.
            queue.pop_front();
            delete dynamic_cast<FrameCopy*>(&operation);
            throw;
        }
        queue.pop_front();
        note_backlog();
        operation.posted();
    }
}

bool Endpoint::resume() {
    if (is_idle()) {
        return false;
    }
    Connection& own = *connection_;
    const auto packets = [&own] {
        return own.sends.posted() + own.counters.shm_ring_sent + own.counters.shm_inbox_sent;
    };
    const uint64_t before = packets();
    if (credit_due_ == CreditDue::kNow) {
        post_credit();
    }
    resume_queue(own.reads);
    resume_queue(own.answers);
    resume_queue(own.in_order);
    if (own.wants_probe && own.is_ready) [[unlikely]] {
        probe();
    }
    update_quick_limit();
    return packets() != before;
}

// They are about rings that have gone with their queue pair.
void Endpoint::drop_ring_frames() {
    connection_->answers.remove_and_dispose_if(
        [](const Operation& answer) {
            const auto type =
                static_cast<FrameType>(static_cast<const FrameCopy&>(answer).header().type());
            return type >= FrameType::kRingOffer && type <= FrameType::kRingRelease;
        },
        std::mem_fn(&Operation::abandon));
    note_backlog();
}

void Endpoint::retire(uint32_t sequence) {
    connection_->sends.retire(sequence);
    update_quick_limit();
}

}  // namespace ib_rma
