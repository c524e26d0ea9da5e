// What every transport must do. Under `softhca --model connectx`, [mlx5] runs it on the direct
// path.
#include <poll.h>

#include "support/softhca.hpp"
#include "transport/choice.hpp"
#include "transport/rig.hpp"

namespace ib_rma {
namespace {

// A connection from one interface to another.
struct Link {
    explicit Link(const InterfaceConfig& config = interface_config(8))
        : sender(transport->open_interface(interface_config(8))),
          receiver(transport->open_interface(config)) {
        connect();
    }

    void connect() {
        near = sender->create_queue_pair(adapter.address());
        far = receiver->create_queue_pair(adapter.address());
        near->connect(adapter.address(), far->address());
        far->connect(adapter.address(), near->address());
    }
    void post(QueuePair& qp, uint32_t value, bool is_solicited = false) const {
        // Too long to arrive inside a completion.
        std::ranges::copy(pattern(kLength, value), memory.data());
        const Sge piece{address_of(memory.data()), kLength, memory.lkey()};
        const WorkRequest send{
            .opcode = Opcode::kSend, .local = {&piece, 1}, .is_solicited = is_solicited};
        REQUIRE(qp.post_chain({&send, 1}, value, true) == 0);
    }
    // Returns once it has arrived.
    void send(uint32_t value, bool is_solicited = false) const {
        post(*near, value, is_solicited);
        REQUIRE(await_completion(*sender).status == 0);
    }
    void receive(uint32_t value) const {
        const WorkCompletion arrived = await_completion(*receiver);
        REQUIRE(std::ranges::equal(arrived.packet, pattern(kLength, value)));
        receiver->repost(arrived);
    }
    // Fills every buffer that the receiver claims, and then empties them.
    void fill() const {
        for (uint32_t value = 0; value < receiver->receive_buffers(); ++value) {
            send(value);
        }
        for (uint32_t value = 0; value < receiver->receive_buffers(); ++value) {
            receive(value);
        }
    }
    bool takes_event(int milliseconds) const {
        pollfd channel{transport->event_descriptors()[0], POLLIN, 0};
        if (::poll(&channel, 1, milliseconds) == 1) {
            transport->take_events(channel.fd);
        }
        return std::exchange(receiver->has_event, false);
    }

    static constexpr uint32_t kLength = 100;
    Adapter adapter;
    PinnedBuffer memory{adapter, kLength};
    std::unique_ptr<Transport> transport = choose_transport(adapter, TransportChoice::kAuto);
    std::unique_ptr<Interface> sender;
    std::unique_ptr<Interface> receiver;
    std::unique_ptr<QueuePair> near;
    std::unique_ptr<QueuePair> far;
};

long rnr_waits() {
    return softhca::exported<long()>("softhca_rnr_waits")();
}

TEST_CASE("receive buffers grow to their most, and all that count are posted",
          "[transport][mlx5]") {
    InterfaceConfig config = interface_config(8);
    config.most_receive_buffers = 64;
    const Link link(config);
    const long waits = rnr_waits();
    for (const uint32_t more : {3, 30, 1000}) {
        link.fill();
        const uint32_t before = link.receiver->receive_buffers();
        softhca::plan_failure("ibv_reg_mr@1");
        CHECK_FALSE(link.receiver->add_receive_buffers(more));
        softhca::plan_failure(nullptr);
        CHECK(link.receiver->add_receive_buffers(more));
        CHECK(link.receiver->receive_buffers() > before);
    }
    CHECK(link.receiver->receive_buffers() > 56);
    CHECK_FALSE(link.receiver->add_receive_buffers(1));
    CHECK_FALSE(link.sender->add_receive_buffers(1));
    for (uint32_t round = 0; round < 8; ++round) {  // with chains of every length left unposted
        link.send(round);
        link.receive(round);
        link.fill();
    }
    CHECK(rnr_waits() == waits);
}

TEST_CASE("an event comes for the kind of completion that was asked for", "[transport][mlx5]") {
    const Link link;
    // More rounds than an mlx5 adapter has sequence numbers.
    for (uint32_t round = 0; round < 6; ++round) {
        link.receiver->arm(Arming::kSolicited);
        link.send(0);
        link.receive(0);
        CHECK_FALSE(link.takes_event(1));
        CHECK(link.receiver->arming() == Arming::kSolicited);
        const bool raises = round % 2 != 0;
        if (raises) {
            link.receiver->arm(Arming::kAll);
            link.receiver->arm(Arming::kSolicited);
        }
        link.send(1, !raises);
        REQUIRE(link.takes_event(60'000));
        CHECK(link.receiver->arming() == Arming::kNone);
        link.receive(1);
    }
}

TEST_CASE("a queue pair that is destroyed costs no buffer and no packet", "[transport][mlx5]") {
    const ScopedVariable no_srq("SOFTHCA_NO_SRQ", GENERATE("0", "1"));
    Link link;
    CHECK(link.receiver->shares_receive_buffers() == link.adapter.limits().has_srq);
    const long waits = rnr_waits();
    for (uint32_t round = 0; round < 8; ++round) {
        link.send(round);
        const uint32_t number = link.far->address().qpn;
        link.post(*link.far, 7);
        link.sender->repost(await_completion(*link.sender));
        link.connect();
        link.receive(round);
        const WorkCompletion left = await_completion(*link.receiver);
        CHECK((!left.is_receive && left.qpn == number));
    }
    link.fill();
    CHECK(rnr_waits() == waits);
}

TEST_CASE("a lack of queue pairs is told apart, and ends when one goes", "[transport][mlx5]") {
    const ScopedVariable most("SOFTHCA_MAX_QP", "3");
    Link link;
    link.connect();  // which holds a third for a moment
    auto third = link.sender->create_queue_pair(link.adapter.address());
    CHECK_THROWS_AS(link.sender->create_queue_pair(link.adapter.address()), OutOfQueuePairs);
    third.reset();
    CHECK(link.sender->create_queue_pair(link.adapter.address())->max_inline() ==
          link.near->max_inline());
}

}  // namespace
}  // namespace ib_rma
