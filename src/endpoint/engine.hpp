#pragma once

#include <array>
#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "endpoint/connection_manager.hpp"
#include "endpoint/connector.hpp"
#include "endpoint/endpoint_table.hpp"
#include "endpoint/handover.hpp"
#include "endpoint/initiator_pool.hpp"
#include "endpoint/inquiries.hpp"
#include "endpoint/keepalive.hpp"
#include "endpoint/meters.hpp"
#include "endpoint/nudges.hpp"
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
    uint32_t shm_eager_limit = 0;
    uint32_t inline_limit = 0;
    uint32_t receive_buffers = 0;  // at first
    uint32_t most_receive_buffers = 0;
    uint32_t send_buffers = 0;  // at first
    uint32_t send_depth = 0;
    uint32_t rings = 0;
    size_t ring_size = 0;
    size_t unexpected_limit = SIZE_MAX;
    uint32_t dc_senders = 0;  // whose first packets it should have buffers for
    std::chrono::milliseconds probe_interval{};
};

// Between an endpoint's reserve() and its commit().
struct ReservedPacket {
    SendBuffer* buffer = nullptr;  // unless it goes inline
    size_t length = 0;
    bool takes_credit = false;
    std::byte* in_inbox = nullptr;  // of a rank of this node, unless it is for its ring
    alignas(64) std::array<std::byte, kMaxRingPacket> inline_data{};
};

// What the endpoints of one engine share.
class EndpointResources {
public:
    explicit EndpointResources(Counters& counters);
    // Once the engine has an adapter.
    void attach(Engine& engine);

    Connection* take_connection();
    void give_back(Connection* connection) noexcept;

    CompletionBudget completions{0, 0};
    std::unique_ptr<SendBufferPool> send_buffers;
    std::unique_ptr<CreditPool> credits;
    Connection idle;
    size_t unexpected_bytes = 0;
    std::vector<Endpoint*> enlisted;
    std::vector<Endpoint*> finalizing;  // whose FinalizingFrame awaits an answer
    Clock::time_point stalled_at;       // when a sender last came to a full inbox
    int local_offers = 0;               // messages that await a receiver on this node
    std::unique_ptr<SentTally> tally;   // if so, nothing is sent quickly
    ReservedPacket packet{};

private:
    // A burst to very many peers leaves no more than this behind.
    static constexpr size_t kMostSpare = 256;

    uint32_t send_depth_ = 0;
    std::vector<std::unique_ptr<Connection>> spare_;
};

// An interface of a transport, its endpoints, and the progress that gives their frames to the
// protocols: what UCP calls a worker. Each VCI has one. Engines share no lock on the data path.
class Engine {
public:
    // That of a further rail goes with the `first`, and has no Handover of its own.
    Engine(Connector& connector, const EngineConfig& config, Engine* first = nullptr);
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    ~Engine() { abandon(); }

    // It reaches nobody until one of these. With no initiators it has no DC.
    void attach(Transport& transport, uint32_t dc_initiators = 0);
    void attach(SharedMemory& node);
    bool has_adapter() const { return adapter_ != nullptr; }
    const Adapter& adapter() const { return *adapter_; }
    SharedMemory* node() const { return node_; }
    Inbox& inbox() const { return *inbox_.inbox(); }
    const Clock& clock() const { return connector_.clock(); }
    const EngineConfig& config() const { return config_; }
    Connector& connector() const { return connector_; }
    Interface& interface() const { return *interface_; }
    bool has_dc() const { return interface_->dc_target() != 0; }
    ProcessAddress address() const;  // with its own DC target
    Counters& counters() { return counters_; }
    uint64_t polls() const { return polls_; }
    uint64_t arrivals() const { return counters_.ring_received + receives_; }
    Handover& handover() { return first_.handover_; }
    // The same, and sooner, where it is known to be no rail's.
    Handover& own_handover() { return handover_; }
    RingSet& rings() { return rings_; }
    Keepalive& keepalive() { return keepalive_; }
    ConnectionManager& connections() { return connections_; }
    InitiatorPool& initiators() { return initiators_; }
    Nudges& nudges() { return nudges_; }
    EndpointTable& endpoints() { return endpoints_; }

    // As Handover's. They are for a VCI's engine.
    bool is_served() const { return handover_.is_served(); }
    template <class Call>
    void tell_host(Call call) {
        handover_.tell_host(call);
    }

    // Usable at once, and makes contact when it is first used. `rank` is for error messages.
    Endpoint& connect(const ProcessAddress& peer, int rank, uint8_t remote_vci);
    // For a peer's engine that has made contact, and sent its own address.
    Endpoint& accept(const ProcessAddress& peer, int rank, uint8_t remote_vci);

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
        if (is_served() || inbox_.has_arrived() || with_implementation(*interface_, [](auto& each) {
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
        if (!resources.enlisted.empty() || stripes_under_way != 0 ||
            ((polls_ + 1) & assist_mask) == 0) {
            return false;
        }
        ++polls_;
        return true;
    }
    // True if anything happened.
    [[gnu::always_inline]] bool poll() {
        const uint64_t polls = ++polls_;
        bool busy = !resources.enlisted.empty() && resume_enlisted();
        bool arrived = false;
        for (const auto& ring : rings_.polled()) {
            if (ring->reader.has_begun()) {
                arrived |= drain_ring(*ring, kRingPacketsPerPoll);
            }
        }
        if (inbox_.has_arrived()) {
            arrived |= drain_inbox();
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
    // The part of poll() that takes from the completion queue.
    bool poll_completions();
    // And that which takes from the inbox.
    bool drain_inbox(size_t most = Interface::kCompletionsPerPoll);
    // Takes all that any ring holds.
    bool drain_rings();
    // Their packets raise events too, unlike those from the adapter.
    void drain_local_rings();
    void connect_to_node();
    // A packet that is still being written holds up all that follow it in the inbox.
    bool has_unread_in_inbox() const { return node_ != nullptr && inbox_.has_unread(); }
    // The second is true once all that was there at the first has been delivered.
    void mark_inbox();
    bool drain_inbox_to_mark();
    // Comes every few seconds, in case such a packet's writer has died.
    void review_inbox();
    // Takes every completion that is there, where poll() takes a few.
    void poll_all_arrived();
    // Gives the next packet in the peer's ring to its handlers, and looks nowhere else.
    void dispatch_next_in_ring(Endpoint& from);
    // Checks a packet that has arrived, and gives its frames to their handlers.
    void deliver(Endpoint& from, std::span<const std::byte> packet);
    // The same for one that ends in a DcTrailer.
    void deliver_by_dc(std::span<const std::byte> packet);
    // Delivers what is left in its ring, and then fails it.
    void fail(Endpoint& endpoint, bool has_left);
    // Whose completions a queue pair's are, if anyone's.
    void set_owner(uint32_t qpn, Endpoint* endpoint);
    // Destroys the queue pairs, and drops all queued work.
    void abandon() noexcept;

    // The rest covers its further rails too.
    // What polls leave out: datagrams, timers and rails at rest. True if anything happened.
    bool attend() {
        nudges_.attend();
        const bool has_mail = handover_.take_mail();
        return (has_mail || connections_.is_busy() || !rails.empty()) && attend_slowly(has_mail);
    }
    // One round of all that the service thread does. True if anything happened.
    bool serve();
    Arming arming() const {
        return std::min(interface_->arming(),
                        node_ != nullptr ? inbox().arming.load() : Arming::kAll);
    }
    // False if it was armed so already.
    bool arm(Arming wanted);
    // True if a rank of this node has raised an event.
    bool take_signals();
    // Whether an event has come since the last call.
    bool take_events();
    std::optional<Clock::time_point> next_timer() const;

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
    Endpoint& add(const ProcessAddress& peer, int rank, uint8_t remote_vci);
    Endpoint& endpoint_of(Inbox::Writer writer);
    void pass_dead_writer();
    std::optional<Clock::time_point> next_local_retry() const;
    Endpoint* look_up(uint32_t qpn);
    bool attend_slowly(bool has_mail);
    bool resume_enlisted();
    bool review_rings();
    bool drain_ring(Ring& ring, size_t most);
    void take(const WorkCompletion& completion);
    void take_unusual(WorkCompletion completion);
    void take_from(Endpoint& endpoint, const WorkCompletion& completion);
    void on_batch(Endpoint& from, const BatchFrame& batch);

    uint64_t polls_ = 0;
    Handover handover_;
    Counters counters_;
    Engine& first_;
    const Adapter* adapter_ = nullptr;
    Connector& connector_;
    EngineConfig config_;
    std::unique_ptr<Interface> interface_ = std::make_unique<NoInterface>();
    InboxReader inbox_;
    uint32_t inbox_mark_ = 0;
    std::optional<uint32_t> inbox_stuck_at_;
    SharedMemory* node_ = nullptr;

public:
    EndpointResources resources;
    std::unique_ptr<WaitMeter> wait_meter;
    Inquiry inquiry;
    // Progress of the layers above, for the service thread. True if anything happened.
    std::function<bool()> on_progress;
    Stripes* stripes = nullptr;  // if there are further adapters
    std::vector<Engine*> rails;  // its engines on those
    size_t stripes_under_way = 0;
    // Polls whose number has none of these bits also look at the service VCI.
    uint64_t assist_mask = kPollsPerAssist - 1;
    uint64_t last_served_poll = 0;

private:
    RingSet rings_;
    EndpointTable endpoints_;
    std::unordered_map<uint32_t, Endpoint*> by_qpn_;
    std::vector<Endpoint*> writers_;            // to the inbox, by index and VCI
    std::array<KnownQueuePair, 256> recent_{};  // by the low bits of the number
    std::array<Handler, 256> handlers_{};
    uint64_t receives_ = 0;
    Keepalive keepalive_{*this};
    Nudges nudges_{*this};
    InitiatorPool initiators_{*this};
    ConnectionManager connections_{*this};
};

inline void tally(const Endpoint& to, size_t bytes, bool is_of_small_collective = false) {
    if (SentTally* sent = to.engine().resources.tally.get()) [[unlikely]] {
        sent->count(to.rank(), bytes);
        sent->of_small_collectives += is_of_small_collective ? 1 : 0;
    }
}

}  // namespace ib_rma
