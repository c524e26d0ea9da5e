#pragma once

#include "rma/call.hpp"
#include "rma/origin.hpp"

namespace ib_rma::rma {

class Target;

// Up to here a copy costs less than finding the buffer's registration and a completion of its own.
inline constexpr size_t kMostCopied = 4096;

// The RDMA writes, reads and atomics that are under way to one target, numbered in order.
class RdmaQueue {
public:
    RdmaQueue(Target& target, Origin& origin, Endpoint& endpoint, size_t most_bytes,
              bool needs_read_back);

    Endpoint& endpoint() const { return endpoint_; }
    Counters& counters() const { return counters_; }

    // Small operations.

    bool may_post_alone(size_t size) const {
        return batch_ == nullptr && policy_.is_direct() && endpoint_.can_send_quickly(size);
    }
    // False if there is no buffer for a get.
    template <Call::Kind Kind>
    bool post_alone(void* local, Block remote, uint32_t rkey) {
        constexpr bool kIsPut = Kind == Call::Kind::kPut;
        SendBuffer* buffer = kIsPut ? nullptr : origin_.batch_buffers->take(buffers_);
        if (!kIsPut && buffer == nullptr) {
            return false;
        }
        LoneTransfer& transfer = *origin_.lone_transfers.get(*this, remote, buffer, local);
        enqueue(transfer);
        policy_.count();
        watermark_.raise(remote.address + remote.length, kIsPut ? kWritePath : kReadPath);
        if (needs_read_back_) [[unlikely]] {
            note_unread(kIsPut ? RemoteAddress{remote.address, rkey} : RemoteAddress{});
        }
        if constexpr (!kIsPut) {
            last_read = last_with_callers_memory = last;
        }
        ++(kIsPut ? counters_.put_rdma : counters_.get_rdma);
        const Sge piece{address_of(kIsPut ? local : buffer->data()),
                        static_cast<uint32_t>(remote.length), kIsPut ? 0 : buffer->lkey()};
        endpoint_.post_quickly(kIsPut ? Opcode::kWrite : Opcode::kRead, piece,
                               {remote.address, rkey}, transfer);
        return true;
    }
    // That takes more, if any.
    Batch* batch() const { return batch_; }
    size_t batch_bytes() const { return batch_bytes_; }
    // With so much room. Null if there is no buffer for it.
    Batch* open_batch(size_t bytes);
    // Returns where the data goes.
    std::byte* add_write(Batch& batch, Block remote) {
        watermark_.raise(remote.address + remote.length, kWritePath);
        return batch.write(remote);
    }
    void add_read(Batch& batch, Block remote, std::byte* destination) {
        batch.read(remote, destination);
        last_read = last_with_callers_memory = batch.number;
        watermark_.raise(remote.address + remote.length, kReadPath);
    }
    void end_appending() { policy_.count(); }
    // Posts or offers the batch that an operation has added to.
    void end_operation();
    void post();
    void end_run() { policy_.end_run(); }

    // A call's part. Those that return false have run out of buffers, and go on when called again.

    // False if the local memory is better copied.
    bool lease(Call& call) const;
    void move_in_place(Call& call);
    bool write(Call& call);
    bool read(Call& call);
    bool apply_atomics(Call& call);
    bool fetch_add(RemoteAddress word, uint64_t amount, uint64_t& old);

    // Order and completion.

    const Watermark& watermark() const { return watermark_; }
    bool overlaps(const Footprint& footprint, Paths paths);
    bool is_long() const { return !work_.empty() && last - work_.front().number > 256; }
    bool is_idle() const { return work_.empty() && unread_write_.address == 0; }
    bool has_completed(uint64_t number) const {
        return work_.empty() || work_.front().number > number;
    }
    // The same, and posts that work if need be.
    bool drain(uint64_t number);
    // Posts everything, with a read behind it if that is what shows that writes are in memory.
    // False if there is no buffer for that yet.
    bool post_with_read_back();
    // Whether no complete write to this address or above can still be on its way to memory.
    bool drain_to_memory(uint64_t address);
    // For a message that follows the writes, and proves as much. True if there were any.
    bool forget_unread_writes() { return std::exchange(unread_write_, {}).address != 0; }

    // These free the work.
    void remove(LoneTransfer& transfer) noexcept;
    void remove(Batch& batch) noexcept;
    void remove(ZeroCopyTransfer& transfer) noexcept;
    void report_completion();

    // Numbers of the latest work of some kinds.
    uint64_t last = 0;
    uint64_t last_read = 0;
    uint64_t last_atomic = 0;
    uint64_t last_on_side = 0;  // a stripe or a loop, which the queue pair's work does not follow
    uint64_t last_with_callers_memory = 0;

private:
    void enqueue(RdmaWork& work) {
        work.number = ++last;
        work_.push_back(work);
    }
    void note_unread(RemoteAddress write);

    Batch* batch_ = nullptr;
    Watermark watermark_;
    CoalescingPolicy policy_;
    Counters& counters_;
    Target& target_;
    Origin& origin_;
    Endpoint& endpoint_;
    boost::intrusive::list<RdmaWork, boost::intrusive::constant_time_size<false>> work_;
    uint32_t buffers_ = 0;
    uint16_t batch_bytes_;
    bool needs_read_back_;
    RemoteAddress unread_write_{};  // no read has followed it
    uint64_t unread_end_ = 0;       // of all such writes
    uint64_t read_behind_ = 0;      // the last work whose read may be following a write
};

}  // namespace ib_rma::rma
