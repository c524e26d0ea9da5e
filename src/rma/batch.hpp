// The RDMA work that an origin has in hand for one target.
#pragma once

#include <array>
#include <bitset>
#include <boost/intrusive/list.hpp>
#include <optional>

#include "endpoint/transfer.hpp"
#include "endpoint/zero_copy.hpp"
#include "rma/coalescing.hpp"
#include "rma/footprint.hpp"
#include "rma/frames.hpp"

namespace ib_rma::rma {

class RdmaQueue;

// On its RdmaQueue, in the order of the numbers, until it is complete.
struct RdmaWork
    : boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>> {
    // Whether it touches any of these bytes by one of these paths.
    virtual bool overlaps(const Footprint& footprint, Paths paths) = 0;

    uint64_t number = 0;

protected:
    ~RdmaWork() = default;
};

// A change to an aligned 64-bit integer.
struct Atomic {
    ib_rma_operation operation = IB_RMA_SUM;
    ib_rma_element element = IB_RMA_UINT64;
    uint64_t operand = 0;
    uint64_t expected = 0;

    // The others take a loop of compare-and-swaps.
    static bool is_one_step(ib_rma_operation operation) {
        return operation == IB_RMA_SUM || operation == IB_RMA_NO_OP ||
               operation == IB_RMA_COMPARE_AND_SWAP;
    }
    static Paths path_of(ib_rma_operation operation) {
        return operation == IB_RMA_NO_OP ? kReadPath
               : is_one_step(operation)  ? kWritePath
                                         : kSidePath;
    }
};

// Small operations that share a registered buffer, a doorbell and a completion.
class Batch final : public AppendableOperation, public Completion, public RdmaWork {
public:
    static constexpr size_t kBytes = 8192;

    // It takes up to `bytes`, at most kBytes.
    Batch(RdmaQueue& queue, SendBuffer& buffer, size_t bytes)
        : data_(buffer.data()), bytes_(bytes), queue_(queue), buffer_(buffer) {}

    bool is_empty() const { return count_ == 0; }
    // The bytes that one more operation may have.
    size_t room() const { return count_ < kEntries ? bytes_ - used_ : 0; }
    // Where the last operation went, if it was a write.
    RemoteAddress final_write() const;

    const RemoteRegion& region() const { return region_; }
    // Writes and reads go to this memory. Since an operation on it is then pending, it stays
    // attached as long as the batch takes more.
    void aim_at(const RemoteRegion& region) {
        if (region.begin != region_.begin || region_.size == 0) {
            region_ = region;
            extensible_ = Verb::kAtomic;
        }
    }
    bool accepts(Block remote) const { return remote.length <= room() && region_.contains(remote); }
    // Returns where the data goes.
    std::byte* write(Block remote) {
        const bool merges = extensible_ == Verb::kWrite && remote.address == remote_end_;
        return merges ? extend(entries_[count_ - 1], remote)
                      : extend(begin_entry(Verb::kWrite, {remote.address, region_.rkey}), remote);
    }
    // With no destination, the data is for scatter_to().
    void read(Block remote, std::byte* destination) {
        if (extensible_ == Verb::kRead && remote.address == remote_end_ &&
            destination == local_end_) {
            extend(entries_[count_ - 1], remote);
        } else {
            Entry& entry = begin_entry(Verb::kRead, {remote.address, region_.rkey});
            entry.destination = destination;
            extend(entry, remote);
            has_results_ = true;
        }
        local_end_ = destination != nullptr ? destination + remote.length : nullptr;
    }
    // For a batch of nothing but reads.
    void scatter_to(const Cursor& cursor, const Layout* layout);

    // These two need room for kAtomicBytes. `old` may be null.
    static constexpr size_t kAtomicBytes = 2 * sizeof(uint64_t);
    void atomic(RemoteAddress remote, const Atomic& change, std::byte* old);
    void read_back(RemoteAddress remote);

    bool overlaps(const Footprint& footprint, Paths paths) override;
    void abandon() noexcept override;

private:
    // Enough to make the doorbell's cost vanish, yet a quarter of the usual send queue.
    static constexpr uint32_t kEntries = 32;  // and as many as a set has bits

    enum class Verb : uint8_t { kWrite, kRead, kAtomic };

    struct Entry {
        uint64_t address;
        uint32_t rkey;
        uint16_t offset;
        uint16_t length;
        std::byte* destination;
        uint64_t operand;
        uint64_t expected;
        Verb verb;
        uint8_t operation;
        uint8_t element;
    };

    // What the entries of the first so many bytes touch, so that a search can pass most batches by.
    struct Summary {
        size_t bytes = 0;
        uint32_t entries = 0;  // that need no second look
        Paths paths = 0;
        std::bitset<1024> lines;  // by a hash
    };

    Entry& begin_entry(Verb verb, RemoteAddress remote) {
        Entry& entry = entries_[count_++];
        entry.address = remote.address;
        entry.rkey = remote.rkey;
        entry.offset = static_cast<uint16_t>(used_);
        entry.length = 0;
        entry.verb = extensible_ = verb;
        return entry;
    }
    std::byte* extend(Entry& entry, Block remote) {
        entry.length += remote.length;
        remote_end_ = remote.address + remote.length;
        return data_ + std::exchange(used_, used_ + remote.length);
    }

    static Paths path_of(const Entry& entry);
    void summarize();
    static uint64_t outcome(const Entry& entry, uint64_t old);
    WorkRequest describe(const Entry& entry, Sge& piece, uint32_t max_inline) const;
    bool must_repeat(Entry& entry) const;
    bool advance(Endpoint& endpoint) override;
    void posted() override {}
    bool must_go_on();
    void completed() override;
    const char* operation() const override { return "a one-sided operation"; }

    RemoteRegion region_;
    std::byte* data_;
    size_t bytes_;
    size_t used_ = 0;
    uint64_t remote_end_ = 0;
    std::byte* local_end_ = nullptr;
    uint32_t count_ = 0;
    // Sets of entries.
    uint32_t unposted_ = 0;
    uint32_t looping_ = 0;
    bool is_looping_ = false;
    Verb extensible_ = Verb::kAtomic;  // which never merges
    bool has_results_ = false;
    RdmaQueue& queue_;
    SendBuffer& buffer_;
    Cursor scatter_;
    LayoutRef scatter_layout_;
    std::optional<Summary> summary_;       // from the first search on
    std::array<Entry, kEntries> entries_;  // filled as far as count_
};

// A small put or get that is posted in its own call. It costs less to set up than a Batch.
class LoneTransfer final : public Completion, public RdmaWork {
public:
    // A get lands in `buffer`, and is then copied to `destination`. A put has neither.
    LoneTransfer(RdmaQueue& queue, Block remote, SendBuffer* buffer, void* destination)
        : queue_(queue), remote_(remote), buffer_(buffer), destination_(destination) {}

    bool overlaps(const Footprint& footprint, Paths paths) override {
        return ((buffer_ != nullptr ? kReadPath : kWritePath) & paths) != 0 &&
               Footprint(remote_).overlaps(footprint);
    }

private:
    void completed() override;
    void abandon() noexcept override;
    const char* operation() const override { return "a one-sided operation"; }

    RdmaQueue& queue_;
    Block remote_;
    SendBuffer* buffer_;
    void* destination_;
};

// A put or get that moves the caller's memory in place.
class ZeroCopyTransfer final : public Transfer, public RdmaWork {
public:
    ZeroCopyTransfer(RdmaQueue& queue, RegionLease lease, const Layout* local, const Buffer& remote,
                     Paths path)
        : footprint(remote),
          queue_(queue),
          lease_(std::move(lease)),
          local_(local),
          remote_(remote.layout),
          path_(path) {}

    bool overlaps(const Footprint& other, Paths paths) override {
        return (path_ & paths) != 0 && footprint.overlaps(other);
    }

    const Footprint footprint;

private:
    void finished() override;
    void dropped() noexcept override;

    RdmaQueue& queue_;
    RegionLease lease_;
    LayoutRef local_;
    LayoutRef remote_;
    Paths path_;
};

}  // namespace ib_rma::rma
