#include "endpoint/service.hpp"

#include <poll.h>
#include <pthread.h>

#include <boost/container/static_vector.hpp>
#include <system_error>

#include "memory/library_thread.hpp"
#include "verbs/words.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

// While the application serves requests itself, the thread looks in this often instead of being
// woken by each. That is also the longest that a request waits when the application stops polling.
constexpr Clock::duration kNap = 250us;

void arm(const Adapter& adapter, ibv_cq* cq, bool& armed) {
    if (armed) {
        return;
    }
    if (const int error = ibv_req_notify_cq(cq, 0); error != 0) {
        fail("cannot ask ", adapter.describe(), " on ", host_name(),
             " for completion events: ", errno_text(error), ". Look for adapter faults in dmesg.");
    }
    armed = true;
}

// The others are either harmless or followed by a failed completion, which tells more. That
// includes IBV_EVENT_QP_FATAL, which some adapters raise when they give up on a peer.
bool is_fatal(ibv_event_type event) {
    return event == IBV_EVENT_CQ_ERR || event == IBV_EVENT_SRQ_ERR ||
           event == IBV_EVENT_DEVICE_FATAL;
}

// After reading events has failed. Any that are left would wake the thread for ever.
void check_drained(const Adapter& adapter, const char* kind) {
    if (const int error = errno; error != EAGAIN && error != EINTR) {
        fail("cannot read the ", kind, " events of ", adapter.describe(), " on ", host_name(), ": ",
             errno_text(error), ". Look for adapter faults in dmesg.");
    }
}

void take_async_events(const Adapter& adapter) {
    ibv_async_event event{};
    while (ibv_get_async_event(adapter.context(), &event) == 0) {
        const ibv_event_type type = event.event_type;
        ibv_ack_async_event(&event);
        if (is_fatal(type)) {
            fail(adapter.describe(), " on ", host_name(), " reported: ", event_text(type));
        }
    }
    check_drained(adapter, "asynchronous");
}

}  // namespace

Service::Service(const Adapter& adapter, const Rails& rails, Connector& connector,
                 ibv_comp_channel* channel, const Wakeup& wakeup, const EngineConfig& config)
    : adapter_(adapter),
      all_adapters_{&adapter},
      connector_(connector),
      channel_(channel),
      wakeup_(wakeup),
      engine_(adapter, connector, config, channel) {
    for (const auto& further : rails.adapters()) {
        all_adapters_.push_back(further.get());
    }
}

void Service::start() {
    const SignalsBlocked blocked;
    try {
        thread_ = std::thread([this] { run(); });
    } catch (const std::system_error& error) {
        fail("cannot start the service thread on ", host_name(), ": ", error.what(),
             ". Raise the limit on processes (ulimit -u).");
    }
}

void Service::stop() noexcept {
    if (thread_.joinable()) {
        stopping_ = true;
        wakeup_.signal();
        thread_.join();
    }
}

bool Service::serve() {
    if (failed_.load(std::memory_order_acquire)) [[unlikely]] {
        throw Error(failure_);
    }
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || !engine_.poll()) {
        return false;
    }
    application_served_.store(true, std::memory_order_relaxed);
    return true;
}

void Service::run() {
    const LibraryThread ours;
    pthread_setname_np(pthread_self(), "ib-rma-service");
    try {
        serve_until_stopped();
    } catch (const std::exception& error) {
        failure_ = error.what();
        failed_.store(true, std::memory_order_release);
    }
    while (!stopping_) {
        pollfd descriptor{wakeup_.fd(), POLLIN, 0};
        poll(&descriptor, 1, -1);
        wakeup_.clear();
    }
}

void Service::serve_until_stopped() {
    while (!stopping_) {
        const bool napping = application_served_.exchange(false, std::memory_order_relaxed);
        // Armed before the last look, so that nothing slips in between that and the sleep.
        arm(adapter_, connector_.cq(), connector_armed_);
        if (!napping) {
            arm(adapter_, engine_.cq(), engine_armed_);
        }
        bool is_calling_roll = false;
        for (bool busy = true; busy && !stopping_;) {
            busy = connector_.progress();
            connector_.handovers().attend(busy);
            const auto held = lock();
            is_calling_roll = engine_.liveness().attend_roll_call();
            busy |= engine_.poll();
        }
        if (napping) {
            sleep(kNap);
        } else {
            sleep(is_calling_roll ? std::optional(RollCall::kInterval) : std::nullopt);
        }
        const auto held = lock();
        ++engine_.counters().service_wakeups;
    }
}

void Service::sleep(std::optional<Clock::duration> longest) {
    const Clock::time_point now = Clock::system().now();
    std::optional<Clock::time_point> until = connector_.next_timer();
    for (const std::optional<Clock::time_point> other :
         {connector_.handovers().next_timer(), longest ? std::optional(now + *longest) : until}) {
        if (other) {
            until = std::min(until.value_or(*other), *other);
        }
    }
    const std::chrono::nanoseconds wait = std::max(until.value_or(now), now) - now;
    const timespec timeout{wait / 1s, (wait % 1s).count()};

    constexpr size_t kFirstAdapter = 2;
    boost::container::static_vector<pollfd, kFirstAdapter + 1 + kMostFurtherRails> descriptors{
        {wakeup_.fd(), POLLIN, 0}, {channel_->fd, POLLIN, 0}};
    for (const Adapter* adapter : all_adapters_) {
        descriptors.push_back({adapter->context()->async_fd, POLLIN, 0});
    }
    if (ppoll(descriptors.data(), descriptors.size(), until ? &timeout : nullptr, nullptr) < 0 &&
        errno != EINTR) {
        fail("the service thread on ", host_name(), " cannot wait: ", errno_text(errno));
    }
    if (descriptors[0].revents != 0) {
        wakeup_.clear();
    }
    if (descriptors[1].revents != 0) {
        take_notifications();
    }
    for (size_t index = 0; index < all_adapters_.size(); ++index) {
        if (descriptors[kFirstAdapter + index].revents != 0) {
            take_async_events(*all_adapters_[index]);
        }
    }
    for (const pollfd& descriptor : descriptors) {
        if ((descriptor.revents & (POLLERR | POLLHUP | POLLNVAL)) != 0) {
            fail("an event descriptor of ", adapter_.describe(),
                 " is gone: the adapter was removed, or the program closed a descriptor of MPI's.");
        }
    }
}

void Service::take_notifications() {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    while (ibv_get_cq_event(channel_, &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
        (cq == engine_.cq() ? engine_armed_ : connector_armed_) = false;
    }
    check_drained(adapter_, "completion");
}

}  // namespace ib_rma
