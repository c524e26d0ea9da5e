#include "p2p/active_messages.hpp"

#include <algorithm>

#include "p2p/stream.hpp"

namespace ib_rma {

static_assert(sizeof(ActiveMessageFrame) + ActiveMessages::kMaxHeader <= kLeastMaxFrame);

ActiveMessages::ActiveMessages(Engine& engine, const ib_rma_host& host) : host_(host) {
    engine.handle<ActiveMessageFrame, &ActiveMessages::on_start>(*this);
    engine.handle<ActiveMessageDataFrame, &ActiveMessages::on_data>(*this);
    engine.liveness().on_broken.emplace_back([this](Connection& broken) {
        if (incoming_.contains(&broken)) {
            broken.throw_failure();
        }
    });
}

void ActiveMessages::send(Connection& to, uint8_t handler, std::span<const std::byte> header,
                          const Buffer& data, void* request) {
    if (header.size() > kMaxHeader) {
        fail("an active message has a header of ", header.size(), " bytes; the limit is ",
             kMaxHeader);
    }
    ++to.counters().am_sent;
    to.submit(*pool_.get(*this, handler, header, data, request));
}

bool ActiveMessages::Outgoing::advance(Connection& to) {
    if (!started_) {
        if (!to.is_ready()) {
            return false;
        }
        const size_t header_bytes = round_up(header_.size(), kFrameAlignment);
        if (sizeof(ActiveMessageFrame) + header_bytes > to.max_frame()) [[unlikely]] {
            ib_rma::fail("an active message's header of ", header_bytes,
                         " bytes exceeds the longest message of the connection from ",
                         to.describe());
        }
        const size_t data_bytes = std::min(
            unsent_.remaining(), to.max_frame() - sizeof(ActiveMessageFrame) - header_bytes);
        const ActiveMessageFrame frame{
            header_for<ActiveMessageFrame>(header_bytes + data_bytes,
                                           uint32_t{handler_} << 16 | header_.size()),
            unsent_.remaining()};
        std::byte* place = to.reserve(frame.header.length);
        if (place == nullptr) {
            return false;
        }
        place = write_frame(place, frame);
        std::fill(std::ranges::copy(header_, place).out, place + header_bytes, std::byte{0});
        unsent_.gather(place + header_bytes, data_bytes);
        to.commit();
        started_ = true;
    }
    return stream_frames(to, ActiveMessageDataFrame{}, unsent_);
}

void ActiveMessages::Outgoing::posted() {
    const ib_rma_host& host = owner_.host_;
    void* request = request_;
    const int handler = handler_;
    abandon();
    if (request != nullptr) {
        host.am_sent(request, handler);
    }
}

void ActiveMessages::on_start(Connection& from, const ActiveMessageFrame& frame) {
    const std::span<const std::byte> payload = payload_of(frame);
    const size_t header_bytes = round_up(frame.header.word() & 0xffff, kFrameAlignment);
    if (header_bytes > payload.size() || (!incoming_.empty() && incoming_.contains(&from))) {
        from.reject("a malformed active message");
    }
    ++from.counters().am_received;
    const std::span<const std::byte> data = payload.subspan(header_bytes);
    const ib_rma_active_message message{static_cast<int>(frame.header.word() >> 16),
                                        from.link().remote_lane,
                                        from.link().lane,
                                        reinterpret_cast<ib_rma_peer*>(&from),
                                        payload.data(),
                                        frame.header.word() & 0xffff,
                                        frame.size};
    if (data.size() == frame.size) {
        host_.am_arrived(&message, data.data());
        return;
    }
    ib_rma_buffer place{};
    void* token = host_.am_begin(&message, &place);
    const Buffer destination = to_buffer(place).first(frame.size);
    incoming_[&from] = {token, frame.size, destination.size, destination.layout,
                        Cursor(destination)};
    take(from, data);
}

void ActiveMessages::on_data(Connection& from, const ActiveMessageDataFrame& frame) {
    take(from, payload_of(frame));
}

void ActiveMessages::take(Connection& from, std::span<const std::byte> data) {
    const auto found = incoming_.find(&from);
    if (found == incoming_.end() || data.size() > found->second.expected) {
        from.reject("more data than its active message has");
    }
    Incoming& message = found->second;
    message.unfilled.scatter(data.data(), std::min(data.size(), message.unfilled.remaining()));
    message.expected -= data.size();
    if (message.expected == 0) {
        void* token = message.token;
        const size_t received = message.capacity;
        incoming_.erase(found);
        host_.am_end(token, received);
    }
}

}  // namespace ib_rma
