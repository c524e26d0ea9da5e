#pragma once

#include <boost/intrusive/list.hpp>

#include "ib_rma/coll.h"
#include "p2p/receiver.hpp"
#include "p2p/sender.hpp"

namespace ib_rma::coll {

// Something that joins a list when it can go on, so that no poll searches for it.
class Waiter : public boost::intrusive::list_base_hook<
                   boost::intrusive::tag<Waiter>,
                   boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
public:
    using List = boost::intrusive::list<Waiter, boost::intrusive::base_hook<list_base_hook>,
                                        boost::intrusive::constant_time_size<false>>;

    void wake() {
        if (ready != nullptr && !is_linked()) {
            ready->push_back(*this);
        }
    }

    List* ready = nullptr;  // null while its caller resumes it
};

// The messages of a VCI's collectives that are not SmallMessages. They use
// the protocols of any other message, but no request of the host's.
class TaggedMessages {
    struct Transfer : FifoHook {
        Transfer(Waiter& waiter, Endpoint& peer) : waiter(waiter), peer(peer) {}
        void end(const Endpoint* lost);

        Waiter& waiter;
        Endpoint& peer;
        bool is_over = false;
        bool has_failed = false;
    };
    struct Outgoing final : SendListener, Transfer {
        using Transfer::Transfer;
        void sent(const Endpoint* lost) override { end(lost); }
    };
    struct Incoming final : CoreReceive, Transfer {
        using Transfer::Transfer;
        ib_rma_status status{};
    };

public:
    // Those of one call that are under way, oldest first.
    struct InFlight {
        const Endpoint* awaited() const {
            const auto first_of = [](const auto& transfers) -> const Endpoint* {
                const auto found = std::find_if(transfers.begin(), transfers.end(),
                                                [](const Transfer& each) { return !each.is_over; });
                return found != transfers.end() ? &found->peer : nullptr;
            };
            return first_of(receives) != nullptr ? first_of(receives) : first_of(sends);
        }

        Fifo<Outgoing> sends;
        Fifo<Incoming> receives;
        int send_count = 0;
        int receive_count = 0;
    };

    // `context_bits` mark a collective's context. `failure_bits` of a tag do not affect matching.
    TaggedMessages(Engine& engine, Sender& sender, Receiver& receiver, uint32_t context_bits,
                   uint32_t failure_bits)
        : engine_(engine),
          sender_(sender),
          receiver_(receiver),
          context_bits_(context_bits),
          failure_bits_(static_cast<int32_t>(failure_bits & INT32_MAX)) {}

    Endpoint& endpoint_of(const ib_rma_rank_map& map, int rank) const;

    // These move the call's source and destination, and wake the waiter when they end.
    void send(Endpoint& to, const ib_rma_coll_call& call, Waiter& waiter, InFlight& in_flight);
    void receive(Endpoint& from, const ib_rma_coll_call& call, Waiter& waiter, InFlight& in_flight);
    // In place of receive(), where the caller waits for nothing else: true if a short message has
    // come.
    bool take(Endpoint& from, ib_rma_coll_call& call, int looks);
    // True once no more than so many are left. A lost peer throws, on the application's thread.
    bool finish_all_but(InFlight& in_flight, int sends, int receives, ib_rma_coll_call& call);

    // Checks on the peers that receives wait for, or only on one. The sender does so for the sends.
    void watch_sources(const InFlight& in_flight, const Endpoint* only) const;
    void abandon(InFlight& in_flight) noexcept;

private:
    void check(ib_rma_coll_call& call, const ib_rma_status& status, size_t room) const;
    bool has_ended(const Transfer& transfer) const;
    void report_loss(const Endpoint& peer) const;

    Engine& engine_;
    Sender& sender_;
    Receiver& receiver_;
    uint32_t context_bits_;
    int32_t failure_bits_;
    ObjectPool<Outgoing> sends_;
    ObjectPool<Incoming> receives_;
};

}  // namespace ib_rma::coll
