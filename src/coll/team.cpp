#include "coll/team.hpp"

#include "rma/reduction.hpp"

namespace ib_rma::coll {

void Team::resize(ScratchBlock& block, size_t size) {
    scratch_bytes_ += size - block.size;
    // NOLINTNEXTLINE(*-c-arrays)
    block = {size != 0 ? std::make_unique_for_overwrite<std::byte[]>(size) : nullptr, size};
}

Endpoint* Team::endpoint_of(int rank) const {
    if (request_ == nullptr) {
        return ask_for_endpoint(rank);
    }
    const ib_rma_rank_map& map = call_->state->map;
    return rank != kNobody && map.addresses != nullptr ? &tagged_->endpoint_of(map, rank) : nullptr;
}

Step Team::transfer_tagged() {
    ib_rma_coll_operand& out = call_->source;
    ib_rma_coll_operand& in = call_->destination;
    Endpoint* to = endpoint_of(out.rank);
    Endpoint* from = in.rank == out.rank ? to : endpoint_of(in.rank);
    if (to != nullptr) {
        tagged_->send(*to, *call_, *this, in_flight_);
        out.rank = kNobody;
    }
    if (from != nullptr) {
        tagged_->receive(*from, *call_, *this, in_flight_);
        in.rank = kNobody;
    }
    sends_to_leave_ = out.in_flight;
    receives_to_leave_ = in.in_flight;
    leave_rest_to_host(out.rank != kNobody || in.rank != kNobody,
                       out.in_flight == 0 && in.in_flight == 0);
    return begin_step();
}

Step Team::combine(ConstBytes left, Bytes result, const std::byte* right) {
    if (result.size() > kSlice || !rma::is_defined(call_->operation, call_->element)) [[unlikely]] {
        return combine_slowly(left, result, right);
    }
    if (right != result.data()) {
        copy_bytes(result.data(), right, result.size());
    }
    rma::apply(call_->operation, call_->element, result.data(), left.data(), nullptr,
               result.size());
    return kNoStep;
}

[[gnu::noinline]] Step Team::combine_slowly(ConstBytes left, Bytes result, const std::byte* right) {
    const size_t copied = right != result.data() ? result.size() : 0;
    sliced_ = {Cursor(Buffer{address_of(right), copied}), result.data(), nullptr, copied};
    if (rma::is_defined(call_->operation, call_->element)) {
        sliced_.term = left.data();
        sliced_.remaining = result.size();
    } else {
        call_->source = operand(left, kNobody, 0);
        call_->destination = operand(result, kNobody, 0);
        hosts_part_ = IB_RMA_COLL_COMBINE;
    }
    return begin_step();
}

Step Team::copy_in_slices(const Buffer& buffer, std::byte* packed, bool unpacks) {
    sliced_ = {Cursor(buffer), packed, nullptr, buffer.size, unpacks};
    return begin_step();
}

// Every rank cuts at the same places, whichever thread it uses, and so computes the same bits.
void Team::work_on_slice() {
    const size_t element = sliced_.term != nullptr ? rma::size_of(call_->element) : 1;
    const size_t size = std::min(sliced_.remaining, kSlice / element * element);
    if (sliced_.unpacks) {
        sliced_.buffer.scatter(sliced_.packed, size);
    } else if (sliced_.buffer.remaining() != 0) {
        sliced_.buffer.gather(sliced_.packed, size);
    }
    if (sliced_.term != nullptr) {
        rma::apply(call_->operation, call_->element, sliced_.packed, sliced_.term, nullptr, size);
        sliced_.term += size;
    }
    sliced_.packed += size;
    sliced_.remaining -= size;
}

Step Team::begin_step() {
    next_ = try_step();
    return {{}, next_ == IB_RMA_COLL_DONE};
}

// In both of these the receives come last, so that no other thread's poll writes to the call while
// the host has it. Nothing of a call with small messages is longer than a slice.
int Team::try_small_step(int looks) {
    if (to_ != nullptr && !SmallMessages::try_send(*to_, *call_)) [[unlikely]] {
        return IB_RMA_COLL_POLL;
    }
    to_ = nullptr;
    if (hosts_part_ != IB_RMA_COLL_DONE) {
        return hosts_part_;
    }
    if (from_ != nullptr && !small_->try_receive(*from_, *call_, looks)) {
        return IB_RMA_COLL_POLL;
    }
    from_ = nullptr;
    return IB_RMA_COLL_DONE;
}

int Team::try_step() {
    if (sliced_.remaining != 0) {
        work_on_slice();
        if (sliced_.remaining != 0) {
            wake();
            return IB_RMA_COLL_POLL;
        }
    }
    if (hosts_part_ != IB_RMA_COLL_DONE) {
        return hosts_part_;
    }
    return tagged_ == nullptr ||
                   tagged_->finish_all_but(in_flight_, sends_to_leave_, receives_to_leave_, *call_)
               ? IB_RMA_COLL_DONE
               : IB_RMA_COLL_POLL;
}

int Team::advance(int looks) {
    next_ = uses_small_messages_ ? try_small_step(looks) : try_step();
    while (next_ == IB_RMA_COLL_DONE && innermost_) {
        innermost_.resume();
    }
    return next_;
}

}  // namespace ib_rma::coll
