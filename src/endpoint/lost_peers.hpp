#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <string>
#include <unordered_map>

#include "endpoint/handshake.hpp"
#include "endpoint/wakeup.hpp"

namespace ib_rma {

// A peer that can no longer be reached.
struct LostPeer {
    ProcessAddress address;
    int rank;
    std::string reason;
    bool has_left;  // it said goodbye, so nothing was lost
};

// One broken endpoint stands for all that a process has with that peer, and the first reason is
// the only one. Thread-safe. Entries never move or change.
class LostPeers {
public:
    // The service thread has endpoints of its own to fail.
    explicit LostPeers(const Wakeup* wakeup = nullptr) : wakeup_(wakeup) {}

    const LostPeer& add(LostPeer loss) {
        const std::lock_guard lock(mutex_);
        const LostPeer*& known = by_key_[loss.address.key];
        if (known == nullptr) {
            known = &all_.emplace_back(std::move(loss));
            count_.store(all_.size(), std::memory_order_release);
            if (wakeup_ != nullptr) {
                wakeup_->signal();
            }
        }
        return *known;
    }
    const LostPeer* find(uint64_t key) {
        const std::lock_guard lock(mutex_);
        const auto found = by_key_.find(key);
        return found != by_key_.end() ? found->second : nullptr;
    }
    size_t count() const { return count_.load(std::memory_order_acquire); }
    const LostPeer& at(size_t index) {
        const std::lock_guard lock(mutex_);
        return all_[index];
    }

private:
    const Wakeup* wakeup_;
    std::mutex mutex_;  // innermost
    std::deque<LostPeer> all_;
    std::unordered_map<uint64_t, const LostPeer*> by_key_;
    std::atomic<size_t> count_{0};
};

}  // namespace ib_rma
