#pragma once

#include <deque>
#include <map>
#include <vector>

#include "base/handle_table.hpp"
#include "endpoint/fabric.hpp"
#include "endpoint/transfer.hpp"
#include "memory/staging.hpp"
#include "rma/local_window.hpp"

namespace ib_rma::rma {

struct PinnedWord {
    uint64_t* word = nullptr;
    uint32_t rkey = 0;
};

// Receives the active messages for all of a process's windows, on the service VCI. Most are applied
// at once. One that has come before its epoch waits, and so does one whose operands must be pulled
// from the origin into a bounce buffer. An origin's later ones to that window wait behind both.
//
// Its functions take the service's lock, which comes after the lock of any VCI. Under it nothing
// touches another VCI, the host or the registration cache.
class Server {
public:
    explicit Server(Fabric& fabric);

    uint64_t add(LocalWindow& window);
    void remove(uint64_t handle);
    // Applies what has waited for the window's next opening, and returns that opening's number.
    uint64_t open_epoch(uint64_t handle);

    // A zero that adapters can add to, or null if no memory can be pinned. Windows share pages.
    PinnedWord take_word();
    void give_back(PinnedWord word);

    // False if there is no memory to read operands into.
    bool prepare_to_pull();

    // What the first window found out about the adapter.
    enum class Atomics { kUntested, kWorking, kUnusable };
    std::atomic<Atomics> atomics;

private:
    static constexpr size_t kBounceBytes = 2 * kMostPulled;  // operands, and then results
    // One is read into while the other is applied. An origin that sleeps may keep both.
    static constexpr size_t kBounceBuffersPerOrigin = 2;
    using Source = std::pair<Endpoint*, uint64_t>;

    // A message that waits.
    struct Job final : Transfer {
        enum class State : uint8_t { kWaiting, kReady, kApplied };

        Job(Server& owner, Endpoint& from, const RequestsFrame& frame)
            : owner(owner), from(from), frame(frame) {}
        void finished() override;
        void failed() override { finished(); }
        void dropped() noexcept override {}

        Server& owner;
        Endpoint& from;
        RequestsFrame frame;
        std::vector<std::byte> records;
        std::optional<OriginBuffers> buffers;
        StagingPool::Lease bounce;
        State state = State::kWaiting;
    };

    LocalWindow& window_for(Endpoint& from, uint64_t handle);
    void on_requests(Endpoint& from, const RequestsFrame& frame);
    void on_pull(Endpoint& from, const PullFrame& frame);
    Job& enqueue(Endpoint& from, const RequestsFrame& frame, std::span<const std::byte> records);
    void apply_and_reply(LocalWindow& window, Endpoint& from, const RequestsFrame& frame,
                         std::span<const std::byte> records);
    void release_bounce_buffer(Job& job);
    Job* next_to_read();
    void advance();
    void read_operands(Job& job);
    bool can_apply(const Job& job);
    void apply_ready(Source source);
    void apply(std::unique_ptr<Job> job);

    const Adapter& adapter_;
    Service& service_;
    HandleTable<LocalWindow> windows_;
    std::vector<PinnedBuffer> pages_;
    std::vector<PinnedWord> free_words_;
    StagingPool bounce_buffers_;
    bool can_pull_ = false;
    std::map<const Endpoint*, size_t> bounce_buffers_held_;
    std::map<Source, std::deque<std::unique_ptr<Job>>> queues_;
    std::deque<Job*> unread_;  // in the order of arrival, so that no job waits for a later one
    std::deque<Source> readied_;
    std::vector<std::unique_ptr<Job>> writing_;
    bool is_advancing_ = false;
    std::array<std::byte, kPacketBytes> reply_{};
};

}  // namespace ib_rma::rma
