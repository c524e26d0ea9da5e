#include "endpoint/credit.hpp"

#include <algorithm>

namespace ib_rma {

CreditPool::CreditPool(Interface& interface, const Clock& clock, Counters& counters,
                       uint32_t reserve, uint32_t most_extra)
    : interface_(interface),
      clock_(clock),
      counters_(counters),
      committed_(static_cast<int>(reserve)),
      most_extra_(static_cast<int>(most_extra)) {
    cover(reserve);
}

void CreditPool::cover(uint32_t buffers) {
    constexpr uint32_t kSlab = 64;
    while (interface_.shares_receive_buffers() && can_grow_ &&
           interface_.receive_buffers() < buffers) {
        const uint32_t before = interface_.receive_buffers();
        can_grow_ = interface_.add_receive_buffers(kSlab);
        counters_.receive_buffers_added += interface_.receive_buffers() - before;
    }
}

void CreditPool::add_connection() {
    committed_ += kFirstWindow + kOverdraft;
    cover(committed_ + extra_);
}

// In a pool that cannot cover all first windows, most of them are unused at any moment.
int CreditPool::spare() const {
    const auto buffers = static_cast<int>(interface_.receive_buffers());
    const int promised = can_grow_ ? committed_ : std::min(committed_, buffers / 2);
    return std::max(0, std::min(buffers - promised, most_extra_) - extra_);
}

int CreditPool::change_for(const Credit& credit, bool is_hungry, bool is_connected) {
    const int window = credit.window;
    // A wider window also means fewer packets of credit, but that is not worth pinning for.
    int wanted = std::max(window, std::min(2 * window, is_hungry      ? kWidestWindow
                                                       : is_connected ? kWidestUnasked
                                                                      : 0));
    if (!interface_.shares_receive_buffers()) {
        const int own_buffers = static_cast<int>(interface_.receive_buffers()) - 2 * kOverdraft;
        return std::max(0, std::min({wanted, own_buffers, kFirstWindow + most_extra_}) - window);
    }
    if (is_hungry && wanted > window) {
        cover(committed_ + std::min(extra_ + wanted - window, most_extra_));
        if (spare() < wanted - window) {
            narrow_idle();
        }
    }
    // Those who have more than their share make room for the others.
    const int share = (extra_ + spare()) / std::max(1, static_cast<int>(holders_.size()));
    wanted = std::min(wanted, kFirstWindow + share);
    return std::clamp(wanted - window, -std::max(0, credit.owed - 1), spare());
}

void CreditPool::resize(Credit& credit, int change) {
    credit.window = static_cast<int16_t>(credit.window + change);
    credit.owed = static_cast<int16_t>(credit.owed + change);
    credit.alarm = static_cast<int16_t>(credit.window / 4);
    extra_ += change;
}

uint32_t CreditPool::collect(Credit& credit, const uint16_t& packets, bool is_hungry,
                             bool is_connected) {
    if (credit.owed <= 0) {
        return 0;
    }
    // It counts among the holders while its share is worked out.
    const auto own = [&] { return std::ranges::find(holders_, &credit, &Holder::credit); };
    if (credit.window == kFirstWindow) {
        if (!is_hungry && !is_connected) {
            resize(credit, 0);
            return std::exchange(credit.owed, 0);
        }
        holders_.push_back({&credit, &packets, 0});
    }
    own()->seen = packets - 1;
    resize(credit, change_for(credit, is_hungry, is_connected));
    if (credit.window == kFirstWindow) {
        holders_.erase(own());
    }
    return std::exchange(credit.owed, 0);
}

// An idle peer is not told. What it still holds is kept back from what it is owed later.
void CreditPool::narrow_idle() {
    constexpr std::chrono::milliseconds kIdleTime{20};
    if (const Clock::time_point now = clock_.now(); now >= narrow_at_) {
        narrow_at_ = now + kIdleTime;
        std::erase_if(holders_, [this](Holder& holder) {
            const bool is_idle = std::exchange(holder.seen, *holder.packets) == *holder.packets;
            if (is_idle) {
                resize(*holder.credit, kFirstWindow - holder.credit->window);
            }
            return is_idle;
        });
    }
}

void CreditPool::reset(Credit& credit) {
    std::erase_if(holders_, [&](const Holder& holder) { return holder.credit == &credit; });
    resize(credit, kFirstWindow - credit.window);
    credit.owed = 0;
}

}  // namespace ib_rma
