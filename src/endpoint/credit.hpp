// Flow control for the receive queue. A packet that goes there needs a credit, which stands for one
// buffer. A pair starts with kFirstWindow in a job of any size, and the receiver widens that window
// from a pool when the sender runs dry. Credit only spares the sender RNR: if the pool is ever
// overdrawn, the adapter repeats the packet.
#pragma once

#include <cstdint>
#include <vector>

#include "base/clock.hpp"
#include "base/counters.hpp"
#include "transport/transport.hpp"

namespace ib_rma {

inline constexpr int16_t kFirstWindow = 4;
// Answers may take so many more, so that they do not wait behind messages. Credit itself needs
// none.
inline constexpr int16_t kOverdraft = 2;

// One endpoint's credit, both ways.
struct Credit {
    int16_t available = kFirstWindow;  // to this end

    int16_t window = kFirstWindow;  // all that the peer has
    int16_t owed = 0;               // to the peer; below 0 while its window is shrinking
    int16_t alarm = 1;              // at which that is worth a look
};

// An engine's receive buffers, as credit. It pins more as windows need them.
class CreditPool {
public:
    // `reserve` is kept for the first windows of peers that come by DC, and so unannounced.
    CreditPool(Interface& interface, const Clock& clock, Counters& counters, uint32_t reserve,
               uint32_t most_extra);

    void add_connection();
    void remove_connection() { committed_ -= kFirstWindow + kOverdraft; }

    // Returns what the peer gets now. `packets` changes while it sends.
    uint32_t collect(Credit& credit, const uint16_t& packets, bool is_hungry, bool is_connected);
    // The peer has no packet under way, and starts anew.
    void reset(Credit& credit);

private:
    static constexpr int kWidestWindow = 256;
    static constexpr int kWidestUnasked = 64;

    struct Holder {
        Credit* credit;
        const uint16_t* packets;
        uint16_t seen;
    };

    void cover(uint32_t buffers);
    int spare() const;
    int change_for(const Credit& credit, bool is_hungry, bool is_connected);
    void resize(Credit& credit, int change);
    void narrow_idle();

    Interface& interface_;
    const Clock& clock_;
    Counters& counters_;
    int committed_;  // to first windows
    int extra_ = 0;  // beyond those
    int most_extra_;
    bool can_grow_ = true;
    std::vector<Holder> holders_;  // of more than a first window
    Clock::time_point narrow_at_;
};

}  // namespace ib_rma
