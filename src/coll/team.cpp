#include "coll/team.hpp"

#include "rma/reduction.hpp"

namespace ib_rma::coll {

void Team::resize(ScratchBlock& block, size_t size) {
    scratch_bytes_ += size - block.size;
    // NOLINTNEXTLINE(*-c-arrays)
    block = {size != 0 ? std::make_unique_for_overwrite<std::byte[]>(size) : nullptr, size};
}

View Team::enter(const View& stage, bool is_small) {
    is_in_stage_ = true;
    uses_small_messages_ = is_small && may_use_small_messages_;
    return std::exchange(view_, stage);
}

void Team::leave(const View& whole) {
    is_in_stage_ = uses_small_messages_ = false;
    view_ = whole;
}

int Team::rank_of_member(int member) const {
    const int* ranks = call_->state->nodes.ranks;
    const int place = view_.group.place_of(member);
    return ranks != nullptr ? ranks[place] : place;
}

Endpoint* Team::endpoint_of(int rank) const {
    return request_ == nullptr || rank == kNobody ? ask_for_endpoint(rank)
                                                  : &tagged_.endpoint_of(call_->state->map, rank);
}

Step Team::transfer_tagged() {
    Endpoint* to = endpoint_of(call_->source.rank);
    Endpoint* from =
        call_->destination.rank == call_->source.rank ? to : endpoint_of(call_->destination.rank);
    if (to != nullptr) {
        tagged_.send(*to, *call_, *this, in_flight_);
    }
    const bool is_awaited =
        request_ == nullptr && receives_to_leave_ == 0 && in_flight_.receive_count == 0;
    if (from != nullptr && !(is_awaited && tagged_.take(*from, *call_, kLooksOfCaller))) {
        tagged_.receive(*from, *call_, *this, in_flight_);
    }
    return begin_step();
}

Step Team::combine(ConstBytes left, Bytes result, const std::byte* right) {
    if (result.size() > kSlice || !rma::is_defined(call_->operation, call_->element)) [[unlikely]] {
        return combine_slowly(left, result, right);
    }
    rma::reduce(call_->operation, call_->element, result.data(), right, left.data(), result.size());
    return kNoStep;
}

[[gnu::noinline]] Step Team::combine_slowly(ConstBytes left, Bytes result, const std::byte* right) {
    if (rma::is_defined(call_->operation, call_->element)) {
        sliced_ = {{}, result.data(), result.size(), false, left.data(), right};
    } else {
        const size_t copied = right != result.data() ? result.size() : 0;
        sliced_ = {Cursor(Buffer{address_of(right), copied}), result.data(), copied};
        call_->source = block(buffer_of(left), kNobody);
        call_->destination = block(buffer_of(result), kNobody);
        awaits_host_ = !result.empty();
    }
    return begin_step();
}

Step Team::copy_in_slices(const Buffer& buffer, std::byte* packed, bool unpacks) {
    sliced_ = {Cursor(buffer), packed, buffer.size, unpacks};
    return begin_step();
}

// Every rank cuts at the same places, whichever thread it uses, and so computes the same bits.
void Team::work_on_slice() {
    const size_t element = sliced_.term != nullptr ? rma::size_of(call_->element) : 1;
    const size_t size = std::min(sliced_.remaining, kSlice / element * element);
    if (sliced_.term != nullptr) {
        rma::reduce(call_->operation, call_->element, sliced_.packed, sliced_.value, sliced_.term,
                    size);
        sliced_.term += size;
        sliced_.value += size;
    } else if (sliced_.unpacks) {
        sliced_.buffer.scatter(sliced_.packed, size);
    } else {
        sliced_.buffer.gather(sliced_.packed, size);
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
    if (awaits_host_) {
        return IB_RMA_COLL_COMBINE;
    }
    if (from_ != nullptr && !small_.try_receive(*from_, *call_, looks)) {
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
    if (awaits_host_) {
        return IB_RMA_COLL_COMBINE;
    }
    return tagged_.finish_all_but(in_flight_, sends_to_leave_, receives_to_leave_, *call_)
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
