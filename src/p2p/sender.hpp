#pragma once

#include <array>
#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>

#include "base/handle_table.hpp"
#include "endpoint/engine.hpp"
#include "endpoint/zero_copy.hpp"
#include "ib_rma/p2p.h"
#include "memory/object_pool.hpp"
#include "p2p/frames.hpp"

namespace ib_rma {

// For a message of the core's own, of which the host hears nothing.
class SendListener {
public:
    // Its buffer is free. This may come inside the send, or on the service thread.
    virtual void sent(const Endpoint* lost) = 0;

protected:
    ~SendListener() = default;
};

// The sending half of tagged messages, for one engine.
class Sender {
public:
    Sender(Engine& engine, const ZeroCopy& zero_copy, const ib_rma_host& host);
    Sender(const Sender&) = delete;
    Sender& operator=(const Sender&) = delete;
    ~Sender();

    // With no request, it sends only what can leave eagerly now, and else returns false.
    bool send(Endpoint& to, const ib_rma_buffer& data, const ib_rma_envelope& envelope,
              bool synchronous, void* request);
    // If it `wakes`, all its frames, and the answer, raise completion events.
    void send(Endpoint& to, const Buffer& data, const ib_rma_envelope& envelope,
              SendListener& listener, bool wakes);
    // The commonest case of the first, which needs no call: a standard send that fits in its work
    // request.
    static bool fits_inline(const Endpoint& to, const ib_rma_buffer& data) {
        return data.layout == nullptr && to.can_send_quickly(sizeof(EagerFrame) + data.size) &&
               to.takes_eagerly(data.size);
    }
    static void send_inline(Endpoint& to, const ib_rma_buffer& data,
                            const ib_rma_envelope& envelope) {
        const size_t size = data.size;
        alignas(kFrameAlignment) std::array<std::byte, kMaxInline> frame;  // NOLINT(*-member-init)
        copy_bytes(write_eager(frame.data(), size, envelope), to_pointer(data.address), size);
        ++to.counters().send_inline;
        to.send_quickly(frame.data(), sizeof(EagerFrame) + size);
    }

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
    // Calls visit(endpoint, envelope, size, awaits_receiver) for each that is not complete.
    template <class Visit>
    void for_each_pending(Visit visit) const {
        const auto show = [&](const Outgoing& message) { message.show(visit); };
        std::ranges::for_each(unindexed_, show);
        std::ranges::for_each(by_request_, show);
    }

private:
    using AutoUnlink = boost::intrusive::link_mode<boost::intrusive::auto_unlink>;
    using Uncounted = boost::intrusive::constant_time_size<false>;
    using ListHook = boost::intrusive::list_base_hook<AutoUnlink>;
    using IndexHook = boost::intrusive::set_base_hook<AutoUnlink>;

    // A message that had to wait, or that waits for its receiver.
    class Outgoing final : public Operation, public ListHook, public IndexHook {
    public:
        Outgoing(Sender& sender, Endpoint& to, const Buffer& data, const ib_rma_envelope& envelope,
                 bool synchronous, void* request)
            : sender_(sender),
              to_(to),
              data_(data),
              layout_(data.layout),
              envelope_(envelope),
              synchronous_(synchronous),
              request_(request) {}

        void belongs_to_core(bool wakes) {
            is_cores_ = true;
            wakes_ = wakes;
        }
        void submit();
        void stream(const ClearToSendFrame& frame);
        void copy_half(const CopyHalfFrame& frame);
        void cancel();
        void answered(const SendDoneFrame& frame);
        struct RequestKey {
            using type = const void*;  // NOLINT(readability-identifier-naming): Boost's name
            type operator()(const Outgoing& message) const { return message.request_; }
        };
        void abandon() noexcept override;
        void fail(Endpoint& to) override;
        // If it awaits an answer.
        Endpoint* awaited() const { return awaiting_ ? &to_ : nullptr; }
        void show(auto& visit) const { visit(to_, envelope_, data_.size, awaiting_); }
        uint64_t take_handle() { return handle_ = sender_.handles_.add(*this); }

    private:
        bool advance(Endpoint& to) override;
        void posted() override;
        void finish(void (*tell_host)(void* request));
        void register_data();
        bool announce();
        void begin_awaiting();
        void end_awaiting();
        RendezvousSource make_offer();
        bool is_readable_in_place() const {
            return to_.is_local() && data_.layout == nullptr &&
                   sender_.zero_copy_.suits_single_copy(data_);
        }
        bool is_readable() const { return data_region_ || is_readable_in_place(); }

        Sender& sender_;
        Endpoint& to_;
        Buffer data_;
        LayoutRef layout_;
        ib_rma_envelope envelope_;
        bool synchronous_;
        bool is_cores_ = false;  // and so its request is a SendListener
        bool wakes_ = false;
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

    // Returns where the payload goes.
    static std::byte* write_eager(std::byte* place, size_t size, const ib_rma_envelope& envelope) {
        return write_frame(place, EagerFrame{header_for<EagerFrame>(size, envelope.context),
                                             envelope.source, envelope.tag});
    }
    // `synchronous` is null, or the message that the receiver is to answer. False if there is no
    // room.
    bool send_eagerly(Endpoint& to, const Buffer& data, const ib_rma_envelope& envelope,
                      Outgoing* synchronous, bool wakes);

    Outgoing& awaited(Endpoint& from, uint64_t handle);
    void on_clear_to_send(Endpoint& from, const ClearToSendFrame& frame) {
        awaited(from, frame.sender).stream(frame);
    }
    void on_copy_half(Endpoint& from, const CopyHalfFrame& frame) {
        awaited(from, frame.sender).copy_half(frame);
    }
    void on_send_done(Endpoint& from, const SendDoneFrame& frame) {
        awaited(from, frame.sender).answered(frame);
    }

    const ZeroCopy& zero_copy_;
    const ib_rma_host& host_;
    ObjectPool<Outgoing> pool_;
    HandleTable<Outgoing> handles_;
    // Messages are indexed only once one is cancelled.
    boost::intrusive::list<Outgoing, Uncounted> unindexed_;
    boost::intrusive::multiset<Outgoing, boost::intrusive::key_of_value<Outgoing::RequestKey>,
                               Uncounted>
        by_request_;
};

}  // namespace ib_rma
