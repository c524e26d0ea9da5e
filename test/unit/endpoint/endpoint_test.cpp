#include <infiniband/verbs.h>

#include <catch2/catch.hpp>
#include <numeric>
#include <random>

#include "endpoint/handshake.hpp"
#include "endpoint/ring.hpp"

namespace ib_rma {
namespace {

using Bytes = std::vector<std::byte>;
enum class Placing { kBytesInOrder, kBytesInOrderUnpromised, kWordsScattered };

// Both ends of a ring, with the test as the adapter between them.
struct RingRig {
    static constexpr uint32_t kSize = 4 * kMaxRingPacket;

    explicit RingRig(Placing how)
        : placing(how),
          reader(reinterpret_cast<std::byte*>(memory.data()), kSize,
                 how == Placing::kBytesInOrder) {
        writer.open({header_for<RingOfferFrame>(0, how == Placing::kBytesInOrder ? 1 : 0),
                     address_of(memory.data()), 0, kSize});
    }

    Bytes make_packet(size_t length, uint16_t order) {
        Bytes packet(round_up(length, kFrameAlignment));
        std::generate_n(packet.begin(), length, [&] { return static_cast<std::byte>(random()); });
        FrameHeader header(FrameType::kEager, length, random() >> 8);
        header.order = order;
        std::memcpy(packet.data(), &header, sizeof(header));
        return packet;
    }

    // False if the reader saw the packet before its last piece.
    bool place(const Bytes& packet, uint16_t order) {
        std::byte* target = to_pointer(writer.claim(packet.size()));
        const size_t unit = placing == Placing::kWordsScattered ? sizeof(uint64_t) : 1;
        std::vector<size_t> pieces(packet.size() / unit);
        std::iota(pieces.begin(), pieces.end(), 0);
        if (placing == Placing::kWordsScattered) {
            std::ranges::shuffle(pieces, random);
        }
        bool hidden = true;
        for (const size_t piece : pieces) {
            hidden = hidden && reader.peek(order) == nullptr;
            std::memcpy(target + piece * unit, &packet[piece * unit], unit);
        }
        return hidden;
    }

    // A packet goes through the receive queue.
    void settle() {
        writer.settle();
        reader.settle();
    }

    Placing placing;
    std::mt19937 random{1};  // NOLINT(cert-msc*): seeded on purpose
    std::vector<uint64_t> memory =
        std::vector<uint64_t>(RingReader::footprint(kSize) / sizeof(uint64_t));
    RingReader reader;
    RingWriter writer;
};

TEST_CASE("a ring shows each packet once, and only when it is whole", "[endpoint][ring]") {
    RingRig rig(GENERATE(Placing::kBytesInOrder, Placing::kBytesInOrderUnpromised,
                         Placing::kWordsScattered));
    // The order that an empty header seems to have.
    const auto order = static_cast<uint16_t>(kEmptyWord >> 16);
    while (rig.reader.position() < uint64_t{12} * RingRig::kSize) {
        const size_t most = rig.random() % 8 == 0 ? kMaxRingPacket : 64;
        const Bytes packet = rig.make_packet(8 + rig.random() % (most - 7), order);
        if (!rig.writer.accepts(packet.data(), packet.size())) {
            rig.settle();
            rig.writer.add_room(rig.reader.reclaim());
            continue;
        }
        REQUIRE(rig.place(packet, order));
        REQUIRE(rig.reader.peek(order - 1) == nullptr);
        const FrameHeader* seen = rig.reader.peek(order);
        REQUIRE(seen != nullptr);
        rig.reader.consume(*seen);
        if (rig.random() % 64 == 0) {
            rig.writer.add_room(rig.reader.reclaim());
        }
        REQUIRE(std::memcmp(seen, packet.data(), packet.size()) == 0);
    }
}

TEST_CASE("a write that lands again is not read again a lap later", "[endpoint][ring]") {
    RingRig rig(Placing::kWordsScattered);
    std::vector<std::pair<std::byte*, Bytes>> unsettled;
    uint64_t queued = 0;
    while (rig.reader.position() < uint64_t{6} * RingRig::kSize) {
        const Bytes packet = rig.make_packet(64, 0);
        if (!rig.writer.accepts(packet.data(), packet.size())) {
            unsettled.clear();
            rig.settle();
            REQUIRE(++queued < 40);
            continue;
        }
        REQUIRE(rig.reader.peek(0) == nullptr);
        std::byte* place = to_pointer(rig.writer.claim(packet.size()));
        unsettled.emplace_back(place, packet);
        std::ranges::copy(packet, place);
        rig.reader.consume(*rig.reader.peek(0));
        rig.writer.add_room(rig.reader.reclaim());
        for (const auto& [again, bytes] : unsettled) {
            std::ranges::copy(bytes, again);
        }
    }
}

TEST_CASE("a ring takes no packet that would look unfinished or not fit", "[endpoint][ring]") {
    RingRig rig(Placing::kWordsScattered);
    const Bytes zeros(kMaxRingPacket + 8);
    for (size_t at = 8; at < 64; at += 8) {
        Bytes packet(64);
        std::memcpy(&packet[at], &kEmptyWord, sizeof(kEmptyWord));
        CHECK_FALSE(rig.writer.accepts(packet.data(), packet.size()));
    }
    CHECK_FALSE(rig.writer.accepts(zeros.data(), zeros.size()));

    // In a full ring, the reader must not come round to a packet that it has read already.
    const FrameHeader header(FrameType::kEager, sizeof(FrameHeader));
    const auto header_bytes = std::as_bytes(std::span(&header, 1));
    const Bytes packet(header_bytes.begin(), header_bytes.end());
    while (rig.writer.accepts(packet.data(), packet.size())) {
        REQUIRE(rig.place(packet, 0));
        rig.reader.consume(header);
        rig.settle();
    }
    CHECK(rig.reader.position() == RingRig::kSize - sizeof(header));
    CHECK(rig.reader.peek(0) == nullptr);

    rig.writer.close();
    rig.writer.add_room(RingRig::kSize);
    CHECK_FALSE(rig.writer.accepts(zeros.data(), 8));
}

TEST_CASE("a handshake is dropped unless well formed and for this process", "[endpoint]") {
    constexpr uint64_t kKey = 77;
    Handshake good{};
    good.magic = Handshake::kMagic;
    good.target_key = kKey;
    good.queue_pair.qpn = 5;
    good.source.frame_units = kLeastMaxFrame / ProcessAddress::kFrameUnit;
    good.source.port.mtu = good.port.mtu = IBV_MTU_1024;
    const auto bytes = std::as_bytes(std::span(&good, 1));
    CHECK(parse_handshake(bytes, kKey).value_or(Handshake{}).queue_pair.qpn == 5);
    CHECK_FALSE(parse_handshake(bytes, kKey + 2).has_value());
    CHECK_FALSE(parse_handshake(bytes.first(bytes.size() - 1), kKey).has_value());

    const std::vector<void (*)(Handshake&)> faults{
        [](Handshake& message) { ++message.magic; },
        [](Handshake& message) { message.kind = Handshake::Kind{8}; },
        [](Handshake& message) { message.queue_pair.qpn = 1 << 24; },
        [](Handshake& message) { message.queue_pair.psn = 1 << 24; },
        [](Handshake& message) { message.source.ud_qpn = 1 << 24; },
        [](Handshake& message) { --message.source.frame_units; },
        [](Handshake& message) { message.queue_pair.qpn = 0; },
        [](Handshake& message) { message.source.frame_units = 1024; },
        [](Handshake& message) { message.source.dc_target = UINT32_MAX; },
        [](Handshake& message) { message.host.fill('x'); },
        [](Handshake& message) { message.source.port.mtu = 0; },
        [](Handshake& message) { message.source.port.link_layer = LinkLayer{2}; }};
    for (size_t fault = 0; fault < faults.size(); ++fault) {
        CAPTURE(fault);
        Handshake bad = good;
        faults[fault](bad);
        CHECK_FALSE(parse_handshake(std::as_bytes(std::span(&bad, 1)), kKey).has_value());
    }
}

}  // namespace
}  // namespace ib_rma
