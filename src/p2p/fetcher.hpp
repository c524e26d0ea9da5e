#pragma once

#include <vector>

#include "base/handle_table.hpp"
#include "endpoint/engine.hpp"
#include "endpoint/transfer.hpp"
#include "endpoint/zero_copy.hpp"
#include "memory/object_pool.hpp"
#include "p2p/frames.hpp"
#include "p2p/receive.hpp"

namespace ib_rma {

// Brings in the data of announced messages once they are matched: by RDMA read or, within a node, a
// single copy where both buffers allow it, which needs nothing of the sender, and otherwise by
// asking for data frames.
class Fetcher {
public:
    Fetcher(Engine& engine, const ZeroCopy& zero_copy, const ib_rma_host& host);
    Fetcher(const Fetcher&) = delete;
    Fetcher& operator=(const Fetcher&) = delete;
    ~Fetcher();

    void fetch(Endpoint& from, Receive& receive, const ib_rma_status& status, uint64_t sender,
               const RendezvousSource& offer);
    bool is_idle() const { return under_way_ == 0; }
    // Calls visit(endpoint, status) for each message whose sender has yet to move some of it.
    template <class Visit>
    void for_each_awaited(Visit visit) const {
        handles_.for_each(
            [&](const Incoming& message) { visit(message.from(), message.status()); });
    }

private:
    class Incoming final : public Transfer {
    public:
        Incoming(Fetcher& fetcher, Endpoint& from, Receive& receive, const ib_rma_status& status,
                 uint64_t sender, const RendezvousSource& offer)
            : Transfer(false),
              fetcher_(fetcher),
              from_(from),
              receive_(receive),
              status_(status),
              sender_(sender),
              offer_(offer),
              wanted_(receive.buffer.first(status.size)) {
            ++fetcher.under_way_;
            from.engine().handover().begin_work();
        }

        bool start_reading();
        bool start_copying();
        void half_copied(Endpoint& from, bool by_sender);
        void request_frames();
        void take(Endpoint& from, std::span<const std::byte> data);
        const ib_rma_status& status() const { return status_; }
        Endpoint& from() const { return from_; }
        void failed() override;
        void dropped() noexcept override;

    private:
        void read_data();
        bool copy(size_t offset, size_t size) const;
        void end_copying();
        void finished() override;
        void finish();
        [[noreturn]] void reject_offer(const char* what);
        void release() noexcept;

        Fetcher& fetcher_;
        Endpoint& from_;
        Receive& receive_;
        ib_rma_status status_;
        uint64_t sender_;
        RendezvousSource offer_;
        Buffer wanted_;
        MessageLease region_;
        std::vector<Run> runs_;  // the sender's layout
        RegionLease runs_region_;
        uint64_t handle_ = 0;  // while the sender may refer to it
        bool is_awaiting_ = false;
        size_t own_half_ = 0;  // while the sender copies the rest
        bool has_own_half_ = false;
        Cursor unfilled_;
    };

    Incoming& awaiting(Endpoint& from, uint64_t handle);
    void on_data(Endpoint& from, const DataFrame& frame) {
        awaiting(from, frame.receiver).take(from, payload_of(frame));
    }
    void on_half_copied(Endpoint& from, const HalfCopiedFrame& frame) {
        awaiting(from, frame.receiver).half_copied(from, frame.header.word() != 0);
    }

    const ZeroCopy& zero_copy_;
    const ib_rma_host& host_;
    ObjectPool<Incoming> pool_;
    HandleTable<Incoming> handles_;
    uint64_t tickets_ = 0;
    size_t under_way_ = 0;
};

inline void send_done(Endpoint& to, uint64_t sender, uint32_t offer_flags = 0) {
    to.send_answer(SendDoneFrame{header_for<SendDoneFrame>(), sender},
                   (offer_flags & RendezvousSource::kWakes) != 0 ? Endpoint::Route::kReceiveQueue
                                                                 : Endpoint::Route::kAny);
}

}  // namespace ib_rma
