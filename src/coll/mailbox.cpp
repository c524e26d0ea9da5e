#include "coll/mailbox.hpp"

#include "coll/algorithms.hpp"

namespace ib_rma {
namespace {

static_assert(sizeof(FrameHeader) + kSlotPayload <= kMaxRingPacket);

constexpr uint32_t kSlotBytes = 32 << 10;
constexpr uint16_t kMessagesBeforeGrant = 8;
// Most of a wait goes on the slot, so that a message is seldom kept waiting by the host's progress.
constexpr int kLooksPerTry = 128;

// A message starts with a FrameHeader whose order is its sequence number and whose word is its
// context. Its type holds a mark of failure and, above that, room for messages the other way.
constexpr uint32_t kAckUnit = 512;
constexpr uint32_t kMostAckUnits = 63;

FrameHeader message_header(uint16_t sequence, uint32_t context, bool failed, uint32_t ack_units,
                           size_t size) {
    FrameHeader header(static_cast<FrameType>(ack_units << 1 | (failed ? 1 : 0)),
                       sizeof(FrameHeader) + size, context);
    header.order = sequence;
    return header;
}

bool has_failed(const FrameHeader& message) {
    return (message.type() & 1) != 0;
}

uint32_t bytes_acknowledged(const FrameHeader& message) {
    return (message.type() >> 1) * kAckUnit;
}

void write_message(std::byte* place, const FrameHeader& header, std::span<const std::byte> data) {
    std::memset(place + header.padded_length() - kFrameAlignment, 0, kFrameAlignment);
    std::memcpy(place, &header, sizeof(header));
    copy_bytes(place + sizeof(header), data.data(), data.size());
}

inline Mailbox::Arrival read_message(const FrameHeader& message, std::span<std::byte> data) {
    const size_t size = message.length - sizeof(message);
    copy_bytes(data.data(), &message + 1, std::min(size, data.size()));
    return {size, has_failed(message)};
}

}  // namespace

inline void Mailbox::count_received(const FrameHeader& message) {
    ++received_;
    writer_.add_room(bytes_acknowledged(message));
}

inline void Mailbox::leave_slot(const FrameHeader& message) {
    count_received(message);
    reader_.consume(message);
    if (owed_ + reader_.reclaimable() >= kSlotBytes / 2) [[unlikely]] {
        acknowledge();
    }
}

// Gives the next message in sequence to `use`, if it is here.
template <class Use>
bool Mailbox::take_next(Use use) {
    const bool bypassed = !bypassed_.empty() && bypassed_.front().order == received_;
    const FrameHeader* message = bypassed ? &bypassed_.front() : nullptr;
    if (!bypassed && slots_) {
        message = reader_.peek(received_);
    }
    if (message == nullptr) {
        return false;
    }
    use(*message);
    if (bypassed) {
        count_received(*message);
        reader_.settle();
        bypassed_.erase(*message);
        if (!slots_ && grants_left_ != 0 && received_ >= kMessagesBeforeGrant) {
            grant_slots();
        }
    } else {
        leave_slot(*message);
    }
    return true;
}

bool Mailbox::try_send(uint32_t context, bool failed, std::span<const std::byte> data) {
    const EngineGuard guard(endpoint_.handover());
    if (!endpoint_.is_clear() || endpoint_.room() == 0) [[unlikely]] {
        return false;
    }
    const uint32_t ack_units = std::min(owed_ / kAckUnit, kMostAckUnits);
    const FrameHeader header = message_header(sent_, context, failed, ack_units, data.size());
    const bool has_slot = can_write_ && writer_.has_room(header.padded_length());
    // With threads, ranks could wait in a circle for each other's slots. So none waits for ever.
    constexpr uint32_t kMostRefusals = 100'000;
    if (can_write_ && !has_slot && ++refusals_ < kMostRefusals) [[unlikely]] {
        // The room may be in messages that nobody has asked for yet.
        while (take_next([this](const FrameHeader& message) { set_aside(message); })) {
        }
        return false;
    }
    if (!(has_slot ? try_write(header, data) : try_bypass(header, data))) [[unlikely]] {
        return false;
    }
    if (has_slot) {
        refusals_ = 0;
    }
    ++sent_;
    owed_ -= ack_units * kAckUnit;
    // Now, while the message travels, slots are emptied for the next one to acknowledge.
    if (reader_.reclaimable() >= kAckUnit) {
        owed_ += reader_.reclaim();
    }
    return true;
}

[[gnu::always_inline]] inline bool Mailbox::try_write(const FrameHeader& header,
                                                      std::span<const std::byte> data) {
    const size_t length = header.padded_length();
    alignas(uint64_t) std::array<std::byte, kMaxInline> staging;  // NOLINT(*-member-init)
    std::byte* message = staging.data();
    SendBuffer* buffer = nullptr;
    if (length > endpoint_.max_inline()) {
        buffer = endpoint_.take_buffer();
        if (buffer == nullptr) {
            return false;
        }
        message = buffer->data();
    }
    write_message(message, header, data);
    if (!writer_.accepts(message, length)) [[unlikely]] {
        if (buffer != nullptr) {
            buffer->release();
        }
        return try_bypass(header, data);
    }
    const Sge piece{address_of(message), static_cast<uint32_t>(length),
                    buffer != nullptr ? buffer->lkey() : 0};
    endpoint_.post({Opcode::kWrite, buffer == nullptr, {&piece, 1}, {writer_.claim(length), rkey_}},
                   buffer);
    ++endpoint_.counters().coll_slot_writes;
    return true;
}

bool Mailbox::try_bypass(const FrameHeader& header, std::span<const std::byte> data) {
    const SlotBypassFrame frame{header_for<SlotBypassFrame>(header.padded_length())};
    std::byte* place = endpoint_.reserve(frame.header.length);
    if (place == nullptr) {
        return false;
    }
    write_message(write_frame(place, frame), header, data);
    endpoint_.commit(writer_.needs_settling() ? Endpoint::Route::kReceiveQueue
                                              : Endpoint::Route::kAny);
    writer_.settle();
    ++endpoint_.counters().coll_slot_bypassed;
    return true;
}

std::optional<Mailbox::Arrival> Mailbox::try_receive(uint32_t context, std::span<std::byte> data) {
    if (!slots_ || !bypassed_.empty() || !set_aside_.empty()) [[unlikely]] {
        return search(context, data);
    }
    for (int look = 0; look < kLooksPerTry; ++look) {
        if (const FrameHeader* message = reader_.peek(received_)) {
            if (message->word() != context) [[unlikely]] {
                return search(context, data);
            }
            const Arrival arrival = read_message(*message, data);
            leave_slot(*message);
            return arrival;
        }
    }
    return std::nullopt;
}

std::optional<Mailbox::Arrival> Mailbox::search(uint32_t context, std::span<std::byte> data) {
    std::optional<Arrival> arrival;
    if (const FrameHeader* message = set_aside_.find(context)) [[unlikely]] {
        arrival = read_message(*message, data);
        set_aside_.erase(*message);
    }
    const auto use = [&](const FrameHeader& message) {
        if (message.word() == context) [[likely]] {
            arrival = read_message(message, data);
        } else {
            set_aside(message);
        }
    };
    while (!arrival && take_next(use)) {
    }
    return arrival;
}

void Mailbox::set_aside(const FrameHeader& message) {
    set_aside_.push_back(message);
    ++endpoint_.counters().coll_set_aside;
}

void Mailbox::grant_slots() {
    try {
        slots_ = PinnedBuffer(endpoint_.engine().adapter(), RingReader::footprint(kSlotBytes),
                              Access::kRemoteWrite);
    } catch (const Error&) {
        grants_left_ = 0;  // nothing more can be pinned, and frames serve as well
        return;
    }
    --grants_left_;
    const bool in_order = endpoint_.connection().places_in_order;
    reader_ = RingReader(slots_.data(), kSlotBytes, in_order);
    ++endpoint_.counters().coll_slot_grants;
    endpoint_.send_frame(SlotOfferFrame{header_for<SlotOfferFrame>(),
                                        {header_for<RingOfferFrame>(0, in_order ? 1 : 0),
                                         address_of(slots_.data()), slots_.rkey(), kSlotBytes}});
}

void Mailbox::acknowledge() {
    const uint32_t bytes = std::exchange(owed_, 0) + reader_.reclaim();
    endpoint_.send_frame(SlotAckFrame{header_for<SlotAckFrame>(0, bytes)});
    ++endpoint_.counters().coll_slot_acks;
}

void Mailbox::accept(const SlotBypassFrame& frame) {
    const std::span<const std::byte> payload = payload_of(frame);
    const auto* message = reinterpret_cast<const FrameHeader*>(payload.data());
    if (payload.size() < sizeof(FrameHeader) || message->length < sizeof(FrameHeader) ||
        message->padded_length() != payload.size()) {
        endpoint_.reject("a collective's message of an impossible length");
    }
    // Only messages in the slots can lie between two of these.
    const uint16_t skipped = message->order - (bypassed_.empty() ? received_ : after_bypassed_);
    if (skipped > (slots_ ? kSlotBytes / sizeof(FrameHeader) : 0)) {
        endpoint_.reject("a collective's message out of sequence");
    }
    after_bypassed_ = message->order + 1;
    bypassed_.push_back(*message);
}

void Mailbox::accept(const SlotOfferFrame& frame) {
    if (can_write_ || frame.slots.size != kSlotBytes) {
        endpoint_.reject("an impossible offer of slots");
    }
    writer_.open(frame.slots);
    rkey_ = frame.slots.rkey;
    can_write_ = true;
}

Mailboxes::Mailboxes(Engine& engine, uint32_t most_with_slots) : grants_left_(most_with_slots) {
    engine.handle<SlotBypassFrame, &Mailboxes::on_frame<SlotBypassFrame>>(*this);
    engine.handle<SlotOfferFrame, &Mailboxes::on_frame<SlotOfferFrame>>(*this);
    engine.handle<SlotAckFrame, &Mailboxes::on_frame<SlotAckFrame>>(*this);
}

}  // namespace ib_rma
