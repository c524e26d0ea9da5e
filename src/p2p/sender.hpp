#pragma once

#include <array>
#include <boost/intrusive/list.hpp>

#include "base/handle_table.hpp"
#include "endpoint/engine.hpp"
#include "endpoint/zero_copy.hpp"
#include "ib_rma/host.h"
#include "memory/object_pool.hpp"
#include "p2p/frames.hpp"

namespace ib_rma {

// The sending half of tagged messages, for one engine.
class Sender {
public:
    Sender(Engine& engine, const ZeroCopy& zero_copy, const ib_rma_host& host);
    Sender(const Sender&) = delete;
    Sender& operator=(const Sender&) = delete;
    ~Sender();

    // Sends contiguous data eagerly, with no state of its own, if it can leave now.
    static bool try_send(Endpoint& to, const void* data, size_t size, Envelope envelope) {
        const size_t length = sizeof(EagerFrame) + size;
        if (!to.can_send_quickly(length) || !may_go_eagerly(to, size)) [[unlikely]] {
            return try_send_slowly(to, data, size, envelope);
        }
        alignas(kFrameAlignment) std::array<std::byte, kMaxInline> frame;  // NOLINT(*-member-init)
        copy_bytes(write_eager(to, frame.data(), size, envelope), data, size);
        ++to.counters().send_inline;
        to.send_quickly(frame.data(), length);
        return true;
    }

    void send(Endpoint& to, const Buffer& data, Envelope envelope, bool synchronous, void* request);

    // The request then ends with no receive: as cancelled, or as sent if it is too late for that.
    void cancel(const void* request);

    // Calls visit(endpoint) for each message that awaits its receiver's answer.
    template <class Visit>
    void for_each_awaited(Visit visit) const {
        handles_.for_each([&](const Outgoing& message) {
            if (Endpoint* to = message.awaited()) {
                visit(*to);
            }
        });
    }

private:
    using CancelHook = boost::intrusive::list_base_hook<
        boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

    // A message that had to wait, or that waits for its receiver.
    class Outgoing final : public Operation, public CancelHook {
    public:
        Outgoing(Sender& sender, Endpoint& to, const Buffer& data, Envelope envelope,
                 bool synchronous, void* request)
            : sender_(sender),
              to_(to),
              data_(data),
              layout_(data.layout),
              envelope_(envelope),
              synchronous_(synchronous),
              request_(request) {}

        // Before it is submitted, since the service thread may not use the registration cache.
        void register_data();
        void stream(const ClearToSendFrame& frame);
        void cancel();
        void answered(const SendDoneFrame& frame);
        const void* request() const { return request_; }
        void abandon() noexcept override;
        void fail(Endpoint& to) override;
        // If it awaits an answer.
        Endpoint* awaited() const { return awaiting_ ? &to_ : nullptr; }

    private:
        bool advance(Endpoint& to) override;
        void posted() override;
        void finish(void (*tell_host)(void* request));
        bool send_eagerly();
        bool announce();
        Offer make_offer();

        Sender& sender_;
        Endpoint& to_;
        Buffer data_;
        LayoutRef layout_;
        Envelope envelope_;
        bool synchronous_;
        bool awaiting_ = false;
        bool has_started_ = false;
        bool is_withdrawn_ = false;  // from the backlog, where it stays until its turn
        void* request_;
        uint64_t handle_ = 0;    // once the receiver has to answer
        uint64_t receiver_ = 0;  // once it has asked for data frames
        Cursor unsent_;
        MessageLease data_region_;
        RegionLease runs_region_;
    };

    static bool may_go_eagerly(const Endpoint& to, size_t size) {
        return size <= to.eager_limit() && to.has_credit(credit_for(size));
    }
    // Returns where the payload goes.
    static std::byte* write_eager(Endpoint& to, std::byte* place, size_t size, Envelope envelope) {
        to.spend_credit(credit_for(size));
        return write_frame(place, EagerFrame{header_for<EagerFrame>(size, envelope.context),
                                             envelope.source, envelope.tag});
    }
    [[gnu::noinline]] static bool try_send_slowly(Endpoint& to, const void* data, size_t size,
                                                  Envelope envelope);
    static void commit_eager(Endpoint& to);

    Outgoing& awaited(Endpoint& from, uint64_t handle);
    void on_clear_to_send(Endpoint& from, const ClearToSendFrame& frame);
    void on_send_done(Endpoint& from, const SendDoneFrame& frame);

    const ZeroCopy& zero_copy_;
    const ib_rma_host& host_;
    ObjectPool<Outgoing> pool_;
    HandleTable<Outgoing> handles_;
    // Oldest first. Only the application's thread changes it.
    boost::intrusive::list<Outgoing, boost::intrusive::constant_time_size<false>> uncancelled_;
};

}  // namespace ib_rma
