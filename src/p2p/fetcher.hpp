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

// Brings in the data of announced messages once they are matched: by RDMA read where both buffers
// allow it, which needs nothing of the sender, and otherwise by asking for data frames.
class Fetcher {
public:
    Fetcher(Engine& engine, const ZeroCopy& zero_copy, const ib_rma_host& host);
    Fetcher(const Fetcher&) = delete;
    Fetcher& operator=(const Fetcher&) = delete;
    ~Fetcher();

    void fetch(Endpoint& from, Receive& receive, const ib_rma_status& status, uint64_t sender,
               const RendezvousSource& offer);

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
            from.engine().handover().begin_work();
        }

        bool start_reading();
        void request_frames();
        void take(Endpoint& from, std::span<const std::byte> data);
        Endpoint& from() const { return from_; }
        void failed() override;
        void dropped() noexcept override;

    private:
        void read_data();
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
        uint64_t handle_ = 0;  // while data frames are expected
        Cursor unfilled_;
    };

    void on_data(Endpoint& from, const DataFrame& frame);

    const ZeroCopy& zero_copy_;
    const ib_rma_host& host_;
    ObjectPool<Incoming> pool_;
    HandleTable<Incoming> handles_;
};

inline void send_done(Endpoint& to, uint64_t sender, uint32_t offer_flags = 0) {
    to.send_answer(SendDoneFrame{header_for<SendDoneFrame>(), sender},
                   (offer_flags & RendezvousSource::kWakes) != 0 ? Endpoint::Route::kReceiveQueue
                                                                 : Endpoint::Route::kAny);
}

}  // namespace ib_rma
