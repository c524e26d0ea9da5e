#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "softhca/descriptor.hpp"

namespace softhca {

// The events behind a completion channel or async_fd. The descriptor is readable while any wait.
class EventQueue {
public:
    struct Event {
        void* object;
        int type;
    };

    EventQueue();

    int fd() const { return ready_.get(); }
    bool empty();
    void push(Event event);
    // Waits for an event, unless the program made the descriptor non-blocking.
    std::optional<Event> pop();
    void acknowledge(void* object, unsigned count);
    // Drops the object's unread events, and waits until those that were read are acknowledged.
    void retire(void* object);

private:
    void clear_if_empty();

    Descriptor ready_;
    std::mutex mutex_;
    std::condition_variable acknowledged_;
    std::deque<Event> events_;
    std::unordered_map<void*, long> unacknowledged_;
};

}  // namespace softhca
