#pragma once

#include <boost/container/small_vector.hpp>
#include <span>
#include <unordered_map>

#include "endpoint/engine.hpp"
#include "ib_rma/host.h"
#include "memory/object_pool.hpp"
#include "p2p/frames.hpp"
#include "p2p/stream.hpp"

namespace ib_rma {

// The host's own protocols: a header for one of its handlers, then data of any size, in order.
class ActiveMessages {
public:
    static constexpr size_t kMaxHeader = 4096;

    ActiveMessages(Engine& engine, const ib_rma_host& host);

    // The host's am_sent gets `request`, unless that is null.
    void send(Endpoint& to, uint8_t handler, std::span<const std::byte> header, const Buffer& data,
              void* request);
    // Sends a message that fits one frame, with no state of its own, if it can leave now.
    static bool try_send(Endpoint& to, uint8_t handler, std::span<const std::byte> header,
                         std::span<const std::byte> data);

private:
    class Outgoing final : public Operation {
    public:
        Outgoing(ActiveMessages& owner, uint8_t handler, std::span<const std::byte> header,
                 const Buffer& data, void* request)
            : owner_(owner),
              handler_(handler),
              header_(header.begin(), header.end()),
              layout_(data.layout),
              unsent_(data),
              request_(request) {}

    private:
        bool advance(Endpoint& to) override;
        void posted() override;
        void abandon() noexcept override { owner_.pool_.put(this); }
        // Nobody here waits for a message that has no request.
        void fail(Endpoint& to) override { request_ != nullptr ? Operation::fail(to) : abandon(); }

        ActiveMessages& owner_;
        uint8_t handler_;
        bool started_ = false;
        boost::container::small_vector<std::byte, 128> header_;
        LayoutRef layout_;
        Cursor unsent_;
        void* request_;
    };

    // The frames of one message are never mixed with another's, so a peer has at most one of these.
    struct Incoming {
        void* token = nullptr;
        size_t expected = 0;
        size_t capacity = 0;
        LayoutRef layout;
        Cursor unfilled;
        int handler = 0;
    };

    template <class Frame>
    void on_frame(Endpoint& from, const Frame& frame);
    void take(Endpoint& from, const ActiveMessageFrame& frame);
    void take(Endpoint& from, const ActiveMessageDataFrame& frame);
    void take(Endpoint& from, std::span<const std::byte> data);

    Engine& engine_;
    const ib_rma_host& host_;
    ObjectPool<Outgoing> pool_;
    std::unordered_map<Endpoint*, Incoming> incoming_;
};

}  // namespace ib_rma
