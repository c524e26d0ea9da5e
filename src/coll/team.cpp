#include "coll/team.hpp"

#include "rma/reduction.hpp"

namespace ib_rma::coll {

Step Team::combine(ConstBytes left, Bytes right) {
    constexpr size_t kLongest = 64 << 10;  // a longer one would keep other threads from the VCI
    if (right.size() <= kLongest && rma::is_defined(call_->operation, call_->element)) [[likely]] {
        rma::apply(call_->operation, call_->element, right.data(), left.data(), nullptr,
                   right.size());
        return {{}, true};
    }
    call_->source = operand(left, kNobody, 0);
    call_->destination = operand(right, kNobody, 0);
    next_ = hosts_part_ = IB_RMA_COLL_COMBINE;
    return {{}, false};
}

// The receive comes last, so that no other thread's poll writes to the call while the host has it.
int Team::try_step(int looks) {
    if (to_ != nullptr && !messages_.try_send(*to_, *call_)) [[unlikely]] {
        return IB_RMA_COLL_POLL;
    }
    to_ = nullptr;
    if (hosts_part_ != IB_RMA_COLL_DONE) {
        return hosts_part_;
    }
    if (from_ != nullptr && !messages_.try_receive(*from_, *call_, looks)) {
        return IB_RMA_COLL_POLL;
    }
    from_ = nullptr;
    return IB_RMA_COLL_DONE;
}

int Team::advance(int looks) {
    next_ = try_step(looks);
    while (next_ == IB_RMA_COLL_DONE && innermost_) {
        innermost_.resume();
    }
    return next_;
}

}  // namespace ib_rma::coll
