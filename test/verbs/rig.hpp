#pragma once

// What the verbs tests share. It throws instead of asserting, so forked children can use it too.

#include <infiniband/verbs.h>
#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace rig {

using namespace std::chrono_literals;

constexpr int kAllAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                           IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint32_t kQkey = 0x1234;
constexpr size_t kGrhBytes = 40;
constexpr size_t kPage = 4096;

void expect(bool condition, const char* what);
// Yields until the condition holds; false if it has not after 20 s.
bool eventually(const std::function<bool()>& condition);
bool readable(int fd, std::chrono::milliseconds patience);

struct Release {
    void operator()(ibv_context* context) const { ibv_close_device(context); }
    void operator()(ibv_pd* pd) const { ibv_dealloc_pd(pd); }
    void operator()(ibv_mr* mr) const { ibv_dereg_mr(mr); }
    void operator()(ibv_comp_channel* channel) const { ibv_destroy_comp_channel(channel); }
    void operator()(ibv_cq* cq) const { ibv_destroy_cq(cq); }
    void operator()(ibv_srq* srq) const { ibv_destroy_srq(srq); }
    void operator()(ibv_qp* qp) const { ibv_destroy_qp(qp); }
    void operator()(ibv_ah* ah) const { ibv_destroy_ah(ah); }
};

template <typename Handle>
using Owned = std::unique_ptr<Handle, Release>;

template <typename Handle>
Owned<Handle> own(Handle* handle) {
    expect(handle != nullptr, "creating a verbs object");
    return Owned<Handle>(handle);
}

// Sets an environment variable for a scope.
class Setting {
public:
    Setting(const char* name, const char* value);
    Setting(const Setting&) = delete;
    Setting& operator=(const Setting&) = delete;
    ~Setting();

private:
    const char* name_;
    std::optional<std::string> previous_;
};

// An open device with a zeroed buffer that is registered for every access.
struct Node {
    explicit Node(size_t bytes = 64 * kPage, int device = 0);

    uint8_t* bytes(size_t offset = 0) { return reinterpret_cast<uint8_t*>(words.data()) + offset; }
    uint64_t address(size_t offset = 0) { return reinterpret_cast<uintptr_t>(bytes(offset)); }
    ibv_sge sge(size_t offset, uint32_t length) { return {address(offset), length, mr->lkey}; }
    void fill(size_t offset, size_t length, unsigned seed);
    bool holds(size_t offset, size_t length, unsigned seed);
    Owned<ibv_srq> make_srq(uint32_t depth) const;
    // Reads and acknowledges events until one of this type comes.
    ibv_async_event await_event(ibv_event_type type) const;

    Owned<ibv_context> context;
    Owned<ibv_pd> pd;
    std::vector<uint64_t> words;
    Owned<ibv_mr> mr;
    ibv_port_attr port{};
    ibv_gid_entry gid{};
};

// All that a peer needs; it can be sent to another process.
struct Address {
    uint16_t lid;
    ibv_gid gid;
    uint32_t qp_number;
    uint64_t buffer;
    uint32_t rkey;
};

struct Shape {
    ibv_qp_type type = IBV_QPT_RC;
    uint32_t depth = 64;
    int cq_depth = 256;
    uint32_t inline_bytes = 64;
    ibv_srq* srq = nullptr;
    unsigned access = kAllAccess;
    uint8_t timeout = 14;
    uint8_t retry_count = 7;
    uint8_t rnr_retry = 7;
};

// A send work request under construction; signaled unless told otherwise.
struct Work {
    Work(ibv_wr_opcode opcode, std::vector<ibv_sge> buffers, uint64_t id = 0);
    Work& at(const Address& peer, size_t offset = 0);
    Work& to(ibv_ah* ah, uint32_t qp_number, uint32_t qkey = kQkey);
    Work& operands(uint64_t compare_add, uint64_t swap = 0);
    Work& flags(unsigned send_flags);
    Work& immediate(uint32_t value);

    ibv_send_wr request{};
    std::vector<ibv_sge> sges;
};

// A queue pair in RESET, with one completion queue and its channel.
struct Endpoint {
    explicit Endpoint(Node& owner, const Shape& wanted = {});

    Address address() const;
    ibv_ah_attr route_to(const Address& peer) const;
    // The attributes and mask of the usual step into INIT, RTR or RTS.
    std::pair<ibv_qp_attr, int> step(ibv_qp_state state, const Address& peer) const;
    // From RESET to RTS. `adjust` may change the attributes of each step.
    void connect(const Address& peer, const std::function<void(ibv_qp_attr&)>& adjust = {}) const;
    void move_to(ibv_qp_state state, const Address& peer = {}) const;
    ibv_qp_state state() const;

    int try_post(std::vector<Work> chain) const;
    void post(const Work& work) const { expect(try_post({work}) == 0, "ibv_post_send"); }
    int try_receive(std::vector<ibv_sge> sges, uint64_t id = 0) const;
    void receive(std::vector<ibv_sge> sges, uint64_t id = 0) const;
    ibv_wc wait() const;
    // Posts, and waits for the completion.
    ibv_wc_status run(const Work& work) const;
    // Whether no completion comes for a while.
    bool stays_quiet() const;

    Node& node;
    Shape shape;
    ibv_qp_cap granted{};
    Owned<ibv_comp_channel> channel;
    Owned<ibv_cq> cq;
    Owned<ibv_qp> qp;
};

// Two connected queue pairs, each on a device context of its own.
struct Pair {
    explicit Pair(const Shape& shape = {});

    Node here;
    Node there;
    Endpoint near;
    Endpoint far;
    Address target;  // of `far`
};

// Sends an empty datagram between two UD queue pairs in RTS.
bool datagram_arrives(const Endpoint& sender, const Endpoint& receiver);

// One end of a stream between two processes.
struct Pipe {
    template <typename Value>
    void send(const Value& value) const {
        write_bytes(&value, sizeof value);
    }
    template <typename Value>
    Value receive() const {
        Value value{};
        read_bytes(&value, sizeof value);
        return value;
    }
    // Swaps addresses, connects, and waits until the other side has connected too.
    Address join(const Endpoint& endpoint) const;
    std::string read_to_end() const;
    void write_bytes(const void* data, size_t size) const;
    void read_bytes(void* data, size_t size) const;

    int fd = -1;
};

// A forked process, which is killed if it outlives this object.
class Child {
public:
    explicit Child(const std::function<void(const Pipe&)>& body);
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child();

    const Pipe& pipe() const { return pipe_; }
    bool succeeds();
    void stop() const;
    void kill();

private:
    pid_t pid_;
    Pipe pipe_;
};

// What a child that runs the body writes to standard error. Throws if the child fails.
std::string messages_of(const std::function<void()>& body);

}  // namespace rig
