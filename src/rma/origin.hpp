#pragma once

#include <array>
#include <memory>
#include <optional>
#include <unordered_map>

#include "base/handle_table.hpp"
#include "memory/object_pool.hpp"
#include "rma/chain.hpp"
#include "rma/server.hpp"

namespace ib_rma::rma {

class Window;

// Records that wait for their frame.
class Packet final : public Gathering {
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

// Where some of a reply's data goes.
struct Fetch : FifoHook {
    uint64_t reply = 0;
    size_t size = 0;
    Cursor cursor;
    LayoutRef layout;
    std::array<RegionLease, 2> loans;  // that the target has no more use for once it has replied
    Packet* packet = nullptr;          // that was offered
};

// An operation that the target's CPU may not have applied yet.
struct Served : FifoHook {
    Served(const Footprint& footprint, Paths path, uint64_t reply)
        : footprint(footprint), path(path), reply(reply) {}

    Footprint footprint;
    Paths path;
    uint64_t reply;
};

// How far a target's work and its replies must have come.
struct Mark {
    uint64_t work = 0;
    uint64_t replies = 0;
};

struct Notice : FifoHook {
    Mark mark;
    void* request = nullptr;
};

// What the windows of one VCI share, so that each costs little.
class Origin {
public:
    Origin(Fabric& fabric, Engine& engine, Server& server, const ZeroCopy& zero_copy,
           const Settings& settings);
    Origin(const Origin&) = delete;
    Origin& operator=(const Origin&) = delete;
    ~Origin();

    Window& create_window(const ib_rma_window_spec& spec, const ib_rma_window_host& host);
    void free_window(Window& window);

    Fabric& fabric;
    Engine& engine;
    Server& server;
    const ZeroCopy& zero_copy;
    const bool pins_windows;
    const bool uses_adapter_atomics;
    const bool always_reads_back;
    const uint16_t most_bytes;  // of one message

    // Not the engine's, or chains could take every buffer from a frame that is queued before them.
    std::optional<SendBufferPool> chain_buffers;  // from the first window on
    ObjectPool<Chain> chains;
    ObjectPool<Bulk> bulks;
    ObjectPool<Packet> packets;
    ObjectPool<Fetch> fetches;
    ObjectPool<Notice> notices;
    ObjectPool<Served> served;
    HandleTable<Target> targets;

private:
    void on_reply(Endpoint& from, const ReplyFrame& frame);

    std::unordered_map<Window*, std::unique_ptr<Window>> windows_;
};

}  // namespace ib_rma::rma
