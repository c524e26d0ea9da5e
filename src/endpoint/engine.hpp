#pragma once

#include <array>
#include <boost/container_hash/hash.hpp>
#include <deque>
#include <memory>
#include <unordered_map>
#include <vector>

#include "endpoint/completion_budget.hpp"
#include "endpoint/connector.hpp"
#include "endpoint/endpoint.hpp"
#include "endpoint/liveness.hpp"
#include "endpoint/ring_set.hpp"

namespace ib_rma {

class Stripes;

// What a receive buffer has beyond the eager limit, for the fixed part of a frame.
inline constexpr uint32_t kFrameOverhead = 64;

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

inline constexpr uint64_t kPollsPerAssist = 16;

// A completion queue, its buffers and its endpoints: all that one thread at a time needs in order
// to communicate. Engines share no lock on the data path.
class Engine {
public:
    // `channel` may be null.
    Engine(const Adapter& adapter, Connector& connector, const EngineConfig& config,
           ibv_comp_channel* channel);
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    ~Engine() = default;

    const Adapter& adapter() const { return adapter_; }
    const Clock& clock() const { return Clock::system(); }
    const EngineConfig& config() const { return config_; }
    Counters& counters() { return state_.counters; }
    uint64_t polls() const { return state_.polls; }
    Handover& handover() { return state_.handover; }
    ibv_cq* cq() const { return cq_.get(); }
    Liveness& liveness() { return liveness_; }
    const std::vector<std::unique_ptr<Endpoint>>& endpoints() const { return endpoints_; }

    // Usable at once: what is sent waits until the connection is ready. `rank` is for error
    // messages.
    Endpoint& connect(const ProcessAddress& peer, int rank, uint8_t remote_vci);

    // Has owner.*Method(Connection&, const Frame&) called for each such frame, which is valid for
    // that call. It may send, but must not poll.
    template <class Frame, auto Method, class Owner>
    void handle(Owner& owner) {
        handlers_[static_cast<size_t>(Frame::kType)] = {
            [](void* self, Endpoint& from, const FrameHeader& header) {
                if (header.length < sizeof(Frame)) [[unlikely]] {
                    from.reject("a frame that is too short for its type");
                }
                (static_cast<Owner*>(self)->*Method)(from, reinterpret_cast<const Frame&>(header));
            },
            &owner};
    }

    // True if anything happened.
    bool poll();
    // For an operation's posted(). If true, this is the service thread, and posted() comes again in
    // the application's next poll.
    bool put_off(Operation& operation) {
        if (state_.handover.is_lent()) [[unlikely]] {
            put_off_.push_back(operation);
        }
        return state_.handover.is_lent();
    }
    // Takes every completion that is there, where poll() takes a few.
    void poll_all_arrived();
    // Drops all queued work, once the queue pairs are gone.
    void abandon() noexcept;
    // Checks a packet that has arrived, and gives its frames to their handlers.
    void deliver(Endpoint& from, std::span<const std::byte> packet);

    Stripes* stripes = nullptr;  // if there are further adapters
    size_t stripes_under_way = 0;
    // Polls whose number has none of these bits also look at the service VCI.
    uint64_t assist_mask = kPollsPerAssist - 1;
    uint64_t last_served_poll = 0;

private:
    friend class Endpoint;
    friend class Handover;
    friend class Liveness;
    friend class RollCall;

    struct Handler {
        void (*call)(void* self, Endpoint& from, const FrameHeader& header);
        void* self;
    };

    // The wr_id of a receive is an address, so it has neither of these bits. Only a wr_id tells
    // whether a request that failed was signalled.
    static constexpr uint64_t kSendBit = 1;
    static constexpr uint64_t kSignalledBit = 2;
    static uint64_t send_id(uint32_t index, uint64_t sequence) {
        return sequence << 32 | uint64_t{index} << 2 | kSendBit;
    }
    static bool is_send(const ibv_wc& completion) { return (completion.wr_id & kSendBit) != 0; }
    static uint32_t sequence_of(const ibv_wc& completion) {
        return static_cast<uint32_t>(completion.wr_id >> 32);
    }

    void dispatch(Endpoint& from, const FrameHeader& header) {
        const Handler& handler = handlers_[header.type()];
        handler.call(handler.self, from, header);
    }
    Endpoint& adopt(Connection& connection);
    Endpoint& endpoint_of(uint32_t qpn);
    Endpoint& sender_of(const ibv_wc& completion) {
        return *endpoints_[static_cast<uint32_t>(completion.wr_id) >> 2];
    }
    bool resume_waiting();
    // All that the service thread does with a lent engine. True if anything left.
    bool post_backlogs();
    // Does what that has left for the application.
    void catch_up() {
        if (is_behind_) [[unlikely]] {
            catch_up_slowly();
        }
    }
    void catch_up_slowly();
    bool drain_ring(Ring& ring, size_t most);
    std::span<const ibv_wc> read_completions(std::span<ibv_wc> room);
    bool poll_completions();
    void take(const ibv_wc& completion);
    void receive(const ibv_wc& completion);
    void take_failure(const ibv_wc& completion);

    void on_batch(Endpoint& from, const BatchFrame& batch);
    void on_credit(Endpoint& from, const CreditFrame& frame);
    void on_closing(Endpoint& from, const ClosingFrame& frame);
    void on_goodbye(Endpoint& from, const GoodbyeFrame& frame);
    void on_ring_offer(Endpoint& from, const RingOfferFrame& frame);
    void on_ring_revoke(Endpoint& from, const RingRevokeFrame& frame);
    void on_ring_release(Endpoint& from, const RingReleaseFrame& frame);

    EngineState state_;
    const Adapter& adapter_;
    Connector& connector_;
    EngineConfig config_;
    CompletionQueue cq_;
    CompletionBudget budget_;
    size_t spare_credit_;
    std::unique_ptr<ReceiveQueue> shared_receives_;
    SharedReceiveQueue srq_;
    SendBufferPool send_buffers_;
    RingSet rings_;
    std::vector<std::unique_ptr<Endpoint>> endpoints_;
    std::unordered_map<uint32_t, Endpoint*> by_qpn_;
    using PeerVci = std::pair<uint64_t, uint8_t>;
    std::unordered_map<PeerVci, Endpoint*, boost::hash<PeerVci>> by_peer_;
    std::array<Endpoint*, 256> recent_{};  // by the low bits of the queue pair's number
    std::vector<Endpoint*> waiting_;       // not empty while is_behind_
    bool is_behind_ = false;
    Fifo<Operation> put_off_;
    Fifo<Completion> unreported_;
    std::deque<ibv_wc> unread_;
    std::array<Handler, 256> handlers_{};
    uint64_t receives_ = 0;
    Liveness liveness_{*this};
    alignas(64) std::array<std::byte, kMaxInline> staging_{};
};

}  // namespace ib_rma
