#pragma once

#include "rma/call.hpp"
#include "rma/coalescing.hpp"
#include "rma/footprint.hpp"

namespace ib_rma::rma {

class Target;
struct WindowContext;

// From two packets on, one RDMA read by the target costs less than the copies and the replies.
inline constexpr size_t kLeastPulled = 2 * kPacketBytes;

// The records of one active message, until it is sent.
class Packet final : public AppendableOperation {
public:
    RequestsFrame frame() const {
        return {header_for<RequestsFrame>(used, rank), window, reply_to};
    }
    std::span<const std::byte> payload() const { return std::span(records).first(used); }

    int rank = 0;
    uint64_t window = 0;
    uint64_t reply_to = 0;
    size_t used = 0;
    size_t fetched = 0;
    std::array<std::byte, kMostRecordBytes> records;  // filled as far as `used`

private:
    // Once offered, it is its reply that frees it, or reports a failure.
    bool advance(Endpoint& endpoint) override;
    void posted() override {}
    void abandon() noexcept override {}
    void fail(Endpoint& /*endpoint*/) override {}
};

// Where some of a reply's data goes, and what the reply frees.
struct Fetch : FifoHook {
    uint64_t reply = 0;
    size_t size = 0;
    Cursor cursor;
    LayoutRef layout;
    std::array<RegionLease, 2> leases;
    Packet* packet = nullptr;  // that was offered
};

// An operation that the target's CPU may not have applied yet.
struct Unapplied : FifoHook {
    Unapplied(const Footprint& footprint, Paths path, uint64_t reply)
        : footprint(footprint), path(path), reply(reply) {}

    Footprint footprint;
    Paths path;
    uint64_t reply;
};

// The active messages that are under way to one target's service VCI. Replies come in order, and
// are numbered so.
class ActiveMessageQueue {
public:
    ActiveMessageQueue(Target& target, WindowContext& context, Endpoint& endpoint,
                       const WindowDescriptor& peer);
    ActiveMessageQueue(const ActiveMessageQueue&) = delete;
    ActiveMessageQueue& operator=(const ActiveMessageQueue&) = delete;
    ~ActiveMessageQueue();

    Endpoint& endpoint() const { return endpoint_; }

    // Whether the target could reach the origin's data in place, if that can be pinned.
    bool can_be_pulled(const Call& call) const;
    // False if the data of the call's part must be copied.
    bool lease(Call& call) const;
    // False if too many replies are due; it goes on when called again. If it may be `held`, the
    // last packet travels with the signal that ends the epoch.
    bool send(Call& call, bool held);

    // Returns the number of the reply that fills in the answer.
    uint64_t ask(Request request, uint64_t argument, std::span<std::byte> answer = {});
    void signal(Request request, bool follows_unread_stripes = false);
    void post(bool wants_reply = true);
    // Ends a run. Only a remote flush sends what is held.
    void flush(bool remote);
    // Whether the target has opened the epoch, and, if it matters, applied what the last fence left
    // in its receive queue. Asks it if need be.
    bool has_caught_up(bool with_last_fence);
    // Whether that is known to be so, with the last fence.
    bool is_caught_up(uint64_t opening) const {
        return asked_opening_ >= opening && !has_unanswered_fence_ && has_reply(catch_up_reply_);
    }

    const Watermark& watermark() const { return watermark_; }
    bool overlaps(const Footprint& footprint, Paths paths) const;
    bool is_long() const { return unapplied_count_ > 64; }
    bool is_idle() const { return packet_ == nullptr && has_reply(last); }
    bool has_reply(uint64_t number) const { return answered_ >= number; }
    // False if it is malformed.
    bool take_reply(std::span<const std::byte> data);

    // Numbers of the latest replies that are asked for.
    uint64_t last = 0;
    uint64_t last_with_callers_memory = 0;

private:
    bool has_room() const;
    bool claim_packet(size_t operands, size_t fetched);
    void open_packet(size_t fetched);
    std::byte* append(const Record& record);
    Fetch& expect(const Cursor& cursor, const Layout* layout, size_t size);
    void count_packet(bool wants_reply);
    // That covers all requests so far.
    uint64_t next_reply() const {
        return last + (packet_ != nullptr && !packet_->is_offered() ? 1 : 0);
    }
    void name_opening();
    void fill_packet(Call& call);
    void offer_packet();
    void ask_to_pull(Call& call);
    void forget_applied(uint64_t last_reply);

    Watermark watermark_;
    Target& target_;
    WindowContext& context_;
    Endpoint& endpoint_;
    uint64_t window_;
    uint64_t handle_;
    uint16_t packet_bytes_;
    bool target_pulls_;
    bool has_unanswered_fence_ = false;  // it sent operations, and asked for no reply
    uint32_t unapplied_count_ = 0;
    Packet* packet_ = nullptr;
    CoalescingPolicy policy_;
    uint64_t answered_ = 0;
    uint64_t named_opening_ = 0;  // that the target has been told to hold frames back for
    uint64_t asked_opening_ = 0;  // that it has reached once it has sent this reply:
    uint64_t catch_up_reply_ = 0;
    Fifo<Fetch> fetches_;
    Fifo<Unapplied> unapplied_;
};

}  // namespace ib_rma::rma
