// The faults and failing calls that softhca injects.

#include <dlfcn.h>

#include <catch2/catch.hpp>
#include <set>

#include "rig.hpp"

using namespace rig;
using Catch::Contains;

namespace {

template <typename Function>
Function* find(const char* name) {
    void* function = dlsym(RTLD_DEFAULT, name);
    expect(function != nullptr, name);
    return reinterpret_cast<Function*>(function);
}

template <typename Result, typename... Arguments>
Result call(const char* name, Arguments... arguments) {
    return find<Result(Arguments...)>(name)(arguments...);
}

// Plans a failure for a scope.
class Failing {
public:
    explicit Failing(const std::string& spec) { expect(plan_(spec.c_str()) == 0, "softhca_fail"); }
    Failing(const Failing&) = delete;
    Failing& operator=(const Failing&) = delete;
    ~Failing() { plan_(nullptr); }

    long injected() const { return call<long>("softhca_failures") - before_; }

private:
    int (*plan_)(const char*) = find<int(const char*)>("softhca_fail");
    long before_ = call<long>("softhca_failures");
};

constexpr Shape kQuickToGiveUp{.timeout = 1};

// The near end has the fault, and the far end is on a sound adapter.
struct Stricken {
    explicit Stricken(const std::string& fault) : plan("SOFTHCA_FAULT", (fault + ",none").c_str()) {
        near.connect(far.address());
        far.connect(near.address());
    }

    Setting two{"SOFTHCA_ADAPTERS", "2"};
    Setting plan;
    Node here{kPage, 0};
    Node there{kPage, 1};
    Endpoint near{here, kQuickToGiveUp};
    Endpoint far{there, kQuickToGiveUp};
};

ibv_wc_status ping(const Endpoint& endpoint) {
    return endpoint.run(Work(IBV_WR_RDMA_WRITE, {}));
}

ibv_port_state port_state(const Node& node) {
    ibv_port_attr port{};
    expect(ibv_query_port(node.context.get(), 1, &port) == 0, "ibv_query_port");
    return port.state;
}

// Makes each kind of object, and moves a message. Throws at the first failure.
void use_verbs() {
    Node node;
    const auto srq = node.make_srq(1);
    const Endpoint near(node);
    const Endpoint far(node, {.srq = srq.get()});
    near.connect(far.address());
    far.connect(near.address());
    ibv_ah_attr route = near.route_to(far.address());
    own(ibv_create_ah(node.pd.get(), &route));
    near.receive({});
    far.receive({});
    expect(ibv_req_notify_cq(near.cq.get(), 0) == 0, "ibv_req_notify_cq");
    near.run(Work(IBV_WR_SEND, {}));
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    expect(readable(near.channel->fd, 20s), "waiting for an event");
    expect(ibv_get_cq_event(near.channel.get(), &cq, &context) == 0, "ibv_get_cq_event");
    ibv_ack_cq_events(cq, 1);
    near.state();
}

}  // namespace

TEST_CASE("a cut link is silent both ways", "[.options]") {
    const bool announced = GENERATE(false, true);
    Stricken link(announced ? "port-down@3" : "cut@3");
    const Endpoint near_ud(link.here, {.type = IBV_QPT_UD});
    const Endpoint far_ud(link.there, {.type = IBV_QPT_UD});
    near_ud.connect({});
    far_ud.connect({});
    CHECK(datagram_arrives(near_ud, far_ud));
    CHECK(datagram_arrives(far_ud, near_ud));
    CHECK(ping(link.far) == IBV_WC_SUCCESS);
    CHECK(port_state(link.here) == IBV_PORT_ACTIVE);

    link.near.try_post(std::vector(3, Work(IBV_WR_RDMA_WRITE, {})));
    CHECK(link.near.wait().status == IBV_WC_SUCCESS);
    CHECK(link.near.wait().status == IBV_WC_SUCCESS);
    CHECK(link.near.wait().status == IBV_WC_RETRY_EXC_ERR);
    CHECK_FALSE(datagram_arrives(near_ud, far_ud));
    CHECK_FALSE(datagram_arrives(far_ud, near_ud));
    CHECK(port_state(link.here) == (announced ? IBV_PORT_DOWN : IBV_PORT_ACTIVE));
    if (announced) {
        CHECK(link.here.await_event(IBV_EVENT_PORT_ERR).element.port_num == 1);
    }
    CHECK_FALSE(readable(link.here.context->async_fd, 10ms));
}

TEST_CASE("a cut stops writes into the device, and ends when it is closed", "[.options]") {
    CHECK(ping(Stricken("cut@0").far) == IBV_WC_RETRY_EXC_ERR);
    CHECK(ping(Stricken("none").far) == IBV_WC_SUCCESS);
}

TEST_CASE("a failed device flushes its work and can only be taken apart", "[.options]") {
    const long objects = call<long>("softhca_objects");
    {
        Stricken link("device-fatal@1");
        link.near.receive({}, 5);
        CHECK(ping(link.near) == IBV_WC_SUCCESS);
        link.here.await_event(IBV_EVENT_DEVICE_FATAL);
        const ibv_wc wc = link.near.wait();
        CHECK((wc.wr_id == 5 && wc.status == IBV_WC_WR_FLUSH_ERR));
        CHECK(ping(link.near) == IBV_WC_WR_FLUSH_ERR);
        CHECK(ping(link.far) == IBV_WC_RETRY_EXC_ERR);
        CHECK((ibv_alloc_pd(link.here.context.get()) == nullptr && errno == EIO));
        link.near.move_to(IBV_QPS_RESET);
        CHECK_THROWS(link.near.move_to(IBV_QPS_INIT));
        CHECK(call<long>("softhca_objects") == objects + 12);
    }
    CHECK(call<long>("softhca_objects") == objects);
}

TEST_CASE("completion queues overrun on demand", "[.options][generic]") {
    const Stricken link("cq-overrun@1");
    CHECK(ping(link.near) == IBV_WC_SUCCESS);
    CHECK(link.here.await_event(IBV_EVENT_CQ_ERR).element.cq == link.near.cq.get());
    CHECK(eventually([&] { return link.near.state() == IBV_QPS_ERR; }));
    ibv_wc wc{};
    CHECK(ibv_poll_cq(link.near.cq.get(), 1, &wc) < 0);
    CHECK(ibv_poll_cq(link.far.cq.get(), 1, &wc) == 0);
}

TEST_CASE("the seed picks the request at which a process is killed", "[.options][generic]") {
    const auto survived = [](int seed) {
        const Setting setting("SOFTHCA_SEED", std::to_string(seed).c_str());
        Child child([](const Pipe& parent) {
            const Stricken link("kill@3-5");
            for (int count = 0; count < 10; ++count) {
                ping(link.near);
                parent.send('.');
            }
        });
        const size_t count = child.pipe().read_to_end().size();
        CHECK_FALSE(child.succeeds());
        return count;
    };
    std::set<size_t> counts;
    for (int seed = 0; seed < 12; ++seed) {
        const size_t count = survived(seed);
        CHECK(survived(seed) == count);
        counts.insert(count);
    }
    CHECK(counts == std::set<size_t>{2, 3, 4});
}

TEST_CASE("softhca_fault strikes every open device of this process alone", "[.options]") {
    CHECK(call<int>("softhca_fault", "cut") == ENODEV);
    const Pair pair;
    CHECK(call<int>("softhca_fault", "flood") == EINVAL);
    CHECK(Child([](const Pipe&) { call<int>("softhca_fault", "cut"); }).succeeds());
    CHECK(ping(pair.near) == IBV_WC_SUCCESS);
    CHECK(call<int>("softhca_fault", "port-down") == 0);
    CHECK(port_state(pair.here) == IBV_PORT_DOWN);
    CHECK(port_state(pair.there) == IBV_PORT_DOWN);
}

TEST_CASE("a named call fails once, or from then on", "[.options][generic]") {
    const bool lasting = GENERATE(false, true);
    const Pair pair;
    const Failing failing(lasting ? "post_send@2+" : "ibv_post_send@2");
    const Work work(IBV_WR_RDMA_WRITE, {});
    CHECK(ping(pair.near) == IBV_WC_SUCCESS);
    CHECK(pair.near.try_post({work}) == EINVAL);
    CHECK(pair.near.stays_quiet());
    CHECK(pair.near.try_post({work}) == (lasting ? EINVAL : 0));
    CHECK(failing.injected() == (lasting ? 2 : 1));
    CHECK(call<int>("softhca_fail", "ibv_flood@1") == EINVAL);
}

TEST_CASE("the variable's count goes on when devices are listed again", "[.options]") {
    const Setting fail("SOFTHCA_FAIL", "ibv_reg_mr@2");
    CHECK_NOTHROW(Node());
    CHECK_THROWS_WITH(Node(), Contains("errno is " + std::to_string(ENOMEM)));
    CHECK_NOTHROW(Node());
}

TEST_CASE("idle polls and destruction fail only by name", "[.options][generic]") {
    const Pair pair;
    auto spare = own(ibv_alloc_pd(pair.here.context.get()));
    {
        const Failing failing("ibv_dealloc_pd@1");
        CHECK(ibv_dealloc_pd(spare.get()) == EIO);
    }
    ibv_wc wc{};
    {
        const Failing failing("ibv_poll_cq@1");
        CHECK(ibv_poll_cq(pair.near.cq.get(), 1, &wc) < 0);
    }
    pair.near.post(Work(IBV_WR_RDMA_WRITE, {}));
    const Failing failing("any@1");
    CHECK(ibv_dealloc_pd(spare.release()) == 0);
    CHECK(ibv_poll_cq(pair.far.cq.get(), 1, &wc) == 0);
    CHECK(ibv_poll_cq(pair.near.cq.get(), 1, &wc) < 0);
    CHECK(ibv_poll_cq(pair.near.cq.get(), 1, &wc) == 1);
}

TEST_CASE("each call fails in turn, and leaves no object", "[.options][generic]") {
    const std::string text = messages_of([] {
        const long objects = call<long>("softhca_objects");
        for (int number = 1;; ++number) {
            const Failing failing("any@" + std::to_string(number));
            try {
                use_verbs();
            } catch (const std::runtime_error&) {
                expect(failing.injected() == 1, "failing only on purpose");
            }
            expect(call<long>("softhca_objects") == objects, "leaving no object");
            if (failing.injected() == 0) {
                return;
            }
        }
    });
    for (const std::string name :
         {"get_device_list", "open_device", "alloc_pd", "reg_mr", "query_port", "query_gid_ex",
          "create_srq", "create_comp_channel", "create_cq", "create_qp", "modify_qp", "create_ah",
          "post_recv", "post_srq_recv", "req_notify_cq", "post_send", "poll_cq", "get_cq_event",
          "query_qp"}) {
        CHECK_THAT(text, Contains("]: injected failure of ibv_" + name + "\n"));
    }
}
