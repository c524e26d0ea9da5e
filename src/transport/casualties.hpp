#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <string>
#include <unordered_map>

#include "transport/handshake.hpp"

namespace ib_rma {

// A peer that can no longer be reached.
struct Casualty {
    Card card;
    int rank;
    std::string story;
    bool has_left;  // it said goodbye, so nothing was lost
};

// One broken connection stands for all that a process has with that peer, and the first story is
// the only one. Thread-safe. Entries never move or change.
class Casualties {
public:
    const Casualty& add(Casualty casualty) {
        const std::lock_guard lock(mutex_);
        const Casualty*& known = by_key_[casualty.card.key];
        if (known == nullptr) {
            known = &all_.emplace_back(std::move(casualty));
            count_.store(all_.size(), std::memory_order_release);
        }
        return *known;
    }
    bool contains(uint64_t key) {
        const std::lock_guard lock(mutex_);
        return by_key_.contains(key);
    }
    size_t count() const { return count_.load(std::memory_order_acquire); }
    const Casualty& at(size_t index) {
        const std::lock_guard lock(mutex_);
        return all_[index];
    }

private:
    std::mutex mutex_;
    std::deque<Casualty> all_;
    std::unordered_map<uint64_t, const Casualty*> by_key_;
    std::atomic<size_t> count_{0};
};

}  // namespace ib_rma
