#include "endpoint/service.hpp"

#include <poll.h>
#include <pthread.h>

#include <boost/container/static_vector.hpp>
#include <system_error>

#include "memory/library_thread.hpp"
#include "verbs/rails.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

// While the application serves requests itself, the thread looks in this often instead of being
// woken by each. That is also the longest that a request waits when the application stops polling.
constexpr Clock::duration kNap = 250us;

}  // namespace

Service::Service(std::span<const std::unique_ptr<Transport>> transports, Connector& connector,
                 const Wakeup& wakeup, const EngineConfig& config)
    : transports_(transports),
      connector_(connector),
      wakeup_(wakeup),
      engine_(*transports.front(), connector, config) {}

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

bool Service::work() {
    bool may_stall = false;
    for (bool busy = true; busy && !stopping_;) {
        busy = connector_.progress();
        connector_.handovers().attend(busy);
        const auto held = lock();
        busy |= engine_.poll();
        may_stall = engine_.keepalive().attend_stalls();
    }
    return may_stall;
}

void Service::serve_until_stopped() {
    while (!stopping_) {
        const bool napping = application_served_.exchange(false, std::memory_order_relaxed);
        // Armed before the last look, so that nothing slips in between that and the sleep.
        connector_.arm();
        if (!napping) {
            const auto held = lock();
            engine_.interface().arm();
        }
        const bool may_stall = work();
        if (napping) {
            sleep(kNap);
        } else {
            sleep(may_stall ? std::optional(Keepalive::kStallInterval) : std::nullopt);
        }
        const auto held = lock();
        ++engine_.counters().service_wakeups;
    }
}

void Service::sleep(std::optional<Clock::duration> longest) {
    const Clock::time_point now = connector_.clock().now();
    std::optional<Clock::time_point> until = connector_.next_timer();
    for (const std::optional<Clock::time_point> other :
         {connector_.handovers().next_timer(), longest ? std::optional(now + *longest) : until}) {
        if (other) {
            until = std::min(until.value_or(*other), *other);
        }
    }
    const std::chrono::nanoseconds wait = std::max(until.value_or(now), now) - now;
    const timespec timeout{wait / 1s, (wait % 1s).count()};

    boost::container::static_vector<pollfd, 1 + 2 * (1 + kMostFurtherRails)> descriptors{
        {wakeup_.fd(), POLLIN, 0}};
    for (const auto& transport : transports_) {
        for (const int descriptor : transport->event_descriptors()) {
            descriptors.push_back({descriptor, POLLIN, 0});
        }
    }
    if (ppoll(descriptors.data(), descriptors.size(), until ? &timeout : nullptr, nullptr) < 0 &&
        errno != EINTR) {
        fail("the service thread on ", host_name(), " cannot wait: ", errno_text(errno));
    }
    if (descriptors[0].revents != 0) {
        wakeup_.clear();
    }
    for (size_t index = 1; index < descriptors.size(); ++index) {
        if (descriptors[index].revents != 0) {
            transports_[(index - 1) / 2]->take_events(descriptors[index].fd);
        }
    }
    for (const pollfd& descriptor : descriptors) {
        if ((descriptor.revents & (POLLERR | POLLHUP | POLLNVAL)) != 0) {
            fail("an event descriptor of ", engine_.adapter().describe(),
                 " is gone: the adapter was removed, or the program closed a descriptor of MPI's.");
        }
    }
}

}  // namespace ib_rma
