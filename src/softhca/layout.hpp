#pragma once

// The state that processes share. The fabric is one sparse, nameless file: a Directory, then one
// window for each open device context. Others touch a window only while they hold its slot's gate.

#include <infiniband/verbs.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "softhca/sync.hpp"

namespace softhca {

constexpr uint64_t kLayoutVersion = 0x736f667468636104;  // change with any structure in this file

constexpr uint32_t kQpIndexBits = 14;  // a QP number is a slot number, then an index
constexpr uint32_t kMaxQps = 1U << kQpIndexBits;
constexpr uint32_t kSlots = 1023;     // so that no QP has the multicast number; slot 0 stays empty
constexpr uint32_t kKeyTagBits = 14;  // a key is a region index, then a tag
constexpr uint32_t kMaxRegions = 1U << (32 - kKeyTagBits);
constexpr uint32_t kRemoteKeyBit = 1;  // set in an rkey and clear in an lkey, to expose mix-ups

constexpr uint32_t kMaxSge = 16;
constexpr uint32_t kMaxQueueDepth = 32768;
constexpr uint32_t kMaxCqDepth = 131072;
constexpr uint32_t kMaxReadDepth = 16;

constexpr uint64_t kWindowSize = 1ULL << 32;
constexpr uint32_t kChunkSize = 1U << 24;  // windows are mapped in chunks; no object spans two
constexpr size_t kCacheLine = 64;

// A number that no slot could have issued leads to the empty slot.
constexpr uint32_t slot_of(uint32_t qp_number) {
    return qp_number >> kQpIndexBits < kSlots ? qp_number >> kQpIndexBits : 0;
}

// The two ends of mlx5's dynamically connected transport, which verbs calls one type.
constexpr ibv_qp_type kDcInitiator = IBV_QPT_DRIVER;
constexpr auto kDcTarget = static_cast<ibv_qp_type>(IBV_QPT_DRIVER - 1);

using Offset = uint32_t;  // within a window

// A port's identity on the fabric; 0 is no port.
using PortId = uint32_t;

// How often a context's thread looks for work that the program has posted without a call.
enum class Polling : uint8_t { Never, Often, Seldom, Prompted };

struct alignas(kCacheLine) Slot {
    RobustMutex gate;
    // Held by the tenant's engine thread. The kernel frees it before the process id can be reused.
    RobustMutex tenancy;
    pid_t pid = 0;
    uint32_t tenants = 0;        // so far
    uint32_t next_qp_index = 0;  // outlives the tenant, so that stale QP numbers stay unused
    uint32_t adapter = 0;
    bool data_in_order = false;
    bool adversarial = false;
    bool cut = false;  // nothing arrives

    alignas(kCacheLine) Doorbell doorbell;
    std::atomic<bool> async_events_pending{false};
    std::atomic<Polling> polling{Polling::Never};
    // One bit for each slot with a send that waits for a receive here.
    std::array<std::atomic<uint64_t>, (kSlots + 63) / 64> waiting_senders{};

    // Call with the gate held.
    bool has_tenant() {
        if (!tenancy.try_lock()) {
            return true;
        }
        tenancy.unlock();
        return false;
    }

    void announce_async_event() {
        async_events_pending = true;
        doorbell.ring();
    }

    // Something has arrived, so the program may soon post an answer.
    void prompt() {
        if (polling.load(std::memory_order_relaxed) != Polling::Never &&
            polling.exchange(Polling::Prompted) == Polling::Seldom) {
            doorbell.ring();
        }
    }
};

struct Directory {
    uint64_t version = kLayoutVersion;
    std::atomic<uint32_t> most_open{0};         // devices at one time
    std::array<RobustMutex, 509> atomic_units;  // indexed by adapter, modulo their prime number
    std::array<Slot, kSlots> slots;
};

struct SharedRegion {
    std::atomic<uint32_t> lkey;  // 0 while the entry is free
    uint32_t pd;
    uint32_t access;
    uint64_t iova;
    uint64_t length;
    uint64_t address;
};

struct Completion {
    ibv_wc wc;
    // Polling adds `slots` to this counter, which is in the owner's address space.
    std::atomic<uint32_t>* freed;
    uint32_t slots;
};

enum class Arming : uint8_t { None, Solicited, Any };

// A queue in the program's own memory, in the format of an mlx5 adapter.
struct Mlx5Buffer {
    uint64_t address = 0;
    uint64_t record = 0;  // the address of its doorbell record
    uint32_t entries = 0;
    uint32_t stride = 0;

    explicit operator bool() const { return record != 0; }
};

// Followed by a ring of Completions, unless they go to `mlx5`.
struct alignas(kCacheLine) SharedCq {
    RobustMutex producers;
    uint32_t depth = 0;
    uint32_t mask = 0;
    Arming arming = Arming::None;
    std::atomic<uint32_t> notifications{0};
    Mlx5Buffer mlx5;
    bool ignores_overrun = false;
    uint32_t events = 0;         // so far
    uint32_t notified_tail = 0;  // `tail` at the last event
    uint32_t urgent_tail = 0;    // `tail` after the last solicited or failed completion

    alignas(kCacheLine) std::atomic<uint32_t> tail{0};
    std::atomic<uint32_t> head{0};
    std::atomic<bool> overrun{false};

    Completion& entry(uint32_t position) {
        return reinterpret_cast<Completion*>(this + 1)[position & mask];
    }
};

// Followed by its scatter list.
struct Receive {
    uint64_t wr_id;
    uint32_t num_sge;

    ibv_sge* sges() { return reinterpret_cast<ibv_sge*>(this + 1); }
};

// Followed by a ring of Receives. The owner adds; whoever holds the gate takes. With `mlx5`, the
// holder of the gate also adds, by fetching each receive from there when a message needs it.
struct alignas(kCacheLine) SharedReceiveQueue {
    uint32_t pd = 0;
    uint32_t mask = 0;
    uint32_t stride = 0;
    std::atomic<uint32_t>* freed = nullptr;  // see Completion
    uint32_t head = 0;
    std::atomic<uint32_t> tail{0};
    std::atomic<uint32_t> limit{0};
    std::atomic<bool> limit_reached{false};
    std::atomic<bool> starved{false};
    Mlx5Buffer mlx5;
    bool linked = false;     // each entry of `mlx5` names the next, as in an SRQ
    uint16_t next = 0;       // the entry to fetch
    uint16_t unfetched = 0;  // by the doorbell record, as last read

    Receive& entry(uint32_t position) {
        return *reinterpret_cast<Receive*>(reinterpret_cast<char*>(this + 1) +
                                           size_t{position & mask} * stride);
    }
};

// Changed only under the gate, except for the atomics.
struct alignas(kCacheLine) SharedQp {
    std::atomic<ibv_qp_state> state;  // a free entry is in RESET
    std::atomic<uint32_t> events;     // one bit for each ibv_event_type not yet queued
    ibv_qp_type type;
    uint32_t pd;
    Offset receive_cq;
    Offset receive_queue;
    PortId port;
    PortId peer_port;
    uint32_t peer_qp;
    uint32_t expected_psn;
    uint32_t qkey;
    uint64_t dc_key;
    uint32_t access;
    uint32_t user_index;    // by which libmlx5 finds the queue pair of a completion
    uint32_t bytes_in_cqe;  // a message up to this size is delivered inside its completion
    ibv_mtu mtu;
    uint16_t pkey;
    uint8_t gid_type;
    uint8_t read_depth;
    uint8_t rnr_timer;
    bool established;
};

// The start of every window; queues are allocated after it.
struct alignas(kCacheLine) WindowTables {
    std::array<SharedQp, kMaxQps> qps;
    std::array<SharedRegion, kMaxRegions> regions;
};

static_assert(sizeof(Directory) <= kChunkSize && sizeof(WindowTables) <= kChunkSize);
static_assert(sizeof(SharedCq) + kMaxCqDepth * sizeof(Completion) <= kChunkSize);
static_assert(sizeof(SharedReceiveQueue) +
                  kMaxQueueDepth * (sizeof(Receive) + kMaxSge * sizeof(ibv_sge)) <=
              kChunkSize);

}  // namespace softhca
