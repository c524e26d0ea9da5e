#include "rig.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <thread>

namespace rig {
namespace {

constexpr auto kPatience = 20s;

uint8_t pattern(size_t index, unsigned seed) {
    return static_cast<uint8_t>((index * 7 + seed) % 251 + 1);
}

Owned<ibv_context> open_device(int index) {
    int count = 0;
    ibv_device** list = ibv_get_device_list(&count);
    expect(index < count, "finding an adapter (run under softhca or test/guest/run)");
    // libibverbs lists adapters in the order in which this process first saw them.
    std::sort(list, list + count, [](ibv_device* left, ibv_device* right) {
        return std::strcmp(left->dev_name, right->dev_name) < 0;
    });
    ibv_context* context = ibv_open_device(list[index]);
    ibv_free_device_list(list);
    return own(context);
}

}  // namespace

void expect(bool condition, const char* what) {
    if (!condition) {
        throw std::runtime_error(std::string(what) + " failed; errno is " + std::to_string(errno));
    }
}

bool eventually(const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline) {
            return false;
        }
        sched_yield();
    }
    return true;
}

bool readable(int fd, std::chrono::milliseconds patience) {
    pollfd watched{fd, POLLIN, 0};
    return poll(&watched, 1, static_cast<int>(patience.count())) == 1;
}

Setting::Setting(const char* name, const char* value) : name_(name) {
    if (const char* previous = std::getenv(name)) {
        previous_ = previous;
    }
    setenv(name, value, 1);
}

Setting::~Setting() {
    if (previous_) {
        setenv(name_, previous_->c_str(), 1);
    } else {
        unsetenv(name_);
    }
}

Node::Node(size_t bytes, int device)
    : context(open_device(device)),
      pd(own(ibv_alloc_pd(context.get()))),
      words(bytes / sizeof(uint64_t)),
      mr(own(ibv_reg_mr(pd.get(), words.data(), bytes, kAllAccess))) {
    expect(ibv_query_port(context.get(), 1, &port) == 0, "ibv_query_port");
    // On RoCE the last entry is usually v2 over IPv4.
    for (int index = 0; index < std::min(port.gid_tbl_len, 8); ++index) {
        ibv_gid_entry entry{};
        if (ibv_query_gid_ex(context.get(), 1, index, &entry, 0) == 0) {
            gid = entry;
        }
    }
}

void Node::fill(size_t offset, size_t length, unsigned seed) {
    uint8_t* data = bytes(offset);
    for (size_t index = 0; index < length; ++index) {
        data[index] = pattern(index, seed);
    }
}

bool Node::holds(size_t offset, size_t length, unsigned seed) {
    const uint8_t* data = bytes(offset);
    for (size_t index = 0; index < length; ++index) {
        if (data[index] != pattern(index, seed)) {
            return false;
        }
    }
    return true;
}

Owned<ibv_srq> Node::make_srq(uint32_t depth) const {
    ibv_srq_init_attr attributes{nullptr, {depth, 1, 0}};
    return own(ibv_create_srq(pd.get(), &attributes));
}

ibv_async_event Node::await_event(ibv_event_type type) const {
    ibv_async_event event{};
    do {
        expect(readable(context->async_fd, kPatience), "waiting for an asynchronous event");
        expect(ibv_get_async_event(context.get(), &event) == 0, "ibv_get_async_event");
        ibv_ack_async_event(&event);
    } while (event.event_type != type);
    return event;
}

Work::Work(ibv_wr_opcode opcode, std::vector<ibv_sge> buffers, uint64_t id)
    : sges(std::move(buffers)) {
    request.wr_id = id;
    request.opcode = opcode;
    request.send_flags = IBV_SEND_SIGNALED;
}

Work& Work::at(const Address& peer, size_t offset) {
    if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
        request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        request.wr.atomic.remote_addr = peer.buffer + offset;
        request.wr.atomic.rkey = peer.rkey;
    } else {
        request.wr.rdma = {peer.buffer + offset, peer.rkey};
    }
    return *this;
}

Work& Work::to(ibv_ah* ah, uint32_t qp_number, uint32_t qkey) {
    request.wr.ud = {ah, qp_number, qkey};
    return *this;
}

Work& Work::operands(uint64_t compare_add, uint64_t swap) {
    request.wr.atomic.compare_add = compare_add;
    request.wr.atomic.swap = swap;
    return *this;
}

Work& Work::flags(unsigned send_flags) {
    request.send_flags = send_flags;
    return *this;
}

Work& Work::immediate(uint32_t value) {
    request.imm_data = value;
    return *this;
}

Endpoint::Endpoint(Node& owner, const Shape& wanted)
    : node(owner),
      shape(wanted),
      channel(own(ibv_create_comp_channel(node.context.get()))),
      cq(own(ibv_create_cq(node.context.get(), shape.cq_depth, this, channel.get(), 0))) {
    ibv_qp_init_attr attributes{};
    attributes.send_cq = attributes.recv_cq = cq.get();
    attributes.srq = shape.srq;
    attributes.cap = {shape.depth, shape.depth, 4, 4, shape.inline_bytes};
    attributes.qp_type = shape.type;
    qp = own(ibv_create_qp(node.pd.get(), &attributes));
    granted = attributes.cap;
}

Address Endpoint::address() const {
    return {node.port.lid, node.gid.gid, qp->qp_num, node.address(), node.mr->rkey};
}

ibv_ah_attr Endpoint::route_to(const Address& peer) const {
    ibv_ah_attr route{};
    route.dlid = peer.lid;
    route.port_num = 1;
    route.is_global = node.port.link_layer == IBV_LINK_LAYER_ETHERNET ? 1 : 0;
    route.grh.dgid = peer.gid;
    route.grh.sgid_index = node.gid.gid_index;
    route.grh.hop_limit = 64;
    return route;
}

std::pair<ibv_qp_attr, int> Endpoint::step(ibv_qp_state state, const Address& peer) const {
    const bool reliable = shape.type == IBV_QPT_RC;
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    attributes.port_num = 1;
    attributes.qkey = kQkey;
    attributes.qp_access_flags = shape.access;
    attributes.ah_attr = route_to(peer);
    attributes.path_mtu = node.port.active_mtu;
    attributes.dest_qp_num = peer.qp_number;
    attributes.rq_psn = attributes.sq_psn = 0xfffff0;  // soon wraps around
    attributes.max_rd_atomic = attributes.max_dest_rd_atomic = 8;
    attributes.min_rnr_timer = 12;
    attributes.timeout = shape.timeout;
    attributes.retry_cnt = shape.retry_count;
    attributes.rnr_retry = shape.rnr_retry;
    int mask = IBV_QP_STATE;
    if (state == IBV_QPS_INIT) {
        mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (reliable ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
    } else if (state == IBV_QPS_RTR && reliable) {
        mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    } else if (state == IBV_QPS_RTS) {
        mask |= IBV_QP_SQ_PSN;
        if (reliable) {
            mask |= IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
        }
    }
    return {attributes, mask};
}

void Endpoint::connect(const Address& peer, const std::function<void(ibv_qp_attr&)>& adjust) const {
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        auto [attributes, mask] = step(state, peer);
        if (adjust) {
            adjust(attributes);
        }
        expect(ibv_modify_qp(qp.get(), &attributes, mask) == 0, "ibv_modify_qp");
    }
}

void Endpoint::move_to(ibv_qp_state state, const Address& peer) const {
    auto [attributes, mask] = step(state, peer);
    expect(ibv_modify_qp(qp.get(), &attributes, mask) == 0, "ibv_modify_qp");
}

ibv_qp_state Endpoint::state() const {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr initial{};
    expect(ibv_query_qp(qp.get(), &attributes, IBV_QP_STATE, &initial) == 0, "ibv_query_qp");
    return attributes.qp_state;
}

int Endpoint::try_post(std::vector<Work> chain) const {
    ibv_send_wr* first = nullptr;
    for (auto work = chain.rbegin(); work != chain.rend(); ++work) {
        work->request.sg_list = work->sges.data();
        work->request.num_sge = static_cast<int>(work->sges.size());
        work->request.next = first;
        first = &work->request;
    }
    ibv_send_wr* bad = nullptr;
    const int error = ibv_post_send(qp.get(), first, &bad);
    expect((error != 0) == (bad != nullptr), "naming the bad request");
    return error;
}

int Endpoint::try_receive(std::vector<ibv_sge> sges, uint64_t id) const {
    ibv_recv_wr request{id, nullptr, sges.data(), static_cast<int>(sges.size())};
    ibv_recv_wr* bad = nullptr;
    return shape.srq != nullptr ? ibv_post_srq_recv(shape.srq, &request, &bad)
                                : ibv_post_recv(qp.get(), &request, &bad);
}

void Endpoint::receive(std::vector<ibv_sge> sges, uint64_t id) const {
    expect(try_receive(std::move(sges), id) == 0, "posting a receive");
}

ibv_wc Endpoint::wait() const {
    ibv_wc wc{};
    int count = 0;
    eventually([&] { return (count = ibv_poll_cq(cq.get(), 1, &wc)) != 0; });
    expect(count == 1, "waiting for a completion");
    return wc;
}

ibv_wc_status Endpoint::run(const Work& work) const {
    post(work);
    return wait().status;
}

bool Endpoint::stays_quiet() const {
    std::this_thread::sleep_for(30ms);
    ibv_wc wc{};
    return ibv_poll_cq(cq.get(), 1, &wc) == 0;
}

Pair::Pair(const Shape& shape) : near(here, shape), far(there, shape), target(far.address()) {
    near.connect(target);
    far.connect(near.address());
}

bool datagram_arrives(const Endpoint& sender, const Endpoint& receiver) {
    ibv_ah_attr route = sender.route_to(receiver.address());
    const auto ah = own(ibv_create_ah(sender.node.pd.get(), &route));
    receiver.receive({receiver.node.sge(0, kGrhBytes)});
    expect(sender.run(Work(IBV_WR_SEND, {}).to(ah.get(), receiver.qp->qp_num)) == IBV_WC_SUCCESS,
           "sending a datagram");
    return !receiver.stays_quiet();
}

Address Pipe::join(const Endpoint& endpoint) const {
    send(endpoint.address());
    const auto peer = receive<Address>();
    endpoint.connect(peer);
    send(true);
    receive<bool>();
    return peer;
}

std::string Pipe::read_to_end() const {
    std::string text;
    std::array<char, 256> piece{};
    for (ssize_t size = 0; (size = read(fd, piece.data(), piece.size())) > 0;) {
        text.append(piece.data(), size);
    }
    return text;
}

void Pipe::write_bytes(const void* data, size_t size) const {
    expect(::send(fd, data, size, MSG_NOSIGNAL) == static_cast<ssize_t>(size), "writing to a peer");
}

void Pipe::read_bytes(void* data, size_t size) const {
    expect(recv(fd, data, size, MSG_WAITALL) == static_cast<ssize_t>(size), "reading from a peer");
}

Child::Child(const std::function<void(const Pipe&)>& body) {
    std::array<int, 2> ends{};
    expect(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0, "socketpair");
    pid_ = fork();
    expect(pid_ >= 0, "fork");
    close(ends[pid_ == 0 ? 0 : 1]);
    pipe_.fd = ends[pid_ == 0 ? 1 : 0];
    if (pid_ != 0) {
        return;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
        body(pipe_);
    } catch (const std::exception& failure) {
        std::fprintf(stderr, "in a child: %s\n", failure.what());
        _exit(1);
    }
    _exit(0);
}

Child::~Child() {
    kill();
    close(pipe_.fd);
}

bool Child::succeeds() {
    int status = -1;
    waitpid(pid_, &status, 0);
    pid_ = 0;
    return status == 0;
}

void Child::stop() const {
    ::kill(pid_, SIGSTOP);
    waitpid(pid_, nullptr, WUNTRACED);
}

void Child::kill() {
    if (pid_ != 0) {
        ::kill(pid_, SIGKILL);
        succeeds();
    }
}

std::string messages_of(const std::function<void()>& body) {
    Child child([&](const Pipe& parent) {
        dup2(parent.fd, STDERR_FILENO);
        body();
    });
    std::string text = child.pipe().read_to_end();
    expect(child.succeeds(), (text + "\nthe child that wrote this").c_str());
    return text;
}

}  // namespace rig
