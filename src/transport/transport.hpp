// The seam: all that the layers above know of a way to reach a peer.
//
// The functions marked "data path" are not virtual. An implementation hides them with inline ones
// of its own, which callers reach through implementations.hpp. The forms here serve any other.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <utility>

#include "base/bytes.hpp"
#include "transport/work_request.hpp"
#include "verbs/adapter.hpp"

namespace ib_rma {

enum class Implementation : uint8_t { kOther, kVerbs, kMlx5, kMlx5Dc, kNone };

// What one end must know of the other to connect to it. It travels in a handshake.
struct QueuePairAddress {
    uint32_t qpn = 0;
    uint32_t psn = 0;
    uint32_t keepalive_qpn = 0;  // see QueuePair::retries_for_ever()
};

// One end of a reliable, ordered connection. Its interface's thread posts and destroys.
// It has as many slots as the interface's send_depth, and a slot is free once
// a later request's completion has been polled. Posting returns 0 or an errno value.
class QueuePair {
public:
    virtual ~QueuePair() = default;

    Implementation implementation() const { return implementation_; }
    const QueuePairAddress& address() const { return address_; }
    uint32_t max_inline() const { return max_inline_; }

    // May throw NoRoute, and can then be tried again.
    virtual void connect(const PortAddress& port, const QueuePairAddress& remote) = 0;
    // All its requests then complete with an error, and the peer can reach no memory through it.
    virtual void disconnect() = 0;
    // Whether the bytes of a write that arrives are placed in order. It may be slow.
    virtual bool places_in_order() const = 0;
    // If so, a request to a dead peer never completes, and only probe_on_keepalive_qp() can tell.
    virtual bool retries_for_ever() const = 0;
    // Probes the peer without queueing behind the requests here. False once that has failed.
    virtual bool probe_on_keepalive_qp() = 0;

    // Of a DC initiator, and only while it has nothing outstanding: where its requests go from now
    // on. It is never connected, and one that has failed is destroyed. The port must be one that
    // dc_reaches(). May throw NoRoute.
    virtual void aim(const PortAddress& /*port*/, uint32_t /*dc_target*/, uint64_t /*key*/) {}

    // The last request completes with `sequence`, if it is signalled. After an error all complete.
    virtual int post_chain(std::span<const WorkRequest> chain, uint32_t sequence,
                           bool signalled) = 0;

    // Data path: the same for `count` requests, each of which a call of next() returns.
    template <class Next>
    int post(uint32_t count, uint32_t sequence, bool signalled, Next next) {
        std::array<WorkRequest, kMaxChain> chain;
        std::generate_n(chain.begin(), count, next);
        return post_chain(std::span(chain).first(count), sequence, signalled);
    }
    // Data path: one unsignalled send or write of whole 8-byte words, at most max_inline().
    int post_inline(Opcode opcode, std::span<const std::byte> data, RemoteAddress remote) {
        const Sge piece{address_of(data.data()), static_cast<uint32_t>(data.size()), 0};
        const WorkRequest request{opcode, true, {&piece, 1}, remote};
        return post_chain({&request, 1}, 0, false);
    }

protected:
    Implementation implementation_ = Implementation::kOther;
    QueuePairAddress address_;
    uint32_t max_inline_ = 0;
};

struct InterfaceConfig {
    uint32_t receive_buffers = 0;       // at first
    uint32_t most_receive_buffers = 0;  // that add_receive_buffers() may make of them
    uint32_t buffer_size = 0;
    uint32_t send_depth = 0;
    uint32_t send_completions = 0;  // at least, if the adapter allows
    uint32_t inline_limit = 0;
    std::chrono::seconds peer_timeout{};
    uint64_t dc_key = 0;  // that an initiator must know; with 0 it has no DC target
};

enum class Arming : uint8_t { kNone, kSolicited, kAll };

// A completion queue, with the receive buffers and queue pairs that report to it: what UCT calls an
// interface. One thread at a time uses it and its queue pairs.
class Interface {
public:
    static constexpr int kCompletionsPerPoll = 16;
    static constexpr uint32_t kNoQueuePair = kMost24Bits;  // which is reserved for multicast

    virtual ~Interface() = default;

    Implementation implementation() const { return implementation_; }
    // These two are what the adapter allows of the configuration. No more sends than the second,
    // signalled or not, may be outstanding on all queue pairs together.
    uint32_t send_depth() const { return send_depth_; }
    uint32_t send_completions() const { return send_completions_; }

    // How many packets can arrive, from all peers together, before the next poll. Without a shared
    // receive queue, how many can from each.
    uint32_t receive_buffers() const { return receive_buffers_; }
    bool shares_receive_buffers() const { return shares_receive_buffers_; }
    // Adds up to so many. False if it has its most, or no more can be pinned.
    virtual bool add_receive_buffers(uint32_t count) = 0;

    // Dynamically connected (DC) transport. Any initiator that knows the key reaches the target,
    // with no handshake. Its packets complete here with the target's number, which is 0 if there is
    // no DC, and do not tell who sent them. One that its sender broke off completes with an error,
    // which harms nothing else. create_dc_initiator() may throw OutOfQueuePairs.
    uint32_t dc_target() const { return dc_target_; }
    virtual std::unique_ptr<QueuePair> create_dc_initiator() { return nullptr; }

    // A queue pair must go before its interface does. Completions that it leaves behind may still
    // be polled: those of receives as usual, and those of sends with only their `qpn` valid.
    // If a new queue pair gets that number, theirs becomes kNoQueuePair. A packet that is still
    // arriving may cost its buffer, unless disconnect() came first. May throw OutOfQueuePairs.
    virtual std::unique_ptr<QueuePair> create_queue_pair(const PortAddress& peer) = 0;
    // The next completion of that kind, or any that fails, makes a descriptor of the transport
    // readable. The transport's take_events(), which may run on another thread meanwhile, then
    // resets arming() and sets has_event. Only that thread may raise kSolicited to kAll.
    virtual void arm(Arming wanted) = 0;
    Arming arming() const { return arming_.load(std::memory_order_acquire); }
    bool has_event = false;  // for that thread to clear
    // Takes one completion, if there is any. The buffer of a receive is the caller's until
    // repost().
    virtual bool poll_one(WorkCompletion& completion) = 0;
    virtual void repost(const WorkCompletion& receive) = 0;

    // Data path: false only if it is cheaply known that poll() would find nothing.
    bool may_have_completions() const { return implementation_ != Implementation::kNone; }
    // Data path: gives up to kCompletionsPerPoll to take(), and reposts. True if there were any.
    template <class Take>
    bool poll(Take take) {
        int count = 0;
        for (WorkCompletion next; count < kCompletionsPerPoll && poll_one(next); ++count) {
            take(next);
            if (next.is_receive) {
                repost(next);
            }
        }
        return count != 0;
    }

protected:
    Implementation implementation_ = Implementation::kOther;
    uint32_t send_depth_ = 0;
    uint32_t send_completions_ = 0;
    uint32_t receive_buffers_ = 0;
    bool shares_receive_buffers_ = true;
    uint32_t dc_target_ = 0;
    std::atomic<Arming> arming_{Arming::kNone};
};

// That of an engine whose process has opened no adapter.
class NoInterface final : public Interface {
public:
    NoInterface() {
        implementation_ = Implementation::kNone;
        arming_ = Arming::kAll;
    }
    bool add_receive_buffers(uint32_t /*count*/) override { return false; }
    std::unique_ptr<QueuePair> create_queue_pair(const PortAddress& /*peer*/) override {
        return nullptr;
    }
    void arm(Arming /*wanted*/) override {}
    bool poll_one(WorkCompletion& /*completion*/) override { return false; }
    void repost(const WorkCompletion& /*receive*/) override {}
};

// Unreliable datagrams, for handshakes. Not thread-safe.
class DatagramPort {
public:
    static constexpr size_t kMaxDatagram = 256;  // the least MTU

    virtual ~DatagramPort() = default;

    virtual uint32_t qpn() const = 0;
    virtual void arm() = 0;
    // False if every send buffer is in use. May throw NoRoute.
    virtual bool send(const PortAddress& port, uint32_t qpn,
                      std::span<const std::byte> datagram) = 0;
    // The next, valid until the next call, or nothing.
    virtual std::span<const std::byte> receive() = 0;
};

// A way to reach peers from one port. What it opens must go before it does.
class Transport {
public:
    explicit Transport(const Adapter& adapter) : adapter_(adapter) {}
    virtual ~Transport() = default;

    // Memory is registered with it.
    const Adapter& adapter() const { return adapter_; }

    virtual bool has_dc() const { return false; }  // whether its interfaces should get a target
    virtual std::unique_ptr<Interface> open_interface(const InterfaceConfig& config) = 0;
    virtual std::unique_ptr<DatagramPort> open_datagram_port() = 0;

    // For the service thread: what it sleeps on (-1 is unused), and what it then calls, which
    // throws if the adapter has failed.
    virtual std::array<int, 2> event_descriptors() const = 0;
    virtual void take_events(int descriptor) = 0;

    std::string fallback_reason;  // why it is slower than the adapter should allow, if it is
    std::string dc_failure;       // why it lacks a DC that the adapter offers, if it does

private:
    const Adapter& adapter_;
};

}  // namespace ib_rma
