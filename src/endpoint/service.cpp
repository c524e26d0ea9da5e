#include "endpoint/service.hpp"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <system_error>

#include "memory/library_thread.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

// While the application serves requests itself, the thread looks in this often instead of being
// woken by each. That is also the longest that a request waits when the application stops polling.
constexpr Clock::duration kNap = 250us;

// On a core that it shares with a computing rank, Linux 6.12 and later let a thread that wakes run
// at once only if it has asked for a short time slice. Earlier kernels do so anyway, or ignore
// this.
void ask_for_short_slices() {
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes{};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) == 0 &&
        attributes.policy == SCHED_OTHER) {
        attributes.runtime = std::chrono::nanoseconds(100us).count();
        syscall(SYS_sched_setattr, 0, &attributes, 0);
    }
}

}  // namespace

Service::Service(Connector& connector, const SharedMemory* node, const EngineConfig& config)
    : connector_(connector), wakeup_(connector.wakeup()), node_(node), engine_(connector, config) {}

void Service::attach(std::span<const std::unique_ptr<Transport>> transports,
                     uint32_t dc_initiators) {
    engine_.attach(*transports.front(), dc_initiators);
    transports_ = transports;
}

void Service::start() {
    stopping_ = false;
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
    ask_for_short_slices();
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

std::optional<Clock::time_point> Service::work() {
    std::optional<Clock::time_point> next;
    for (bool busy = true; busy && !stopping_;) {
        busy = connector_.progress();
        for (Handover* handover : handovers_) {
            busy |= handover->attend();
        }
        const auto held = lock();
        engine_.keepalive().attend();
        busy |= engine_.serve();
        next = engine_.next_timer();
        if (engine_.keepalive().needs_timer()) {
            next = earlier(next, connector_.clock().now() + Keepalive::kStallInterval);
        }
    }
    return next;
}

void Service::serve_until_stopped() {
    descriptors_ = {{wakeup_.fd(), POLLIN, 0}};
    for (const auto& transport : transports_) {
        for (const int descriptor : transport->event_descriptors()) {
            descriptors_.push_back({descriptor, POLLIN, 0});
        }
    }
    descriptors_.push_back({node_ != nullptr ? node_->descriptor() : -1, POLLIN, 0});
    for (Handover* handover : handovers_) {
        descriptors_.push_back({handover->alarm().fd(), POLLIN, 0});
    }
    descriptors_.push_back({inquiries_.descriptor(), POLLIN, 0});
    while (!stopping_) {
        const bool napping = application_served_.exchange(false, std::memory_order_relaxed);
        // Armed before the last look, so that nothing slips in between that and the sleep.
        connector_.arm();
        if (!napping) {
            const auto held = lock();
            engine_.arm(Arming::kAll);
        }
        const std::optional<Clock::time_point> next = work();
        sleep(napping ? earlier(next, connector_.clock().now() + kNap) : next);
        const auto held = lock();
        ++engine_.counters().service_wakeups;
    }
}

std::string Service::ask_engines() {
    for (Handover* handover : handovers_) {
        handover->engine().inquiry.ask();
        handover->note_mail();
    }
    const auto has_answered = [](Handover* each) {
        return each->engine().inquiry.answer().has_value();
    };
    const Clock::time_point deadline = connector_.clock().now() + Inquiries::kPatience;
    while (work(), !stopping_ && connector_.clock().now() < deadline &&
                       !std::ranges::all_of(handovers_, has_answered)) {
        std::this_thread::sleep_for(kNap);
    }
    std::string text;
    for (Handover* handover : handovers_) {
        text += handover->engine().inquiry.answer().value_or(
            concat("ib-rma: VCI ", int{handover->engine().config().vci},
                   " is in an MPI call that does not poll.\n"));
    }
    return text;
}

void Service::sleep(std::optional<Clock::time_point> until) {
    const Clock::time_point now = connector_.clock().now();
    const std::chrono::nanoseconds wait = std::max(until.value_or(now), now) - now;
    const timespec timeout{wait / 1s, (wait % 1s).count()};

    if (ppoll(descriptors_.data(), descriptors_.size(), until ? &timeout : nullptr, nullptr) < 0 &&
        errno != EINTR) {
        fail("the service thread on ", host_name(), " cannot wait: ", errno_text(errno));
    }
    if (descriptors_[0].revents != 0) {
        wakeup_.clear();
    }
    for (size_t index = 1; index <= 2 * transports_.size(); ++index) {
        if (descriptors_[index].revents != 0) {
            transports_[(index - 1) / 2]->take_events(descriptors_[index].fd);
        }
    }
    if (descriptors_[2 * transports_.size() + 1].revents != 0) {
        node_->clear();
    }
    if ((descriptors_.back().revents & POLLIN) != 0) {
        inquiries_.serve([this] { return ask_engines(); });
        descriptors_.back().fd = inquiries_.descriptor();
    }
    for (const pollfd& descriptor : descriptors_) {
        if ((descriptor.revents & (POLLERR | POLLHUP | POLLNVAL)) != 0) {
            fail("an event descriptor of ",
                 engine_.has_adapter() ? engine_.adapter().describe() : "ib-rma",
                 " is gone: the adapter was removed, or the program closed a descriptor of MPI's.");
        }
    }
}

}  // namespace ib_rma
