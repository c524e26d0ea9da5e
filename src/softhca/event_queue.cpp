#include "softhca/event_queue.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <chrono>

#include "softhca/report.hpp"

namespace softhca {

EventQueue::EventQueue() : ready_(eventfd(0, EFD_CLOEXEC)) {
    if (fd() < 0) {
        throw system_failure("eventfd");
    }
}

bool EventQueue::empty() {
    const std::lock_guard lock(mutex_);
    return events_.empty();
}

void EventQueue::push(Event event) {
    const std::lock_guard lock(mutex_);
    events_.push_back(event);
    eventfd_write(fd(), 1);  // for every event, so that edge-triggered epoll sees each
}

std::optional<EventQueue::Event> EventQueue::pop() {
    for (;;) {
        if (const std::lock_guard lock(mutex_); !events_.empty()) {
            const Event event = events_.front();
            events_.pop_front();
            ++unacknowledged_[event.object];
            clear_if_empty();
            return event;
        }
        if ((fcntl(fd(), F_GETFL) & O_NONBLOCK) != 0) {
            errno = EAGAIN;
            return std::nullopt;
        }
        pollfd readable{fd(), POLLIN, 0};
        poll(&readable, 1, -1);
    }
}

void EventQueue::acknowledge(void* object, unsigned count) {
    const std::lock_guard lock(mutex_);
    unacknowledged_[object] -= count;
    acknowledged_.notify_all();
}

void EventQueue::retire(void* object) {
    std::unique_lock lock(mutex_);
    if (std::erase_if(events_, [=](const Event& event) { return event.object == object; }) > 0) {
        clear_if_empty();
    }
    const auto settled = [&] { return unacknowledged_[object] <= 0; };
    if (!acknowledged_.wait_for(lock, std::chrono::seconds(5), settled)) {
        report("a destroy call is waiting for %ld event(s) to be acknowledged",
               unacknowledged_[object]);
        acknowledged_.wait(lock, settled);
    }
    unacknowledged_.erase(object);
}

void EventQueue::clear_if_empty() {
    if (events_.empty()) {
        eventfd_t count = 0;
        eventfd_read(fd(), &count);
    }
}

}  // namespace softhca
