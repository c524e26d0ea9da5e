#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

namespace ib_rma {

// Flow control for eager messages, both ways between two endpoints. Credit bounds the bytes that a
// receiver may have to keep as unexpected.
class EagerCredit {
public:
    explicit EagerCredit(size_t window) : window_(window), alarm_(window / 4) {}

    size_t available = 0;  // to this end

    // The rest is about the peer's. True if it is time to return some.
    bool owe(size_t bytes) { return (owed_ += bytes) >= alarm_; }
    bool owes_half() const { return owed_ != 0 && owed_ >= window_ / 2; }
    void wait_for_half() { alarm_ = window_ / 2; }
    size_t collect() {
        alarm_ = window_ / 4;
        return std::exchange(owed_, 0);
    }
    // Doubles the window, within these bounds and what is `spare`. False if it stays the same.
    bool widen(size_t& spare) {
        const size_t wanted = std::clamp(2 * window_, size_t{32} << 10, size_t{1} << 20);
        const size_t extra = std::min(wanted - std::min(wanted, window_), spare);
        spare -= extra;
        window_ += extra;
        owed_ += extra;
        return extra != 0;
    }

private:
    size_t window_;  // all that the peer has
    size_t owed_ = 0;
    size_t alarm_;
};

}  // namespace ib_rma
