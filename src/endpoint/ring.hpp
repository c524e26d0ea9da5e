// The two ends of an eager ring: memory at the receiver that one sender fills by RDMA write.
//
// Every free word of a ring holds kEmptyWord, and a packet that contains that word goes through
// the receive queue instead. So each word of a packet marks its own arrival, with no encoding,
// and the adapter may place the words in any order. A copy that ascends byte by byte tears words,
// so the packet's last byte marks its arrival too. A packet never wraps: one that starts near the
// end runs on into a margin.
//
// An adapter that places data out of order, as under adaptive routing, may place a write again
// after it has been read, when a packet before it is repeated. In space that had been emptied, it
// would be read again a lap later. Only a later receive completion rules that out. So unless the
// adapter promises order, the reader empties only what such a completion has *settled*, and the
// writer sends a packet through the receive queue after each quarter of the ring.
//
// Within a node the writer is a processor, which stores a packet's header last. Its contents then
// do not matter.
//
// An *unpolled* ring is for the frames of collectives alone. Their receiver knows whom it waits
// for, and looks there itself.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/error.hpp"
#include "endpoint/frame.hpp"

namespace ib_rma {

// As a header it has an invalid type; as a double or an integer it is no value in common use.
inline constexpr uint64_t kEmptyWord = 0xf5f7'a9ff'5c3e'd1b7;
inline constexpr auto kEmptyWordBytes = std::bit_cast<std::array<uint8_t, 8>>(kEmptyWord);
inline constexpr size_t kMaxRingPacket = 2048;

static_assert(std::endian::native == std::endian::little, "a header's type must be its fifth byte");

// Positions count bytes since the ring began, without the margin.
constexpr uint64_t ring_position_after(uint64_t position, size_t padded_length, uint64_t mask) {
    return std::min(position + padded_length, (position | mask) + 1);
}

class RingWriter {
public:
    // A second offer of the same ring only says that it is polled from now on.
    void open(const RingOfferFrame& offer) {
        longest_general_ =
            (offer.header.word() & RingOfferFrame::kUnpolled) != 0 ? 0 : kMaxRingPacket;
        if (std::exchange(address_, offer.address) != offer.address) {
            mask_ = offer.size - 1;
            position_ = settled_ = 0;
            limit_ = offer.size;
            in_order_ = (offer.header.word() & RingOfferFrame::kInOrder) != 0;
        }
    }
    void close() { address_ = position_ = limit_ = 0; }
    void add_room(uint32_t bytes) { limit_ += address_ != 0 ? bytes : 0; }
    void set_emptied(uint64_t bytes) { limit_ = bytes + mask_ + 1; }
    // A packet has gone through the receive queue.
    void settle() { settled_ = position_; }

    bool is_full(size_t padded_length) const { return !has_room(padded_length) && address_ != 0; }
    // Within a node: whether a packet goes here, if there is room.
    bool carries(size_t padded_length, bool is_collective) const {
        return address_ != 0 &&
               padded_length <= (is_collective ? kMaxRingPacket : longest_general_);
    }
    bool accepts(const std::byte* packet, size_t padded_length, bool is_collective = false) const {
        const size_t longest = is_collective ? kMaxRingPacket : longest_general_;
        if (!has_room(padded_length) || padded_length > longest) {
            return false;
        }
        if (packet[padded_length - 1] == std::byte{kEmptyWordBytes.back()}) [[unlikely]] {
            return false;
        }
        if (in_order_) {
            return true;
        }
        if (position_ + padded_length - settled_ > (mask_ + 1) / 4) [[unlikely]] {
            return false;
        }
        for (size_t at = sizeof(FrameHeader); at + sizeof(uint64_t) < padded_length;
             at += sizeof(uint64_t)) {
            if (std::memcmp(packet + at, &kEmptyWord, sizeof(uint64_t)) == 0) [[unlikely]] {
                return false;
            }
        }
        return true;
    }

    // Returns the packet's remote address.
    uint64_t claim(size_t padded_length) { return address_ + claim_offset(padded_length); }
    uint64_t claim_offset(size_t padded_length) {
        return std::exchange(position_, ring_position_after(position_, padded_length, mask_)) &
               mask_;
    }

private:
    // The word after the packet must be free too: the reader looks there next.
    bool has_room(size_t padded_length) const { return position_ + padded_length < limit_; }

    uint64_t address_ = 0;
    uint64_t mask_ = 0;
    uint64_t position_ = 0;
    uint64_t limit_ = 0;
    uint64_t settled_ = 0;
    size_t longest_general_ = 0;
    bool in_order_ = false;
};

class RingReader {
public:
    static constexpr size_t footprint(size_t size) { return size + kMaxRingPacket; }

    RingReader() = default;
    RingReader(std::byte* memory, size_t size, bool in_order, bool is_local = false)
        : next_(reinterpret_cast<uint64_t*>(memory)),
          words_(reinterpret_cast<uint64_t*>(memory)),
          mask_(size - 1),
          settled_(in_order ? UINT64_MAX : 0),
          in_order_(in_order),
          is_local_(is_local) {
        std::fill_n(words_, footprint(size) / sizeof(uint64_t), kEmptyWord);
    }

    // The type of a packet lies behind its length and its order.
    bool has_begun() const { return !is_empty(next_, offsetof(FrameHeader, type_and_word)); }
    // The next packet, if all of it is here and just `order` queued packets came before it.
    const FrameHeader* peek(uint16_t order) const {
        const uint64_t* first = next_;
        if (!has_begun()) [[likely]] {
            return nullptr;
        }
        const auto* header = reinterpret_cast<const FrameHeader*>(first);
        if (header->order != order) {
            return nullptr;
        }
        if (header->length < sizeof(FrameHeader) || header->length > kMaxRingPacket) [[unlikely]] {
            fail("a packet in an eager ring has the impossible length ", header->length);
        }
        const uint64_t* last = first + (header->length - 1) / sizeof(uint64_t);
        if (is_empty(last, sizeof(uint64_t) - 1) && !is_local_) {
            return nullptr;
        }
        for (const uint64_t* word = in_order_ ? last : first + 1; word < last; ++word) {
            if (is_empty(word)) {
                return nullptr;
            }
        }
        return header;
    }

    void consume(const FrameHeader& packet) {
        newest_ = position_;
        position_ = ring_position_after(position_, packet.padded_length(), mask_);
        next_ = words_ + (position_ & mask_) / sizeof(uint64_t);
    }

    // A packet that was sent after all those consumed has come through the receive queue.
    void settle() { settled_ = std::max(settled_, position_); }

    uint64_t position() const { return position_; }
    uint64_t emptied() const { return cleaned_; }
    size_t size() const { return mask_ + 1; }
    bool contains(const void* place) const {
        return address_of(place) - address_of(words_) < footprint(size());
    }
    size_t reclaimable() const { return std::min(newest_, settled_) - cleaned_; }

    // Empties what has been read and returns its size. The newest packet stays: an adapter that
    // copies in overlapping pieces may store a word of it again after it has been seen whole.
    uint32_t reclaim() {
        const auto bytes = static_cast<uint32_t>(reclaimable());
        for (const uint64_t until = cleaned_ + bytes; cleaned_ != until;) {
            const uint64_t end = std::min(until, (cleaned_ | mask_) + 1);
            const size_t margin = (end & mask_) == 0 ? kMaxRingPacket : 0;
            empty(words_ + (cleaned_ & mask_) / sizeof(uint64_t),
                  (end - cleaned_ + margin) / sizeof(uint64_t));
            cleaned_ = end;
        }
        return bytes;
    }

private:
    // At -O2, std::fill_n spends three instructions on each word.
    static void empty(uint64_t* words, size_t count) {
#pragma GCC unroll 8
        for (size_t index = 0; index < count; ++index) {
            words[index] = kEmptyWord;
        }
    }
    static bool is_empty(const uint64_t* word) {
        return __atomic_load_n(word, __ATOMIC_ACQUIRE) == kEmptyWord;
    }
    static bool is_empty(const uint64_t* word, size_t byte) {
        return __atomic_load_n(reinterpret_cast<const uint8_t*>(word) + byte, __ATOMIC_ACQUIRE) ==
               kEmptyWordBytes[byte];
    }

    const uint64_t* next_ = nullptr;
    uint64_t* words_ = nullptr;
    uint64_t mask_ = 0;
    uint64_t position_ = 0;
    uint64_t newest_ = 0;
    uint64_t settled_ = 0;
    uint64_t cleaned_ = 0;
    bool in_order_ = false;
    bool is_local_ = false;
};

}  // namespace ib_rma
