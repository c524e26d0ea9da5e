#include <pthread.h>

#include <atomic>
#include <bit>
#include <thread>

#include "api/boundary.hpp"
#include "ib_rma/process.h"
#include "transport/farewell.hpp"

using namespace ib_rma;  // NOLINT(google-build-using-namespace)

namespace {

using namespace std::chrono_literals;

// How much later than a peer's the barrier may end here.
constexpr auto kBarrierSkew = 5s;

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

bool is_among(bool (*concerns)(const ib_rma_card*, int), const Link& link) {
    const auto card = std::bit_cast<ib_rma_card>(link.peer);
    return concerns(&card, link.rank);
}

void stop_watching(Fabric& fabric) {
    for (int lane = 0; lane < fabric.lanes(); ++lane) {
        fabric.engine(lane).liveness().on_lost = nullptr;
        fabric.engine(lane).liveness().on_review.clear();
    }
}

// The launcher may never learn that a host has gone silent.
void watch_only(Fabric& fabric, bool (*is_needed)(const ib_rma_card*, int)) {
    stop_watching(fabric);
    for (int lane = 0; lane < fabric.lanes(); ++lane) {
        Liveness& liveness = fabric.engine(lane).liveness();
        liveness.on_review.emplace_back([&liveness] { liveness.watch_all(); });
        liveness.on_lost = [is_needed](const Casualty& casualty) {
            const auto card = std::bit_cast<ib_rma_card>(casualty.card);
            if (!casualty.has_left && is_needed(&card, casualty.rank)) {
                throw Error(casualty.story);
            }
        };
    }
}

}  // namespace

int ib_rma_poll_during(ib_rma_process* process, int (*barrier)(), bool (*is_hopeless)(),
                       bool (*is_needed)(const ib_rma_card*, int), int* barrier_result) {
    return guarded<int>(IB_RMA_ERROR, [&] {
        watch_only(process->fabric, is_needed);
        const BlockingCall call(barrier);
        try {
            while (!call.has_returned() && !is_hopeless()) {
                if (!process->fabric.poll_all()) {
                    std::this_thread::sleep_for(200us);
                }
            }
        } catch (...) {
            // Peers that are through first close their adapters, which is no error.
            for (const auto until = Clock::now() + kBarrierSkew;
                 !call.has_returned() && !is_hopeless();) {
                if (Clock::now() > until) {
                    throw;
                }
                std::this_thread::sleep_for(1ms);
            }
        }
        if (!call.has_returned()) {
            return 0;
        }
        *barrier_result = call.result();
        return 1;
    });
}

int ib_rma_finish_sends(ib_rma_process* process, bool (*concerns)(const ib_rma_card*, int)) {
    return guarded([&] {
        stop_watching(process->fabric);
        for (bool is_waiting = true; std::exchange(is_waiting, false);) {
            const auto await = [&](Connection& to) {
                if (!to.has_failed() && is_among(concerns, to.link())) {
                    to.watch();
                    is_waiting = true;
                }
            };
            for (const auto& lane : process->lanes) {
                lane->sender.for_each_awaited(await);
                for (const auto& connection : lane->engine.connections()) {
                    if (!connection->is_clear()) {
                        await(*connection);
                    }
                }
            }
            if (is_waiting && !process->fabric.poll_all()) {
                std::this_thread::sleep_for(200us);
            }
        }
    });
}

int ib_rma_say_goodbye(ib_rma_process* process, bool (*concerns)(const ib_rma_card*, int)) {
    return guarded([&] {
        stop_watching(process->fabric);
        say_goodbye(process->fabric, std::bind_front(is_among, concerns));
    });
}
