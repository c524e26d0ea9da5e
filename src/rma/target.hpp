#pragma once

#include "rma/key_cache.hpp"
#include "rma/locks.hpp"
#include "rma/origin.hpp"
#include "rma/rdma_queue.hpp"

namespace ib_rma::rma {

// What the targets of a window share.
struct WindowContext {
    Origin& origin;
    ib_rma_window_host host;
    int rank;
    bool is_dynamic;
    Epoch epoch = Epoch::kNone;   // of all ranks
    uint32_t common_flags = 0;    // that every rank's descriptor has
    std::vector<Target*> busy{};  // all that may have something to flush
    // If the last fence told no other rank, its number among such. Targets may not have reached it.
    uint64_t opening = 0;
    bool has_used_rdma = false;  // since the last fence
};

// One rank of a window, as an origin sees it from the first contact on. It divides operations
// between RDMA and active messages and keeps them in order (operations.cpp), and completes them
// (target.cpp).
class Target {
public:
    Target(WindowContext& context, Endpoint& endpoint, ib_rma_locality locality,
           const WindowDescriptor& descriptor);
    Target(const Target&) = delete;
    Target& operator=(const Target&) = delete;
    ~Target() { std::erase(context_.busy, this); }

    TaskQueue& tasks() const { return context_.origin.tasks; }
    ActiveMessageQueue& requests() { return requests_; }
    KeyCache& keys() { return keys_; }
    bool is_on_this_node() const { return locality_ != IB_RMA_REMOTE; }
    Epoch epoch() const { return epoch_ != Epoch::kNone ? epoch_ : context_.epoch; }
    void set_epoch(Epoch epoch) { epoch_ = epoch; }

    // The steps of a put or get, each for what the one before has declined.

    // Contiguous bytes, at least one, into a batch that has been offered. It calls nothing.
    template <Call::Kind Kind>
    bool append(void* local, size_t size, int64_t displacement) noexcept {
        Batch* batch = rdma_.batch();
        Block remote{0, size};
        if (batch == nullptr || !address_at(displacement, remote.address) ||
            !batch->accepts(remote) || may_overlap(remote.address, paths_before(Kind)) ||
            !batch->is_offered()) {
            return false;
        }
        add<Kind>(*batch, local, remote);
        rdma_.end_appending();
        return true;
    }
    // The same, as a work request of their own that leaves now.
    template <Call::Kind Kind>
    bool post_alone(void* local, size_t size, int64_t displacement) {
        Block remote{0, size};
        const bool is_plain = rdma_.may_post_alone(size) &&
                              address_at(displacement, remote.address) && epoch() != Epoch::kNone &&
                              (Kind != Call::Kind::kPut || epoch() != Epoch::kActiveTarget) &&
                              turn_ == next_turn_ && locality_ != IB_RMA_MAPPED &&
                              whole().is_pinned != 0 && whole().contains(remote) &&
                              !may_overlap(remote.address, paths_before(Kind)) &&
                              requests_.is_caught_up(context_.opening);
        if (!is_plain) {
            return false;
        }
        context_.has_used_rdma = true;
        if (!is_busy_) [[unlikely]] {
            become_busy();
        }
        return rdma_.post_alone<Kind>(local, remote, descriptor_.rkey);
    }
    // The same, if they need no wait and no choice of protocol. It and the next return what the C
    // interface does.
    template <Call::Kind Kind>
    std::optional<int> start_small(void* local, size_t size, int64_t displacement) {
        Block remote{0, size};
        if (!address_at(displacement, remote.address) || epoch() == Epoch::kNone ||
            turn_ != next_turn_) {
            return std::nullopt;
        }
        if (locality_ == IB_RMA_MAPPED) {
            const bool is_free =
                whole().contains(remote) && !may_overlap(remote.address, kBeforeWrite);
            return is_free ? std::optional<int>(IB_RMA_HOST_COPIES) : std::nullopt;
        }
        Batch* batch = batch_for(Kind, remote);
        if (batch == nullptr) {
            return std::nullopt;
        }
        add<Kind>(*batch, local, remote);
        rdma_.end_operation();
        return 0;
    }
    // Anything, accumulates too.
    int start(Call& call, int64_t displacement);

    // Posts what the mark then waits for. False if it must be called again.
    bool begin_flush(bool remote, Mark& mark);
    auto reached(Mark mark) {
        return tasks().until([this, mark] { return has_reached(mark); },
                             !requests_.has_reply(mark.replies));
    }
    // Ends an active-target epoch with a signal that follows all its operations, if it can yet.
    bool close_epoch(Request request);
    // Whether everything is complete, and the adapter has all frames.
    bool is_settled() const;
    // True, and so to be taken off the context's list, if it has nothing to flush.
    bool retire();

    Task add_to_lock(uint64_t amount);
    Task unlock(uint64_t amount);

    // Has the host's request completed once no operation so far uses the caller's memory.
    void notify(void* request);
    void complete_requests();

private:
    // False if it overflows.
    bool address_at(int64_t displacement, uintptr_t& address) const {
        int64_t offset = 0;
        const bool overflows =
            __builtin_mul_overflow(displacement, int64_t{descriptor_.displacement_unit}, &offset);
        address = descriptor_.address + offset;
        return !overflows;
    }
    static constexpr Paths paths_before(Call::Kind kind) {
        return kind == Call::Kind::kPut ? kBeforeWrite : kBeforeRead;
    }
    bool may_overlap(uint64_t address, Paths paths) const {
        return rdma_.watermark().reaches(address, paths) ||
               requests_.watermark().reaches(address, paths);
    }
    template <Call::Kind Kind>
    void add(Batch& batch, void* local, Block remote) {
        if constexpr (Kind == Call::Kind::kPut) {
            ++rdma_.counters().put_rdma;
            copy_bytes(rdma_.add_write(batch, remote), local, remote.length);
        } else {
            ++rdma_.counters().get_rdma;
            rdma_.add_read(batch, remote, static_cast<std::byte*>(local));
        }
    }
    Batch* batch_for(Call::Kind kind, Block remote);

    // Empty for a dynamic window.
    RemoteRegion whole() const {
        return {descriptor_.address, descriptor_.size, descriptor_.rkey,
                descriptor_.flags & WindowDescriptor::kIsPinned};
    }
    std::optional<RemoteRegion> region_at(uint64_t address);
    bool find_single_part(Call& call);
    Task finish(Call call);
    Task issue_block_by_block(Call& call);
    bool issue(Call& call);
    int result_of(const Call& call) const;
    Call::Protocol choose_protocol(Call& call);
    bool suits_rdma(const Call& call) const;
    bool suits_atomics(const Call& call);
    bool admit(Call& call);
    bool overlaps(const Footprint& footprint, Paths paths);
    bool is_in_order(Call::Part& part, Paths paths);

    void become_busy();
    Mark everything() const { return {rdma_.last, requests_.last}; }
    Mark callers_memory() const {
        return {rdma_.last_with_callers_memory, requests_.last_with_callers_memory};
    }
    bool has_reached(Mark mark) const {
        return rdma_.has_completed(mark.work) && requests_.has_reply(mark.replies);
    }

    WindowDescriptor descriptor_;
    WindowContext& context_;
    ib_rma_locality locality_;
    Epoch epoch_ = Epoch::kNone;
    bool is_busy_ = false;
    // Calls that could not be issued at once take turns.
    uint32_t turn_ = 0;
    uint32_t next_turn_ = 0;
    RdmaQueue rdma_;
    ActiveMessageQueue requests_;
    KeyCache keys_{requests_};
    Fifo<PendingRequest> pending_requests_;
};

}  // namespace ib_rma::rma
