// The input is a series of handshakes for a connector, each as its XOR with a correct one. So it
// needs to know no key or address.
#include <algorithm>
#include <utility>

#include "base/bytes.hpp"
#include "endpoint/engine.hpp"
#include "support/softhca.hpp"
#include "test/fuzz/targets.hpp"
#include "transport/verbs_transport.hpp"

namespace ib_rma::fuzz {
namespace {

constexpr uint64_t kStrangerKey = 0x5717;

class Listener {
public:
    explicit Listener(const Adapter& adapter)
        : transport_(adapter),
          connector_(Clock::system(), wakeup_, {0, {}, kTimeout}),
          engine_(connector_, {.receive_buffers = 8, .send_buffers = 4, .send_depth = 4}),
          rail_(connector_, {.rail = 1, .receive_buffers = 8, .send_buffers = 4, .send_depth = 4},
                &engine_),
          stranger_(transport_.open_datagram_port()) {
        connector_.attach(transport_, 8);
        engine_.attach(transport_);
        rail_.attach(transport_);
        engine_.rails.push_back(&rail_);
        correct_.magic = Handshake::kMagic;
        correct_.target_key = connector_.address().key;
        correct_.source = connector_.address();
        correct_.source.key = kStrangerKey;
        correct_.source.ud_qpn = stranger_->qpn();
        correct_.queue_pair.qpn = 0x100;
        correct_.port = adapter.address();
        engine_.connect(correct_.source, 1, 0).is_ready();
    }

    // False if it was ignored or refused.
    bool take(Input difference) {
        auto bytes = std::bit_cast<std::array<std::byte, sizeof(Handshake)>>(correct_);
        std::ranges::transform(difference, bytes, bytes.begin(), std::bit_xor());
        const auto message = std::bit_cast<Handshake>(bytes);
        const Counters before = counters();
        while (!stranger_->receive().empty()) {
        }
        insist(stranger_->send(connector_.address().port, connector_.address().ud_qpn, bytes),
               "a send buffer is free");
        try {
            while (!connector_.progress()) {
            }
            engine_.attend();
        } catch (const Error&) {
            // An error is raised again by each later poll, until the job ends.
            insist(std::exchange(has_failed_, true) || message.target_key == correct_.target_key,
                   "another job's causes no error");
            return false;
        }
        const Counters after = counters();
        const bool ignored = after.handshake_ignored != before.handshake_ignored;
        insist(message.target_key == correct_.target_key ||
                   (ignored && after.connections == before.connections),
               "another job's handshake is ignored");
        return !ignored;
    }

private:
    static constexpr std::chrono::seconds kTimeout{1};

    Counters counters() {
        Counters total = connector_.counters();
        total += engine_.counters();
        total += rail_.counters();
        return total;
    }

    VerbsTransport transport_;
    Wakeup wakeup_;
    Connector connector_;
    Engine engine_;
    Engine rail_;
    std::unique_ptr<DatagramPort> stranger_;
    Handshake correct_{};
    bool has_failed_ = false;
};

size_t run_handshakes(Input input) {
    // This also keeps made-up addresses off any real fabric.
    const long objects = softhca::objects();
    parse_handshake(input, 0);
    size_t refusals = 0;
    {
        const Adapter adapter;
        Listener listener(adapter);
        for (; input.size() >= sizeof(Handshake); input = input.subspan(sizeof(Handshake))) {
            refusals += listener.take(input.first(sizeof(Handshake))) ? 0 : 1;
        }
    }
    insist(softhca::objects() == objects, "no verbs object is left");
    return refusals;
}

Handshake differing(void (*change)(Handshake&)) {
    Handshake difference{};
    change(difference);
    return difference;
}

std::vector<Example> handshake_examples() {
    const Handshake correct{};
    const Handshake ready = differing([](Handshake& message) { message.wants_reply = 1; });
    const Handshake foreign = differing([](Handshake& message) { message.target_key = 2; });
    const Handshake unreachable = differing([](Handshake& message) {
        message.source.key = 2;
        message.source.port.link_layer = LinkLayer::kEthernet;
    });
    const auto after_ready = [&](void (*change)(Handshake&)) {
        return bytes_of(ready, differing(change), ready);
    };
    return {
        {"repeated", bytes_of(correct, correct, ready, ready)},
        {"newcomer", after_ready([](Handshake& message) { message.source.key = 2; })},
        {"further-rail", after_ready([](Handshake& message) { message.rail = 1; })},
        {"refusal",
         after_ready([](Handshake& message) { message.kind = Handshake::Kind::kRefuses; })},
        {"look-up",
         after_ready([](Handshake& message) { message.kind = Handshake::Kind::kLookUp; })},
        {"unasked-decline",
         after_ready([](Handshake& message) { message.kind = Handshake::Kind::kDeclined; }), 1},
        {"another-job", bytes_of(ready, foreign, ready), 1},
        {"another-network", bytes_of(unreachable, foreign), 2},
        {"another-version", after_ready([](Handshake& message) { message.magic = 1; }), 1},
        {"stale-queue-pair", after_ready([](Handshake& message) { message.queue_pair.qpn = 1; }),
         1},
        {"closed-queue-pair", after_ready([](Handshake& message) { message.named.qpn = 1; }), 1},
        {"no-such-VCI", after_ready([](Handshake& message) { message.target_vci = 1; }), 1},
    };
}

}  // namespace

const Target kHandshakes{"handshakes", run_handshakes, handshake_examples};

}  // namespace ib_rma::fuzz
