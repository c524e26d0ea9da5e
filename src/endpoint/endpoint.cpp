// An endpoint's frames, backlog and credit.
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
class Endpoint::FrameCopy final : public DisposableOperation {
public:
    explicit FrameCopy(size_t padded_length) : bytes_(padded_length) {}
    std::byte* data() { return bytes_.data(); }

    bool advance(Endpoint& endpoint) override {
        std::byte* place = endpoint.reserve(bytes_.size());
        if (place != nullptr) {
            copy_bytes(place, bytes_.data(), bytes_.size());
            endpoint.commit();
        }
        return place != nullptr;
    }

private:
    boost::container::small_vector<std::byte, 64> bytes_;
};

Endpoint::Endpoint(Engine& engine, Connection& connection)
    : state_(engine.state()),
      engine_(engine),
      connection_(connection),
      sends_(engine.resources.completions, engine.interface().send_depth()),
      credit_(engine.config().initial_credit) {
    rings.candidate_since = engine.clock().now();
    watched.review = state_.reviews;
}

std::string Endpoint::describe() const {
    return engine_.connector().describe(connection_);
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

bool Endpoint::is_clear_when_lent() const {
    const auto held = handover().lock();
    return backlog_.empty();
}

SendBuffer* Endpoint::take_buffer() {
    return engine_.resources.send_buffers.take(buffers_);
}

std::byte* Endpoint::reserve(size_t length) {
    if (room() == 0) {
        return nullptr;
    }
    IB_RMA_ASSERT(length <= max_frame_);
    ReservedPacket& packet = engine_.resources.packet;
    packet.takes_credit = credit_due_ && length <= kMaxRingPacket;
    packet.length = round_up(length, kFrameAlignment);
    size_t offset = 0;
    if (packet.takes_credit) [[unlikely]] {
        offset = sizeof(BatchFrame);
        packet.length += offset + sizeof(CreditFrame);
    }
    if (packet.length <= max_inline_) {
        packet.buffer = nullptr;
        return packet.inline_data.data() + offset;
    }
    packet.buffer = take_buffer();
    return packet.buffer != nullptr ? packet.buffer->data() + offset : nullptr;
}

bool Endpoint::commit(Route way) {
    ReservedPacket& reserved = engine_.resources.packet;
    SendBuffer* buffer = reserved.buffer;
    const std::span packet(buffer != nullptr ? buffer->data() : reserved.inline_data.data(),
                           reserved.length);
    if (reserved.takes_credit) [[unlikely]] {
        const FrameHeader wrapper(FrameType::kBatch, packet.size());
        std::memcpy(packet.data(), &wrapper, sizeof(wrapper));
        write_frame(&packet[packet.size() - sizeof(CreditFrame)], collect_credit());
    }
    const Sge piece{address_of(packet.data()), static_cast<uint32_t>(packet.size()),
                    buffer != nullptr ? buffer->lkey() : 0};
    WorkRequest request{Opcode::kSend, buffer == nullptr, {&piece, 1}};
    if (takes_ring(packet, way)) {
        request.opcode = Opcode::kWrite;
        request.remote = claim_ring(packet, way);
    } else {
        count_queued(way);
    }
    post(request, buffer);
    return buffer == nullptr;
}

void Endpoint::send_copy(std::span<const std::byte> frame, std::span<const std::byte> payload) {
    const EngineGuard guard(handover());
    const size_t padded = round_up(frame.size() + payload.size(), kFrameAlignment);
    const auto write = [&](std::byte* place) {
        std::memset(place + padded - kFrameAlignment, 0, kFrameAlignment);
        put_bytes(put_bytes(place, frame), payload);
    };
    if (std::byte* place = backlog_.empty() ? reserve(padded) : nullptr; place != nullptr) {
        write(place);
        commit();
        return;
    }
    auto* copy = new FrameCopy(padded);
    write(copy->data());
    submit(*copy);
}

void Endpoint::submit(Operation& operation) {
    const EngineGuard guard(handover());
    if (backlog_.empty() && operation.advance(*this)) {
        operation.posted();
    } else if (has_failed()) [[unlikely]] {
        operation.fail(*this);
    } else {
        push_backlog(operation);
    }
}

void Endpoint::push_backlog(Operation& operation) {
    handover().backlogs += backlog_.empty() ? 1 : 0;
    backlog_.push_back(operation);
    ++counters().backlogged;
    quick_limit_ = 0;
    enlist();
}

Operation& Endpoint::pop_backlog() {
    Operation& operation = take_front(backlog_);
    handover().backlogs -= backlog_.empty() ? 1 : 0;
    return operation;
}

void Endpoint::expect_follow_up() {
    ++follow_ups_;
    ++handover().backlogs;
    enlist();
}

void Endpoint::enlist() {
    if (!std::exchange(is_waiting_, true)) {
        engine_.resources.waiting.push_back(this);
    }
}

bool Endpoint::resume() {
    const uint64_t before = sends_.posted();
    while (!backlog_.empty()) {
        try {
            if (!backlog_.front().advance(*this)) {
                break;
            }
        } catch (...) {
            pop_backlog();  // it may be among the completions, and must be abandoned once
            throw;
        }
        pop_backlog().posted();
    }
    update_quick_limit();
    return sends_.posted() != before;
}

void Endpoint::retire(uint32_t sequence) {
    sends_.retire(sequence);
    if (has_failed()) [[unlikely]] {
        sends_.return_idle_quota();
    }
    update_quick_limit();
}

// A quarter of either kind of room rides with the next small frame; half is worth a packet.
void Endpoint::review_credit() {
    Ring* ring = rings.incoming;
    const bool owes_half_ring =
        ring != nullptr && ring->reader.reclaimable() >= ring->reader.size() / 2;
    if (owes_half_ring || credit_.owes_half()) {
        counters().coll_slot_acks += owes_half_ring && !ring->is_polled ? 1 : 0;
        send_frame(collect_credit());
        update_quick_limit();
        return;
    }
    credit_due_ = true;
    credit_.wait_for_half();
    if (ring != nullptr) {
        ring->alarm = ring->reader.size() / 2;
    }
    quick_limit_ = 0;
}

CreditFrame Endpoint::collect_credit() {
    credit_due_ = false;
    uint32_t ring_bytes = 0;
    if (Ring* ring = rings.incoming) {
        ring_bytes = ring->reader.reclaim();
        ring->alarm = ring->reader.size() / 4;
    }
    return {header_for<CreditFrame>(0, ring_bytes), credit_.collect()};
}

void Endpoint::widen_credit() {
    if (credit_.widen(engine_.resources.spare_credit)) {
        send_frame(collect_credit());
    }
}

void Endpoint::accept(const CreditFrame& frame) {
    credit_.available += frame.eager_bytes;
    rings.outgoing.add_room(frame.header.word());
}

}  // namespace ib_rma
