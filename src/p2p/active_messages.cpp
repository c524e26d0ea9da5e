#include "p2p/active_messages.hpp"

#include <algorithm>
#include <array>

namespace ib_rma {

static_assert(sizeof(ActiveMessageFrame) + ActiveMessages::kMaxHeader <= kLeastMaxFrame);

namespace {

// Writes the first frame of a message of `size` bytes, and returns where its share of them goes.
std::byte* write_start(std::byte* place, uint8_t handler, std::span<const std::byte> header,
                       size_t share, size_t size) {
    const size_t header_bytes = round_up(header.size(), kFrameAlignment);
    const auto word = static_cast<uint32_t>(uint32_t{handler} << 16 | header.size());
    place = write_frame(
        place,
        ActiveMessageFrame{header_for<ActiveMessageFrame>(header_bytes + share, word), size});
    std::fill(put_bytes(place, header), place + header_bytes, std::byte{0});
    return place + header_bytes;
}

size_t start_length(std::span<const std::byte> header) {
    return sizeof(ActiveMessageFrame) + round_up(header.size(), kFrameAlignment);
}

ib_rma_active_message describe(Endpoint& from, int handler, std::span<const std::byte> header,
                               size_t size) {
    return {handler,
            from.remote_vci(),
            from.engine().config().vci,
            reinterpret_cast<ib_rma_endpoint*>(&from),
            header.data(),
            header.size(),
            size};
}

}  // namespace

// The service thread can only keep a copy for the application.
template <class Frame>
void ActiveMessages::on_frame(Endpoint& from, const Frame& frame) {
    if (!engine_.is_served()) [[likely]] {
        take(from, frame);
        return;
    }
    const auto* words = reinterpret_cast<const uint64_t*>(&frame);
    const size_t length = frame.header.padded_length();
    engine_.handover().tell_host(
        [this, &from, copy = std::vector(words, words + length / sizeof(*words))] {
            take(from, *reinterpret_cast<const Frame*>(copy.data()));
        },
        length + kEnvelopeCost);
}

ActiveMessages::ActiveMessages(Engine& engine, const ib_rma_host& host)
    : engine_(engine), host_(host) {
    engine.handle<ActiveMessageFrame, &ActiveMessages::on_frame<ActiveMessageFrame>>(*this);
    engine.handle<ActiveMessageDataFrame, &ActiveMessages::on_frame<ActiveMessageDataFrame>>(*this);
    engine.keepalive().on_broken.emplace_back([this](Endpoint& broken) {
        engine_.tell_host([this, &broken] {
            if (incoming_.contains(&broken)) {
                broken.throw_failure();
            }
        });
    });
}

void ActiveMessages::send(Endpoint& to, uint8_t handler, std::span<const std::byte> header,
                          const Buffer& data, void* request) {
    if (header.size() > kMaxHeader) {
        fail("an active message has a header of ", header.size(), " bytes; the limit is ",
             kMaxHeader);
    }
    ++to.counters().am_sent;
    to.submit(*pool_.get(*this, handler, header, data, request));
}

bool ActiveMessages::try_send(Endpoint& to, uint8_t handler, std::span<const std::byte> header,
                              std::span<const std::byte> data) {
    if (header.size() > kMaxHeader) {
        return false;
    }
    const size_t length = start_length(header) + data.size();
    const auto write = [&](std::byte* place) {
        put_bytes(write_start(place, handler, header, data.size(), data.size()), data);
        ++to.counters().am_sent;
    };
    if (to.can_send_quickly(length)) {
        alignas(kFrameAlignment) std::array<std::byte, kMaxInline> frame;  // NOLINT(*-member-init)
        write(frame.data());
        to.send_quickly(frame.data(), length);
        return true;
    }
    std::byte* place = to.is_clear() && length <= to.max_frame() ? to.reserve(length) : nullptr;
    if (place == nullptr) {
        return false;
    }
    write(place);
    to.commit();
    return true;
}

bool ActiveMessages::Outgoing::advance(Endpoint& to) {
    if (!started_) {
        const std::span<const std::byte> header(header_.data(), header_.size());
        const size_t length = start_length(header);
        if (length > to.max_frame()) [[unlikely]] {
            ib_rma::fail("an active message's header of ", header.size(),
                         " bytes exceeds the longest message of the connection from ",
                         to.describe());
        }
        const size_t share = std::min(unsent_.remaining(), to.max_frame() - length);
        std::byte* place = to.reserve(length + share);
        if (place == nullptr) {
            return false;
        }
        unsent_.gather(write_start(place, handler_, header, share, unsent_.remaining()), share);
        to.commit();
        started_ = true;
    }
    return stream_frames(to, ActiveMessageDataFrame{}, unsent_);
}

void ActiveMessages::Outgoing::posted() {
    Engine& engine = owner_.engine_;
    const ib_rma_host& host = owner_.host_;
    void* request = request_;
    const int handler = handler_;
    abandon();
    if (request != nullptr) {
        engine.tell_host([&host, request, handler] { host.am_sent(request, handler); });
    }
}

void ActiveMessages::take(Endpoint& from, const ActiveMessageFrame& frame) {
    const std::span<const std::byte> payload = payload_of(frame);
    const size_t header_bytes = round_up(frame.header.word() & 0xffff, kFrameAlignment);
    if (header_bytes > payload.size() || (!incoming_.empty() && incoming_.contains(&from))) {
        from.reject("a malformed active message");
    }
    ++from.counters().am_received;
    const std::span<const std::byte> data = payload.subspan(header_bytes);
    ib_rma_active_message message =
        describe(from, static_cast<int>(frame.header.word() >> 16),
                 payload.first(frame.header.word() & 0xffff), frame.size);
    if (data.size() == frame.size) {
        host_.am_arrived(&message, data.data());
        return;
    }
    if (data.size() > frame.size) {
        from.reject("more data than its active message has");
    }
    if (host_.am_begin == nullptr) {
        Incoming& rest = incoming_[&from];
        rest.expected = frame.size - data.size();
        rest.handler = message.handler;
        message.size = data.size();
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

void ActiveMessages::take(Endpoint& from, const ActiveMessageDataFrame& frame) {
    take(from, payload_of(frame));
}

void ActiveMessages::take(Endpoint& from, std::span<const std::byte> data) {
    const auto found = incoming_.find(&from);
    if (found == incoming_.end() || data.size() > found->second.expected) {
        from.reject("more data than its active message has");
    }
    Incoming& message = found->second;
    message.expected -= data.size();
    if (host_.am_begin == nullptr) {
        const ib_rma_active_message piece = describe(from, message.handler, {}, data.size());
        if (message.expected == 0) {
            incoming_.erase(found);
        }
        host_.am_arrived(&piece, data.data());
        return;
    }
    message.unfilled.scatter(data.data(), std::min(data.size(), message.unfilled.remaining()));
    if (message.expected == 0) {
        void* token = message.token;
        const size_t received = message.capacity;
        incoming_.erase(found);
        host_.am_end(token, received);
    }
}

}  // namespace ib_rma
