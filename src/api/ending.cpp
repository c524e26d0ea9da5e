#include <pthread.h>

#include <atomic>
#include <bit>
#include <set>

#include "api/boundary.hpp"
#include "endpoint/disconnect.hpp"
#include "ib_rma/process.h"

using namespace ib_rma;  // NOLINT(google-build-using-namespace)

namespace {

using namespace std::chrono_literals;

// How much later than a peer's the barrier may end here.
constexpr auto kBarrierSkew = 5s;
// A shorter wait is not worth an endpoint.
constexpr auto kLongWait = 1s;

// A call that blocks in the kernel, on a thread of its own, which is cancelled if need be.
class BlockingCall {
public:
    explicit BlockingCall(int (*call)()) : call_(call) {
        const SignalsBlocked blocked;
        if (const int error = pthread_create(&thread_, nullptr, run, this); error != 0) {
            fail("cannot start a thread on ", host_name(), ": ", errno_text(error),
                 ". Raise the limit on processes (ulimit -u).");
        }
    }
    BlockingCall(const BlockingCall&) = delete;
    BlockingCall& operator=(const BlockingCall&) = delete;
    ~BlockingCall() {
        if (!has_returned_) {
            pthread_cancel(thread_);
        }
        pthread_join(thread_, nullptr);
    }

    bool has_returned() const { return has_returned_; }
    int result() const { return result_; }

private:
    static void* run(void* argument) {
        auto& self = *static_cast<BlockingCall*>(argument);
        self.result_ = self.call_();
        self.has_returned_ = true;
        return nullptr;
    }

    int (*call_)();
    pthread_t thread_{};
    int result_ = 0;
    std::atomic<bool> has_returned_{false};
};

using HostsTest = bool (*)(const ib_rma_address*, int rank);

bool passes(HostsTest test, const ProcessAddress& peer, int rank) {
    const auto address = std::bit_cast<ib_rma_address>(peer);
    return test(&address, rank);
}

bool is_among(HostsTest concerns, const Endpoint& endpoint) {
    return passes(concerns, endpoint.peer(), endpoint.rank());
}

void stop_watching(Fabric& fabric) {
    for (int vci = 0; vci < fabric.vcis(); ++vci) {
        fabric.engine(vci).keepalive().on_lost = nullptr;
        fabric.engine(vci).keepalive().on_review.clear();
    }
}

// Tells peers, once each, that this process will post no more receives.
class FinalizingNotices {
public:
    void send(Endpoint& to) {
        if (told_.insert(&to).second) {
            const EngineGuard guard(to.engine().handover());
            to.send_frame(FinalizingFrame{});
        }
    }

private:
    std::set<const Endpoint*> told_;
};

// The launcher may never learn that a host has gone silent, and cannot be asked during its barrier.
// So each rank probes the next, and the goodbyes of those who give up spread along that ring.
class BarrierKeepalive {
public:
    BarrierKeepalive(Fabric& fabric, const ib_rma_barrier& barrier, FinalizingNotices& notices)
        : fabric_(fabric), notices_(notices) {
        stop_watching(fabric);
        for (int vci = 0; vci < fabric.vcis(); ++vci) {
            Keepalive& keepalive = fabric.engine(vci).keepalive();
            keepalive.on_review.emplace_back([&keepalive] { keepalive.watch_all(); });
            keepalive.on_lost = [this, &barrier](const LostPeer& loss) {
                if (passes(barrier.is_member, loss.address, loss.rank)) {
                    note(loss);
                }
            };
        }
        fabric.engine(0).keepalive().on_review.emplace_back([this, &barrier] { review(barrier); });
    }
    BarrierKeepalive(const BarrierKeepalive&) = delete;
    BarrierKeepalive& operator=(const BarrierKeepalive&) = delete;
    ~BarrierKeepalive() { stop_watching(fabric_); }

    // A member that will never come, once that is sure.
    const LostPeer* absentee() const {
        return Clock::system().now() >= sure_at_ ? absentee_ : nullptr;
    }

private:
    void review(const ib_rma_barrier& barrier) {
        if (Clock::system().now() >= greet_at_) {
            // Probes alone would not make it say goodbye to this rank.
            notices_.send(fabric_.engine(0).connect(std::bit_cast<ProcessAddress>(*barrier.next),
                                                    barrier.next_rank, 0));
        }
    }

    void note(const LostPeer& loss) {
        // Members that are through close their adapters with no goodbye.
        const Clock::time_point sure_at =
            Clock::system().now() + (loss.has_left ? 0s : kBarrierSkew);
        if (sure_at < sure_at_) {
            sure_at_ = sure_at;
            absentee_ = &loss;
        }
    }

    Fabric& fabric_;
    FinalizingNotices& notices_;
    Clock::time_point greet_at_ = Clock::system().now() + kLongWait;
    const LostPeer* absentee_ = nullptr;
    Clock::time_point sure_at_ = Clock::time_point::max();
};

bool may_take_more(const Endpoint& peer) {
    return !peer.has_failed() && !peer.peer_has_taken_all;
}

// Those of these peers that have yet to take something.
std::set<Endpoint*> awaited_receivers(ib_rma_process& process, const PeerTest& concerns) {
    std::set<Endpoint*> found;
    const auto note = [&](Endpoint& to) {
        if (may_take_more(to) && concerns(to)) {
            found.insert(&to);
        }
    };
    for (const auto& vci : process.vcis) {
        const EngineGuard guard(vci->engine.handover());
        vci->sender.for_each_awaited(note);
        for (Endpoint& endpoint : vci->engine.endpoints()) {
            if (!endpoint.is_clear()) {
                note(endpoint);
            }
        }
    }
    return found;
}

// Watches the peers of unfinished messages, and tells whether there is one.
bool watch_messages(ib_rma_process& process, const PeerTest& concerns) {
    bool found = false;
    for (Endpoint* to : awaited_receivers(process, concerns)) {
        const EngineGuard guard(to->engine().handover());
        to->watch();
        found = true;
    }
    for (const auto& vci : process.vcis) {
        const EngineGuard guard(vci->engine.handover());
        vci->receiver.fetcher().for_each_awaited([](Endpoint& from, const auto&) { from.watch(); });
        found |= !vci->receiver.fetcher().is_idle();
    }
    return found;
}

// Requests may have been freed at both ends, and ranks close their adapters right after the
// barrier. So each enters it only when its messages are with their receivers, or are unwanted.
class LastSends {
public:
    LastSends(ib_rma_process& process, const PeerTest& is_member, FinalizingNotices& notices)
        : fabric_(process.fabric),
          is_member_(is_member),
          receivers_(awaited_receivers(process, is_member)) {
        // The service VCI serves RMA, and answers no notice.
        std::erase_if(receivers_, [](Endpoint* to) { return to->remote_vci() == kServiceVci; });
        for (Endpoint* to : receivers_) {
            notices.send(*to);
        }
    }

    bool have_arrived() {
        std::erase_if(receivers_, [](Endpoint* to) {
            const EngineGuard guard(to->engine().handover());
            return !may_take_more(*to);
        });
        if (receivers_.empty() && !unflushed_) {
            unflushed_ = endpoints_to_close(fabric_, is_member_);
        }
        return unflushed_ && try_flush(*unflushed_, &Counters::final_flushes);
    }

private:
    Fabric& fabric_;
    PeerTest is_member_;
    std::set<Endpoint*> receivers_;
    std::optional<std::vector<Endpoint*>> unflushed_;
};

void answer_finalizing_peers(ib_rma_process& process) {
    for (const auto& vci : process.vcis) {
        const EngineGuard guard(vci->engine.handover());
        if (vci->receiver.fetcher().is_idle()) {
            for (Endpoint* peer : std::exchange(vci->engine.resources.finalizing, {})) {
                peer->send_frame(FinalizingFrame{header_for<FinalizingFrame>(0, 1)});
            }
        }
    }
}

}  // namespace

int ib_rma_poll_during(ib_rma_process* process, const ib_rma_barrier* barrier, int* result,
                       ib_rma_loss* absentee) {
    return guarded<int>(IB_RMA_ERROR, [&] {
        process->is_finalizing = true;
        FinalizingNotices notices;
        const BarrierKeepalive ring(process->fabric, *barrier, notices);
        LastSends sends(*process, std::bind_front(is_among, barrier->is_member), notices);
        std::optional<BlockingCall> call;
        while (!call || !call->has_returned()) {
            if (const LostPeer* loss = ring.absentee()) {
                *absentee = to_loss(*loss);
                return 0;
            }
            answer_finalizing_peers(*process);
            if (!call && sends.have_arrived()) {
                call.emplace(barrier->wait);
            } else if (!call && barrier->ask_launcher != nullptr) {
                barrier->ask_launcher();
            }
            process->fabric.poll_all(200us);
        }
        *result = call->result();
        if (*result == 0) {
            take_all_arrived(process->fabric, [&] { process->fabric.poll_all(10us); });
        }
        return 1;
    });
}

int ib_rma_say_goodbye(ib_rma_process* process, bool (*concerns)(const ib_rma_address*, int),
                       void (*between_polls)()) {
    return guarded([&] {
        stop_watching(process->fabric);
        const PeerTest test = std::bind_front(is_among, concerns);
        const auto poll = [&](Clock::duration pause) {
            if (between_polls != nullptr) {
                between_polls();
            }
            process->fabric.poll_all(pause);
        };
        FinalizingNotices notices;
        while (watch_messages(*process, test)) {
            // Processes that have given up on each other's messages must not wait in a circle.
            for (Endpoint* endpoint : endpoints_to_close(process->fabric, test)) {
                notices.send(*endpoint);
            }
            answer_finalizing_peers(*process);
            poll(200us);
        }
        say_goodbye(process->fabric, test, [&] { poll(10us); });
    });
}
