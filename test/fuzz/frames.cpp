#include "test/fuzz/frames.hpp"

#include "support/fake_windows.hpp"
#include "support/softhca.hpp"

namespace ib_rma::fuzz {
namespace {

constexpr uint32_t kCollectiveContext = 1;

Settings small_settings() {
    Settings settings;
    settings.reg_cache = false;
    settings.receive_buffers = 32;
    settings.probe_interval = 0;
    return settings;
}

// Rank 0, with an operation of every kind awaiting an answer. Rank 1 stands still.
class Victim {
public:
    Victim() {
        job_.active_room = kLargeBytes;
        vci_.receiver.match_apart(kCollectiveContext, 16);
        open_window();
        job_.send(1, 0, 0, {});
        job_.wait(job_.receive(0, 1, 0, 0));
        peer_held_ = job_.process(1).fabric.service().lock();

        windows_.add(0, 1, term_, old_);
        checked(ib_rma_notify(windows_.at(0), 1, this));
        job_.send(0, 1, 0, Bytes(8), true);
        job_.send(0, 1, 0, Bytes(kLargeBytes));
        job_.receive(0, 1, kSmallTag, 24);
        job_.receive(0, 1, kLargeTag, kLargeBytes);
        FakeRequest& strided = job_.request(Bytes(48));
        job_.start_receive(0, 1, kStridedTag, strided, strided.buffer(layout_.get(), 32));
        poll();
    }

    // False if it was refused.
    bool take(Bytes packet) {
        relocate(packet);
        FrameHeader header{};
        std::memcpy(&header, packet.data(), sizeof(header));
        try {
            if (header.type() == static_cast<uint8_t>(kStepType)) {
                step(static_cast<Step>(header.word() % static_cast<uint32_t>(Step::kCount)),
                     Input(packet).subspan(sizeof(header)));
            } else if ((header.order & kToServiceVci) != 0) {
                Service& service = vci_.fabric.service();
                const auto held = service.lock();
                service.engine().deliver(service.engine().endpoints()[0], packet);
            } else if ((header.order & kFromServiceVci) != 0) {
                vci_.engine.deliver(endpoint_of(job_.peer(0, 1, 0, kServiceVci)), packet);
            } else {
                vci_.engine.deliver(peer(), packet);
            }
        } catch (const Error& error) {
            insist(std::string_view(error.what()).find("twice") == std::string_view::npos,
                   "a request completes once");
            return false;
        }
        return true;
    }

    bool is_usable() const { return !is_polling_; }

private:
    static LayoutRef strided_layout() {
        auto layout = std::make_unique<Layout>(24);
        layout->append(0, 4);
        layout->append(12, 12);
        layout->finish();
        return layout.release();
    }

    Endpoint& peer() { return endpoint_of(job_.peer(0, 1)); }

    void open_window() {
        ib_rma_window_spec spec{};
        spec.no_locks = true;
        windows_.create(job_, spec);
        insist(job_.process(0).rma_server->prepare_to_pull(), "operands can be pulled");
        for (const int rank : {0, 1}) {
            windows_.call(rank, ib_rma_lock, IB_RMA_ALL_RANKS, false, true);
            windows_.add(rank, 1 - rank, term_, old_);
            windows_.call(rank, ib_rma_flush, 1 - rank, true);
        }
    }

    void relocate(Bytes& packet) {
        for (size_t at = sizeof(FrameHeader); at + 8 <= packet.size(); at += 8) {
            std::array<uint32_t, 2> halves{};
            std::memcpy(halves.data(), &packet[at], sizeof(halves));
            std::ranges::replace(halves, kLentKey, lent_.rkey());
            auto word = std::bit_cast<uint64_t>(halves);
            if (halves[1] == kWindowAddress >> 32) {
                word = address_of(windows_.memory(0).data()) + static_cast<int32_t>(halves[0]);
            } else if (halves[1] == kLentAddress >> 32) {
                word = address_of(lent_.data()) + static_cast<int32_t>(halves[0]);
            }
            std::memcpy(&packet[at], &word, sizeof(word));
        }
    }

    void poll() {
        is_polling_ = true;
        // Enough for the service VCI to have its turn.
        for (int round = 0; round < 17; ++round) {
            vci_.fabric.poll(vci_.engine);
        }
        is_polling_ = false;
    }

    void step(Step step, Input payload) {
        Bytes data(40);
        switch (step) {
            case Step::kReceive:
                job_.receive(0, kAnySource, kAnyTag, payload.size() * 8);
                break;
            case Step::kReceiveInCollective: {
                FakeRequest& own = job_.request(data);
                const ib_rma_buffer place = own.buffer();
                checked(ib_rma_post_receive(&vci_, &own.storage, &place, kCollectiveContext, 1,
                                            static_cast<int32_t>(payload.size())));
                break;
            }
            case Step::kSend:
                job_.send(0, 1, 0, {payload.begin(), payload.end()});
                break;
            case Step::kTradeSmallMessage: {
                ib_rma_coll_call call{};
                call.context = kCollectiveContext;
                call.source =
                    call.destination = {{address_of(data.data()), data.size(), nullptr}, 0};
                small_messages_.try_receive(peer(), call, 1);
                coll::SmallMessages::try_send(peer(), call);
                break;
            }
            case Step::kLend:
                std::ranges::copy(payload.first(std::min(payload.size(), kLentBytes)),
                                  lent_.data());
                break;
            default:
                poll();
        }
    }

    std::array<double, 1> term_{1};
    std::array<double, 1> old_{};
    LayoutRef layout_ = strided_layout();
    FakeWindows windows_{kWindowBytes, 0};
    FakeJob job_{2, small_settings()};
    ib_rma_vci& vci_ = *job_.vci(0);
    EngineGuard guard_{vci_.handover()};  // packets are delivered by hand
    coll::SmallMessages small_messages_{vci_.engine, 1};
    PinnedBuffer lent_{job_.process(1).fabric.adapter(), kLentBytes, Access::kAll};
    std::unique_lock<std::mutex> peer_held_;
    bool is_polling_ = false;
};

size_t run_frames(Input input) {
    const long objects = softhca::objects();
    size_t refusals = 0;
    {
        // A job takes long to start, so it goes on after a refused packet.
        Victim victim;
        while (input.size() >= sizeof(FrameHeader) && victim.is_usable()) {
            FrameHeader header{};
            std::memcpy(&header, input.data(), sizeof(header));
            const size_t size = std::clamp(header.padded_length(), sizeof(header), input.size());
            // A length that would swallow the rest costs only its header.
            const Input packet = input.first(size < header.padded_length() ? sizeof(header) : size);
            refusals += victim.take({packet.begin(), packet.end()}) ? 0 : 1;
            input = input.subspan(packet.size());
        }
        if (victim.is_usable()) {
            refusals += victim.take(bytes_of(FrameHeader(kStepType, sizeof(FrameHeader)))) ? 0 : 1;
        }
    }
    insist(softhca::objects() == objects, "no verbs object is left");
    return refusals;
}

// The input is what a peer has written into a ring, over and over.
size_t run_ring(Input input) {
    constexpr size_t kSize = 4 * kMaxRingPacket;
    std::vector<uint64_t> words(RingReader::footprint(kSize) / sizeof(uint64_t));
    const std::span<std::byte> memory = std::as_writable_bytes(std::span(words));
    RingReader reader(memory.data(), kSize, input.size() % 2 != 0);
    try {
        while (reader.position() < 3 * kSize) {
            const auto free = memory.subspan(reader.position() % kSize);
            std::ranges::copy(input.first(std::min(input.size(), free.size())), free.begin());
            const uint64_t before = reader.position();
            for (const FrameHeader* packet = nullptr;
                 reader.position() - before < kSize && (packet = reader.peek(0)) != nullptr;) {
                insist(address_of(packet) + packet->padded_length() <=
                           address_of(memory.data()) + memory.size(),
                       "a packet lies within its ring");
                reader.consume(*packet);
            }
            if (reader.position() == before) {
                return 1;
            }
            reader.settle();
            reader.reclaim();
        }
    } catch (const Error&) {
        return 1;
    }
    return 0;
}

std::vector<Example> ring_examples() {
    const std::array<uint64_t, kMaxRingPacket / 8 - 1> data{};
    return {{"longest", bytes_of(FrameHeader(FrameType::kEager, kMaxRingPacket), data)},
            {"short", bytes_of(FrameHeader(FrameType::kEager, 13), uint64_t{0})},
            {"too-long", bytes_of(FrameHeader(FrameType::kEager, kMaxRingPacket + 1), data), 1},
            {"no-length", bytes_of(FrameHeader(FrameType::kEager, 0)), 1}};
}

}  // namespace

const Target kFrames{"frames", run_frames, frame_examples};
const Target kRing{"ring", run_ring, ring_examples};

}  // namespace ib_rma::fuzz
