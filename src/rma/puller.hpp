#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "endpoint/transfer.hpp"
#include "memory/pinned_buffer.hpp"
#include "rma/exposed.hpp"

namespace ib_rma::rma {

// Serves requests whose data stays in the origin's memory: reads the operands into a stage,
// applies them, and writes back what they fetched. It also keeps requests that have come before
// their epoch. An origin's later requests to the same window wait behind both kinds.
// It needs the service's lock.
class Puller {
public:
    using FindWindow = std::function<Exposed&(Endpoint& from, uint64_t handle)>;

    explicit Puller(FindWindow find_window) : find_window_(std::move(find_window)) {}

    // False if the stages cannot be pinned.
    bool open(const Adapter& adapter);

    // For records that carry their own operands. They are applied at once, unless they must wait.
    void serve(Endpoint& from, const RequestsFrame& frame, std::span<const std::byte> records);
    void pull(Endpoint& from, const PullFrame& frame);
    // After the window has opened an epoch.
    void resume(uint64_t window);

private:
    // One is read into while the other is applied.
    static constexpr size_t kStagesPerOrigin = 2;
    // An origin that sleeps with no receive buffer free keeps its stages, so others may add some.
    static constexpr size_t kMostStages = 16;
    using Source = std::pair<Endpoint*, uint64_t>;

    struct Job final : Transfer {
        enum class State : uint8_t { kWaiting, kReady, kApplied };

        Job(Puller& owner, Endpoint& from, const RequestsFrame& frame)
            : owner(owner), from(from), frame(frame) {}
        void finished() override;
        void failed() override { finished(); }
        void dropped() noexcept override {}

        Puller& owner;
        Endpoint& from;
        RequestsFrame frame;
        std::vector<std::byte> records;
        std::optional<OriginBuffers> loan;
        PinnedBuffer* stage = nullptr;  // operands, and then results
        State state = State::kWaiting;
    };

    Job& enqueue(Endpoint& from, const RequestsFrame& frame, std::span<const std::byte> records);
    bool can_apply(const Job& job) const;
    void apply_and_reply(Exposed& window, Endpoint& from, const RequestsFrame& frame,
                         std::span<const std::byte> records);
    bool add_stage();
    Job* next_to_stage();
    void release_stage(Job& job);
    void advance();
    void read_operands(Job& job);
    void apply_ready(Source source);
    void apply(std::unique_ptr<Job> job);

    FindWindow find_window_;
    const Adapter* adapter_ = nullptr;  // once open
    bool can_grow_ = false;
    std::deque<PinnedBuffer> stages_;
    std::vector<PinnedBuffer*> free_stages_;
    std::map<const Endpoint*, size_t> stages_held_;
    std::map<Source, std::deque<std::unique_ptr<Job>>> queues_;
    std::deque<Job*> unstaged_;  // in the order of arrival, so that no job waits for a later one
    std::deque<Source> readied_;
    std::vector<std::unique_ptr<Job>> writing_;
    bool is_advancing_ = false;
    std::array<std::byte, kPacketBytes> reply_{};
};

}  // namespace ib_rma::rma
