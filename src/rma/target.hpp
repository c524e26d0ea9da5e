#pragma once

#include <map>
#include <vector>

#include "rma/gate.hpp"
#include "rma/lock.hpp"
#include "rma/origin.hpp"

namespace ib_rma::rma {

// From two packets on, one RDMA read by the target costs less than the copies and the replies.
inline constexpr size_t kLeastPulled = 2 * kPacketBytes;

// What each rank of a window tells the others.
struct Exposure {
    static constexpr uint32_t kIsPinned = 1;
    static constexpr uint32_t kNeedsReadBack = 2;
    static constexpr uint32_t kHasAtomics = 4;
    static constexpr uint32_t kWantsAtomics = 8;  // for accumulates too
    static constexpr uint32_t kPulls = 16;
    static constexpr uint32_t kHasSameOperations = 32;  // all that meet at a word are one
    static constexpr uint32_t kKeepsGate = 64;          // of its node

    uint64_t address;
    uint64_t window;
    uint64_t lock_address;  // 0 if the service thread keeps the lock
    uint32_t lock_rkey;
    uint32_t rkey;
    uint16_t flags;
    uint16_t most_bytes;  // of one message of its adapter's, or fewer
    // Hints may keep these two from being sent.
    uint32_t displacement_unit;
    uint64_t size;
};

// What the targets of a window share.
struct WindowContext {
    // Other threads may use the window during a wait.
    template <class Done>
    void wait(Done done) const {
        while (!done()) {
            host.progress(host.context);
        }
    }
    // The same, for what peers send to the service VCI or may be waiting there for.
    template <class Done>
    void serve_until(Done done) const {
        wait([&] { return done() || (origin.fabric.service().assist() && done()); });
    }

    Origin& origin;
    ib_rma_window_host host;
    int rank;
    std::vector<Target*> busy;  // all that may have something to flush
    // If the last fence told no other rank, its number among such. Targets may not have reached it.
    uint64_t opening = 0;
    bool has_used_rdma = false;  // since the last fence
};

// Local memory that an operation works its way through.
struct Stream {
    explicit Stream(const Buffer& whole) : buffer(whole), cursor(whole) {}
    void skip(size_t bytes);

    Buffer buffer;
    Cursor cursor;
};

// What a target's CPU is to do with each element.
struct Action {
    ib_rma_operation operation;
    ib_rma_element element = IB_RMA_OPAQUE;
    size_t element_size = 1;
    Stream* operands = nullptr;
    Stream* results = nullptr;
    const void* compare = nullptr;
};

// All that an origin has under way to one rank of a window. It is made at the first contact.
// RDMA is in target.cpp, requests to the rank's service VCI are in requests.cpp, and what keeps
// them in order is in order.cpp.
class Target final : public LockWord {
public:
    enum class Hold : uint8_t { kNone, kShared, kExclusive };

    Target(WindowContext& context, int rank, const Exposure& exposure);
    Target(const Target&) = delete;
    Target& operator=(const Target&) = delete;
    ~Target();

    Origin& origin() const { return context_.origin; }
    Endpoint& endpoint() const { return *endpoint_; }
    Counters& counters() const { return endpoint_->counters(); }
    bool is_on_this_node() const { return is_on_this_node_; }

    // False if it overflows.
    bool address_at(int64_t displacement, uintptr_t& address) const {
        int64_t offset = 0;
        const bool overflows =
            __builtin_mul_overflow(displacement, int64_t{exposure_.displacement_unit}, &offset);
        address = exposure_.address + offset;
        return !overflows;
    }
    // Of a window that is not dynamic.
    RemoteRegion whole() const {
        return {exposure_.address, exposure_.size, exposure_.rkey,
                exposure_.flags & Exposure::kIsPinned};
    }
    // Of one that is. Asks the target if this is the first touch.
    RemoteRegion region_at(uint64_t address);
    void forget_region(uint64_t address) {
        regions_.erase(address);
        rail_keys_.erase(address);
    }

    // Order. An operation first follows those that it overlaps, and is then noted itself.

    // Tells at a glance, as for ascending addresses, that nothing need be followed.
    bool is_beyond_pending(uint64_t begin, Paths paths) const {
        return begin >= pending_end_ || (pending_paths_ & paths) == 0;
    }
    bool overlaps_pending(const Footprint& footprint, Paths paths) {
        return !is_beyond_pending(footprint.begin, paths) && search_pending(footprint, paths);
    }
    void follow(const Footprint& footprint, Paths paths) {
        if (!is_beyond_pending(footprint.begin, paths)) {
            await_overlaps(footprint, paths);
        }
    }
    void note_pending(uint64_t end, Paths path) {
        pending_end_ = std::max(pending_end_, end);
        pending_paths_ |= path;
    }

    // RDMA.

    // These two set the address, and return a chain that takes these bytes with no wait for those
    // `paths`, if they can. The first looks only at a chain that has been offered, and is followed
    // by end_joining(). The second may begin one if the rank is locked, and is followed by
    // end_operation().
    Chain* join(int64_t displacement, Block& remote, Paths paths) {
        Chain* chain = chain_;
        return chain != nullptr && address_at(displacement, remote.address) &&
                       chain->accepts(remote) && is_beyond_pending(remote.address, paths) &&
                       chain->claim_offered()
                   ? chain
                   : nullptr;
    }
    Chain* join_or_begin(int64_t displacement, Block& remote, Paths paths, bool is_locked);
    void end_joining(Chain& chain) {
        chain_pace_.count();
        chain.release();
    }
    // Posts or offers the chain that an operation has added to.
    void end_operation();
    void note_read(const Chain& chain, Block remote) {
        last_read_ = owed_.work = chain.number;
        note_pending(remote.address + remote.length, kReadPath);
    }
    void write(const RemoteRegion& reach, const Buffer& remote, Stream& local);
    void read(const RemoteRegion& reach, const Buffer& remote, Stream& local);
    // Waits for room, so that the next atomic() need not. That, or finish_atomics(), must follow.
    Chain& prepare_atomic() { return open_chain(Chain::kAtomicBytes); }
    void atomic(RemoteWord remote, const Atomic& change, std::byte* old, bool ordered);
    void finish_atomics();

    // Served requests. Those that are `held` travel with the signal that ends their epoch.

    void serve(const Action& action, const Buffer& remote, bool held, bool ordered);
    // Whether the target could then reach the origin's data in place, if that can be pinned.
    bool can_be_pulled(const Action& action, const Buffer& remote) const;
    bool serves_nothing() const {
        return packet_ == nullptr && answered_ == asked_ && serving_ == 0;
    }
    bool awaits_reply() const { return answered_ != asked_; }
    void announce_detach(uint64_t address);
    // `old` is valid once the result has been awaited.
    Mark ask_to_change_gate(GateChange change, uint64_t& old);
    void signal(Request request);
    // Ends an active-target epoch with a signal that follows all its operations.
    void close_epoch(Request request);

    // Completion. Each function that returns a mark has posted what the mark waits for.

    Mark flush(bool remote);
    void await(Mark mark);
    // Awaits everything, and until the adapter has all frames.
    void settle();
    void notify(void* request);
    // Takes it off the context's list if it has nothing to flush.
    bool retire();

    // The lock.

    uint64_t add(uint64_t amount) override;
    void idle() override { context_.host.progress(context_.host.context); }
    Mark unlock();
    Hold hold = Hold::kNone;
    uint32_t lock_history = 0;
    uint64_t release = 0;  // 0 if the lock was not really taken

    // For chains and the origin.

    void unlist(Work& work) noexcept;
    void report_progress();
    bool take_reply(std::span<const std::byte> data);

private:
    Mark everything() const { return {last_work_, asked_}; }
    bool has_reached(Mark mark) const {
        return (work_.empty() || work_.front().number > mark.work) && answered_ >= mark.replies;
    }
    void become_busy();

    // A poll is then likely to bring replies that spare most of it.
    bool is_search_long() const { return served_count_ > 64 || has_much_work(); }
    bool has_much_work() const { return !work_.empty() && last_work_ - work_.front().number > 256; }
    bool search_pending(const Footprint& footprint, Paths paths);
    void await_overlaps(const Footprint& footprint, Paths paths);
    void await_for_stripes(const Footprint& footprint, bool is_read);
    void note_served(const Footprint& footprint, Paths path);
    void forget_served(uint64_t last_reply);

    void list(Work& work);
    bool begin_chain();
    Chain& open_chain(size_t bytes);
    void post_chain();
    void note_unread(RemoteWord write);
    bool move_in_place(Opcode opcode, const RemoteRegion& reach, const Buffer& remote,
                       Stream& local);
    void read_scattered(const RemoteRegion& reach, Cursor& remote, Stream& local);
    void add_to_lock(uint64_t amount, uint64_t* old);

    void await_room();
    void open_packet(size_t operands, size_t fetched);
    std::byte* append(const Record& record);
    void copy_to_packets(const Action& action, const Buffer& remote);
    void fill_packet(const Action& action, Cursor& remote);
    bool lend(const Action& action, const Buffer& remote);
    void ask_to_pull(const Action& action, Cursor& remote, OriginBuffers loan);
    Fetch& expect(const Cursor& cursor, const Layout* layout, size_t size);
    void ask(Request request, uint64_t argument, void* answer, size_t size);
    void post_packet(bool wants_reply = true);
    void offer_packet();
    // That covers all requests so far.
    uint64_t next_reply() const {
        return asked_ + (packet_ != nullptr && !packet_->is_offered() ? 1 : 0);
    }
    void count_request(bool wants_reply);
    void follow_opening();
    void await_opening();
    void await_applied();
    void catch_up();
    RailKeys rail_keys_of(const RemoteRegion& reach);

    Chain* chain_ = nullptr;
    // Of all operations since none was pending.
    uint64_t pending_end_ = 0;
    Paths pending_paths_ = 0;
    Exposure exposure_;
    WindowContext& context_;
    bool is_on_this_node_ = false;
    Endpoint* endpoint_;
    uint64_t handle_;
    uint16_t chain_bytes_;
    uint16_t packet_bytes_;

    boost::intrusive::list<Work, boost::intrusive::constant_time_size<false>> work_;
    uint64_t last_work_ = 0;
    uint64_t last_read_ = 0;
    uint64_t last_atomic_ = 0;
    uint64_t last_on_side_ = 0;  // a stripe or a loop, which the queue pair's work does not follow
    Mark owed_;                  // the last that use the caller's buffers
    uint32_t buffers_ = 0;
    Pace chain_pace_;
    RemoteWord unread_write_;   // no read has followed it
    uint64_t unread_end_ = 0;   // of all such writes
    uint64_t read_behind_ = 0;  // the last work whose read may be following a write
    bool needs_read_back_;

    Packet* packet_ = nullptr;
    Pace packet_pace_;
    bool may_be_unapplied_ = false;  // a fence sent operations, and asked for no reply
    uint32_t serving_ = 0;           // calls of serve() that have more to send
    uint64_t followed_opening_ = 0;  // that the target has been told to hold frames back for
    uint64_t reached_opening_ = 0;   // that it is known to have reached
    uint64_t asked_ = 0;
    uint64_t answered_ = 0;
    Fifo<Fetch> fetches_;
    Fifo<Notice> notices_;
    Fifo<Served> served_;
    uint32_t served_count_ = 0;

    bool is_busy_ = false;
    std::map<uint64_t, RemoteRegion> regions_;
    std::map<uint64_t, RailKeys> rail_keys_;
};

}  // namespace ib_rma::rma
