// The way to the ranks of this node: a segment that they all map, with an inbox for each VCI.
//
// It is no Transport. That has keys, completions and a receive queue that must not run dry, none
// of which memory needs, and its packets would be copied a third time.
#pragma once

#include <sys/types.h>

#include <array>
#include <optional>

#include "base/layout.hpp"
#include "memory/file_descriptor.hpp"
#include "transport/transport.hpp"

namespace ib_rma {

// What all senders of a node write to, in place of a receive queue. It starts as zeros.
//
// One compare-and-swap gives a sender the next descriptor and its share of `data`. Nothing but a
// stamp is ever written where the receiver polls, so it has nothing to clear.
struct Inbox {
    static constexpr size_t kApart = 128;  // processors fetch cache lines in pairs
    static constexpr uint32_t kDescriptors = 1024;
    static constexpr uint32_t kDataBytes = 256 << 10;
    static constexpr size_t kRings = 48;
    static constexpr size_t kRingSize = 32 << 10;

    // Both count round.
    struct alignas(8) Position {
        uint32_t descriptors;
        uint32_t bytes;
    };
    struct Writer {
        uint16_t index;  // in the node
        uint8_t vci;
    };
    struct alignas(64) Descriptor {
        static constexpr uint32_t claimed(uint32_t number) { return 2 * number + 1; }
        static constexpr uint32_t published(uint32_t number) { return 2 * number + 2; }

        std::atomic<uint32_t> stamp;
        uint16_t writer_index;
        uint8_t writer_vci;
        uint8_t short_length;  // 0 if the packet is in `data`
        union {
            alignas(8) std::array<std::byte, 56> packet;
            struct {
                uint32_t position, length;
            } in_data;
        };
    };
    struct RingMemory {
        alignas(4096) std::array<std::byte, kRingSize + 2048> bytes;
        alignas(kApart) std::atomic<uint64_t> emptied;  // stands for the ring's credit
    };

    alignas(kApart) std::atomic<Position> tail;
    alignas(kApart) std::atomic<Position> head;
    alignas(kApart) std::atomic<Arming> arming;
    std::atomic<bool> has_event;
    std::atomic<bool> has_nudge;
    // Names the long message whose second half nobody has begun to copy.
    alignas(kApart) std::atomic<uint64_t> open_half;
    alignas(4096) std::array<Descriptor, kDescriptors> descriptors;
    std::array<std::byte, kDataBytes> data;
    std::array<RingMemory, kRings> rings;
};
static_assert(sizeof(Inbox::Descriptor) == 64 && std::atomic<Inbox::Position>::is_always_lock_free);

// Orders earlier stores before later loads. ThreadSanitizer refuses the standard's fence.
inline void full_fence() {
    __sync_synchronize();
}

class InboxWriter {
public:
    InboxWriter() = default;
    InboxWriter(Inbox& inbox, Inbox::Writer own) : inbox_(&inbox), own_(own) {}

    Inbox& inbox() const { return *inbox_; }
    // Room for a packet of whole words, or null if there is none. Later packets of all senders wait
    // until it is published.
    std::byte* claim(uint32_t length);
    void publish() const {
        inbox_->descriptors[number_ % Inbox::kDescriptors].stamp.store(
            Inbox::Descriptor::published(number_), std::memory_order_release);
    }

private:
    Inbox* inbox_ = nullptr;
    Inbox::Position head_{};  // as last seen
    uint32_t number_ = 0;
    Inbox::Writer own_{};
};

class InboxReader {
public:
    InboxReader() = default;  // nothing ever arrives
    explicit InboxReader(Inbox& inbox) : inbox_(&inbox), next_(inbox.descriptors.data()) {}

    Inbox* inbox() const { return inbox_; }
    bool has_arrived() const { return next_->stamp.load(std::memory_order_acquire) == awaited_; }
    // Whether the next is still being written.
    bool is_claimed() const { return next_->stamp.load(std::memory_order_acquire) == awaited_ - 1; }
    // How many packets have been claimed, and how many taken. Both count round.
    uint32_t claimed() const { return inbox_->tail.load().descriptors; }
    uint32_t taken() const { return head_.descriptors; }
    bool has_unread() const { return claimed() != taken(); }
    Inbox::Writer writer() const { return {next_->writer_index, next_->writer_vci}; }
    // Passes the next packet, which stays valid until release().
    std::span<const std::byte> take();
    void release() const { inbox_->head.store(head_, std::memory_order_release); }

private:
    static inline const Inbox::Descriptor kNever{};

    Inbox* inbox_ = nullptr;
    const Inbox::Descriptor* next_ = &kNever;
    uint32_t awaited_ = Inbox::Descriptor::published(0);
    Inbox::Position head_{};
};

// One process's view of the segment. Thread-safe.
class SharedMemory {
public:
    // What a process tells its node.
    struct alignas(64) Resident {
        uint64_t key;
        int rank;
        bool takes_eager;
        std::atomic<bool> has_left;
        pid_t pid;
        uint64_t pid_namespace;  // in another, that number names some other process
    };
    struct Config {
        void* memory = nullptr;  // of bytes_for(), zero at first and aligned to a page
        int index = 0;
        int ranks = 1;
        int vcis = 1;
    };

    static size_t bytes_for(int ranks, int vcis);

    // The others may look only once they have all come this far.
    SharedMemory(const Config& config, uint64_t key, int rank, bool takes_eager);
    SharedMemory(const SharedMemory&) = delete;
    SharedMemory& operator=(const SharedMemory&) = delete;
    ~SharedMemory() { residents_[own_index()].has_left = true; }

    int own_index() const { return config_.index; }
    int ranks() const { return config_.ranks; }
    int vcis() const { return config_.vcis; }
    const Resident& resident(int index) const { return residents_[index]; }
    std::optional<int> find(uint64_t key) const;
    Inbox& inbox(int index, int vci) const { return inboxes_[index * config_.vcis + vci]; }

    bool is_dead(int index) const;
    // One copy between this process's memory and another's, by cross-memory attach. False if the
    // system forbids that, or cannot reach all of it.
    bool read(int index, const Buffer& here, uintptr_t there);
    bool write(int index, Block here, uintptr_t there);
    bool may_copy(int index) const { return !is_out_of_reach_[index]; }

    // Makes that process's descriptor() readable, until its clear().
    void signal(int index) const;
    int descriptor() const { return socket_.get(); }
    void clear() const;

private:
    bool shares_pids_with(int index) const;
    bool copy(int index, const Buffer& here, uintptr_t there, bool writes);

    Config config_;
    Resident* residents_;
    Inbox* inboxes_;
    std::vector<std::atomic<bool>> is_out_of_reach_;
    FileDescriptor socket_;
};

}  // namespace ib_rma
