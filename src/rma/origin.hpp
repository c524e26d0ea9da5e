#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include "base/handle_table.hpp"
#include "rma/active_message_queue.hpp"
#include "rma/batch.hpp"
#include "rma/server.hpp"
#include "rma/task.hpp"

namespace ib_rma::rma {

class Window;

// How far a target's RDMA work and its replies must have come.
struct Mark {
    uint64_t work = 0;
    uint64_t replies = 0;
};

// A request of the host's, as of MPI_Rput, that is complete at a mark.
struct PendingRequest : FifoHook {
    Mark mark;
    void* request = nullptr;
};

// The origin's side of RMA on one VCI: its windows, and what they share so that each costs little.
// All of it needs that VCI's lock, which is the host's.
class Origin {
public:
    Origin(Fabric& fabric, Engine& engine, Server& server, const ZeroCopy& zero_copy,
           const Settings& settings);
    Origin(const Origin&) = delete;
    Origin& operator=(const Origin&) = delete;
    ~Origin();

    Window& create_window(const ib_rma_window_spec& spec, const ib_rma_window_host& host);
    void free_window(Window& window);
    using Windows = std::unordered_map<Window*, std::unique_ptr<Window>>;
    const Windows& windows() const { return windows_; }

    Fabric& fabric;
    Engine& engine;
    Server& server;
    const ZeroCopy& zero_copy;
    const bool pins_windows;
    const bool uses_adapter_atomics;
    const bool always_reads_back;
    const uint16_t most_bytes;  // of one message

    // Not the engine's, or batches could take every buffer from a frame that is queued before them.
    std::optional<SendBufferPool> batch_buffers;  // from the first window on
    ObjectPool<Batch> batches;
    ObjectPool<LoneTransfer> lone_transfers;
    ObjectPool<ZeroCopyTransfer> transfers;
    ObjectPool<Packet> packets;
    ObjectPool<Fetch> fetches;
    ObjectPool<Unapplied> unapplied;
    ObjectPool<PendingRequest> requests;
    HandleTable<ActiveMessageQueue> request_queues;
    TaskQueue tasks;

private:
    void on_reply(Endpoint& from, const ReplyFrame& frame);

    Windows windows_;
};

}  // namespace ib_rma::rma
