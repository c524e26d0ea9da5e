#pragma once

#include <deque>

#include "transport/transport.hpp"

namespace ib_rma {

// A completion queue that remembers whether its event is still to come.
class ArmableCq {
public:
    // The last two are its owner's, as Interface describes them.
    ArmableCq(const Adapter& adapter, uint32_t entries, ibv_comp_channel* channel,
              std::atomic<Arming>& arming, bool& has_event);
    ArmableCq(const ArmableCq&) = delete;
    ArmableCq& operator=(const ArmableCq&) = delete;
    ~ArmableCq() = default;

    ibv_cq* get() const { return cq_.get(); }

    void arm(Arming wanted);
    // For one who tells the adapter by other means: whether that must be done now.
    bool begin_arming(Arming wanted);
    uint32_t events_taken() const { return events_taken_; }
    void take_event();

    int poll(std::span<ibv_wc> room) const {
        const int count = poll_(get(), static_cast<int>(room.size()), room.data());
        if (count < 0) [[unlikely]] {
            refuse("poll a completion queue");
        }
        return count;
    }
    // Moves every completion to a backlog, which poll() serves first. Many drivers discard those of
    // a queue pair that is destroyed, and its receive buffers would be lost with them.
    void set_aside();
    std::deque<ibv_wc>& backlog() { return backlog_; }

private:
    static int poll_backlog(ibv_cq* cq, int most, ibv_wc* room);
    [[noreturn]] void refuse(const std::string& action) const;

    const Adapter& adapter_;
    std::atomic<Arming>& arming_;
    bool& has_event_;
    uint32_t events_taken_ = 0;
    std::deque<ibv_wc> backlog_;
    CompletionQueue cq_;
    // The driver's, unless there is a backlog, for which poll() then need not look.
    decltype(ibv_context_ops::poll_cq) poll_;
};

}  // namespace ib_rma
