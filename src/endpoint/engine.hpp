#pragma once

#include <array>
#include <boost/container_hash/hash.hpp>
#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "endpoint/connector.hpp"
#include "endpoint/endpoint.hpp"
#include "endpoint/keepalive.hpp"
#include "endpoint/ring_set.hpp"

namespace ib_rma {

class Stripes;

// What a receive buffer has beyond the eager limit, for the fixed part of a frame.
inline constexpr uint32_t kFrameOverhead = 64;
inline constexpr uint64_t kPollsPerAssist = 16;

struct EngineConfig {
    uint8_t vci = 0;
    uint8_t rail = 0;
    uint32_t max_frame = kLeastMaxFrame;
    uint32_t eager_limit = 0;
    uint32_t inline_limit = 0;
    uint32_t receive_buffers = 0;
    uint32_t send_buffers = 0;  // at first
    uint32_t send_depth = 0;
    uint32_t rings = 0;
    size_t ring_size = 0;
    size_t initial_credit = 0;  // for each endpoint
    size_t spare_credit = 0;    // for those that need more
    std::chrono::milliseconds probe_interval{};
};

// Between an endpoint's reserve() and its commit().
struct ReservedPacket {
    SendBuffer* buffer = nullptr;  // unless it goes inline
    size_t length = 0;
    bool takes_credit = false;
    alignas(64) std::array<std::byte, kMaxInline> inline_data{};
};

// What the endpoints of one engine share.
struct EndpointResources {
    CompletionBudget completions;
    SendBufferPool send_buffers;
    size_t spare_credit;
    std::vector<Endpoint*>
        waiting{};  // NOLINT(*-redundant-member-init): with a backlog, or closing
    ReservedPacket packet{};
};

// An interface of a transport, its endpoints, and the progress that gives their frames to the
// protocols: what UCP calls a worker. Each VCI has one. Engines share no lock on the data path.
class Engine {
public:
    Engine(Transport& transport, Connector& connector, const EngineConfig& config);
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    ~Engine() = default;

    const Adapter& adapter() const { return adapter_; }
    const Clock& clock() const { return connector_.clock(); }
    const EngineConfig& config() const { return config_; }
    Connector& connector() const { return connector_; }
    Interface& interface() const { return *interface_; }
    EngineHotFields& state() { return state_; }
    Counters& counters() { return state_.counters; }
    uint64_t polls() const { return state_.polls; }
    uint64_t arrivals() const { return state_.counters.ring_received + receives_; }
    Handover& handover() { return state_.handover; }
    RingSet& rings() { return rings_; }
    Keepalive& keepalive() { return keepalive_; }
    const std::vector<std::unique_ptr<Endpoint>>& endpoints() const { return endpoints_; }

    // Usable at once: what is sent waits until it is connected. `rank` is for error messages.
    Endpoint& connect(const ProcessAddress& peer, int rank, uint8_t remote_vci);
    Endpoint* find(const ProcessAddress& peer, uint8_t remote_vci) const;

    // Has owner.*Method(Endpoint&, const Frame&) called for each such frame, which is valid for
    // that call. It may send, but must not poll.
    template <class Frame, auto Method, class Owner>
    void handle(Owner& owner) {
        set_handler<Frame>(&owner, [](void* self, Endpoint& from, const Frame& frame) {
            (static_cast<Owner*>(self)->*Method)(from, frame);
        });
    }

    // Stands for a poll, if a look at memory shows that it would have nothing to do.
    bool skip_idle_poll() {
        if (handover().is_lent() || with_implementation(*interface_, [](auto& each) {
                return each.may_have_completions();
            })) {
            return false;
        }
        for (const auto& ring : rings_.polled()) {
            if (ring->reader.has_begun()) {
                return false;
            }
        }
        static_assert(kPollsPerRingReview % kPollsPerAssist == 0);
        if (!resources.waiting.empty() || stripes_under_way != 0 ||
            ((state_.polls + 1) & assist_mask) == 0) {
            return false;
        }
        ++state_.polls;
        return true;
    }
    // True if anything happened.
    [[gnu::always_inline]] bool poll() {
        const EngineGuard guard(handover());
        const uint64_t polls = ++state_.polls;
        bool busy = !resources.waiting.empty() && resume_waiting();
        bool arrived = false;
        for (const auto& ring : rings_.polled()) {
            if (ring->reader.has_begun()) {
                arrived |= drain_ring(*ring, kRingPacketsPerPoll);
            }
        }
        // The caller may be waiting for just that packet; the completion queue gets every 8th turn.
        if (arrived && polls % 8 != 0) {
            return true;
        }
        if (polls % kPollsPerRingReview == 0) [[unlikely]] {
            busy |= review_rings();
        }
        const bool may_have = with_implementation(
            *interface_, [](auto& each) { return each.may_have_completions(); });
        return (may_have && poll_completions()) || busy || arrived;
    }
    // Takes every completion that is there, where poll() takes a few.
    void poll_all_arrived();
    // Gives the next packet in the peer's ring to its handlers, and looks nowhere else.
    void dispatch_next_in_ring(Endpoint& from);
    // Checks a packet that has arrived, and gives its frames to their handlers.
    void deliver(Endpoint& from, std::span<const std::byte> packet);
    // Delivers what is left in its ring, and then fails it.
    void fail(Endpoint& endpoint, const LostPeer& cause);
    void forget_queue_pair(uint32_t qpn);
    // Drops all queued work, once the queue pairs are gone.
    void abandon() noexcept;

    // All that the service thread does with a lent engine. True if anything left.
    bool post_backlogs();
    // For an operation's posted(). If true, this is the service thread, and posted() comes again in
    // the application's next poll.
    bool put_off(Operation& operation) {
        if (state_.handover.is_lent()) [[unlikely]] {
            put_off_.push_back(operation);
        }
        return state_.handover.is_lent();
    }
    // Does what the service thread has left for the application. True if it has been here.
    bool catch_up() { return is_behind_ && catch_up_slowly(); }

private:
    static constexpr size_t kRingPacketsPerPoll = 64;
    static constexpr uint64_t kPollsPerRingReview = 256;

    struct Handler {
        void (*call)(void* self, Endpoint& from, const FrameHeader& header);
        void* self;
    };
    struct KnownQueuePair {
        uint32_t qpn = 0;  // which is never that of an RC queue pair
        Endpoint* endpoint = nullptr;
    };

    template <class Frame, class Lambda>
    void set_handler(void* owner, Lambda /*without_captures*/) {
        handlers_[static_cast<size_t>(Frame::kType)] = {
            [](void* self, Endpoint& from, const FrameHeader& header) {
                if (header.length < sizeof(Frame)) [[unlikely]] {
                    from.reject("a frame that is too short for its type");
                }
                Lambda()(self, from, reinterpret_cast<const Frame&>(header));
            },
            owner};
    }
    void dispatch(Endpoint& from, const FrameHeader& header) {
        const Handler& handler = handlers_[header.type()];
        handler.call(handler.self, from, header);
    }
    Endpoint& adopt(Connection& connection);
    Endpoint& endpoint_of(uint32_t qpn);
    Endpoint& look_up(uint32_t qpn);
    bool resume_waiting();
    bool catch_up_slowly();
    bool review_rings();
    bool drain_ring(Ring& ring, size_t most);
    bool poll_completions();
    void take(const WorkCompletion& completion);
    void take_failure(WorkCompletion completion);
    void on_batch(Endpoint& from, const BatchFrame& batch);

    EngineHotFields state_;
    const Adapter& adapter_;
    Connector& connector_;
    EngineConfig config_;
    std::unique_ptr<Interface> interface_;

public:
    EndpointResources resources;
    Stripes* stripes = nullptr;  // if there are further adapters
    size_t stripes_under_way = 0;
    // Polls whose number has none of these bits also look at the service VCI.
    uint64_t assist_mask = kPollsPerAssist - 1;
    uint64_t last_served_poll = 0;

private:
    RingSet rings_;
    std::vector<std::unique_ptr<Endpoint>> endpoints_;
    using PeerVci = std::pair<uint64_t, uint8_t>;
    std::unordered_map<PeerVci, Endpoint*, boost::hash<PeerVci>> by_peer_;
    std::unordered_map<uint32_t, Endpoint*> by_qpn_;
    std::array<KnownQueuePair, 256> recent_{};  // by the low bits of the number
    std::array<Handler, 256> handlers_{};
    uint64_t receives_ = 0;
    Keepalive keepalive_{*this};

    bool is_behind_ = false;  // and then some endpoint is waiting
    Fifo<Operation> put_off_;
    Fifo<Completion> unreported_;
    std::deque<WorkCompletion> unread_;
};

}  // namespace ib_rma
