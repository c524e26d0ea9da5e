#pragma once

#include <array>
#include <boost/intrusive/list.hpp>
#include <coroutine>
#include <memory>
#include <span>

#include "coll/small_messages.hpp"
#include "coll/tagged_messages.hpp"

namespace ib_rma::coll {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

// What a schedule awaits. It is suspended only if the step could not end at once.
struct [[nodiscard]] Step : std::suspend_always {
    bool await_ready() const { return is_over; }
    bool is_over;
};
inline constexpr Step kNoStep{{}, true};

// The state of one call, and no lasting group as in UCC: its ranks as its schedule sees them, and
// the step that the schedule has reached. A transfer through the adapter is a small message if the
// call uses those, and else a tagged one. Other transfers are left to the host.
class Team : public boost::intrusive::list_base_hook<
                 boost::intrusive::link_mode<boost::intrusive::normal_link>>,
             public Waiter {
public:
    static constexpr int kMostInFlight = IB_RMA_COLL_MOST_IN_FLIGHT;
    static constexpr int kNobody = IB_RMA_COLL_NO_RANK;
    // Longer copies and reductions go in slices, between which another thread may take the VCI.
    static constexpr size_t kSlice = size_t{128} << 10;

    // Both are null without an adapter.
    Team(SmallMessages* small, TaggedMessages* tagged) : small_(small), tagged_(tagged) {}

    ib_rma_coll_call& call() const { return *call_; }
    const Buffer& input() const { return input_; }  // the output, if the call is in place
    const Buffer& output() const { return output_; }
    int rank() const { return call_->rank; }
    int size() const { return call_->ranks; }
    // The rank that is `offset` places on in a circle. The offset is within -size() to size().
    int rank_from(int origin, int64_t offset) const {
        const int64_t rank = origin + offset + (offset < 0 ? size() : 0);
        return static_cast<int>(rank < size() ? rank : rank - size());
    }
    int neighbour(int64_t offset) const { return rank_from(rank(), offset); }

    // Uninitialised, aligned for any type, and valid until the call ends.
    Bytes scratch(size_t size) {
        IB_RMA_ASSERT(blocks_used_ < blocks_.size());
        ScratchBlock& block = blocks_[blocks_used_++];
        if (block.size < size) [[unlikely]] {
            resize(block, size);
        }
        return {block.memory.get(), size};
    }

    // Each of these ends a round: no transfer outlasts it. A rank may be kNobody.
    Step send(int to, ConstBytes data) { return exchange(to, data, kNobody, {}); }
    Step receive(int from, Bytes data) { return exchange(kNobody, {}, from, data); }
    Step exchange(int to, ConstBytes out, int from, Bytes in) {
        return transfer(operand(out, to, 0), operand(in, from, 0));
    }
    // These leave up to `in_flight` transfers unfinished each way, whose data must not be touched.
    Step start_send(int to, ConstBytes data, int in_flight = kMostInFlight) {
        return transfer(operand(data, to, in_flight), operand({}, kNobody, in_flight));
    }
    Step start_receive(int from, Bytes data, int in_flight = kMostInFlight) {
        return transfer(operand({}, kNobody, in_flight), operand(data, from, in_flight));
    }
    Step wait(int sends_left = 0, int receives_left = 0) {
        return transfer(operand({}, kNobody, sends_left), operand({}, kNobody, receives_left));
    }

    // result = left op right, where `right` is as long as the others and may be the result itself.
    Step combine(ConstBytes left, Bytes result, const std::byte* right);
    Step combine(ConstBytes left, Bytes right) { return combine(left, right, right.data()); }
    // These move as many bytes as the buffer has.
    Step pack(const Buffer& from, Bytes to) {
        if (from.size > kSlice) [[unlikely]] {
            return copy_in_slices(from, to.data(), false);
        }
        ib_rma::pack(from, to.data());
        return kNoStep;
    }
    Step unpack(ConstBytes from, const Buffer& to) {
        if (to.size > kSlice) [[unlikely]] {
            return copy_in_slices(to, const_cast<std::byte*>(from.data()), true);
        }
        ib_rma::unpack(from.data(), to);
        return kNoStep;
    }
    Step copy(ConstBytes from, Bytes to) {
        return pack({address_of(from.data()), from.size()}, to);
    }

private:
    friend class Schedule;
    friend class Scheduler;

    // A rank that waits spends most of its time looking at the sender's ring, so that a message is
    // seldom kept waiting by the host's progress.
    static constexpr int kLooksOfCaller = 128;

    struct ScratchBlock {
        std::unique_ptr<std::byte[]> memory;  // NOLINT(*-c-arrays)
        size_t size = 0;
    };
    // A copy between `buffer` and `packed`, a reduction of `term` into `packed`, or both.
    struct SlicedWork {
        Cursor buffer;
        std::byte* packed = nullptr;
        const std::byte* term = nullptr;
        size_t remaining = 0;
        bool unpacks = false;
    };

    static ib_rma_coll_operand operand(ConstBytes data, int rank, int in_flight) {
        return {const_cast<std::byte*>(data.data()), data.size(), rank, in_flight};
    }
    Endpoint* ask_for_endpoint(int rank) const {
        return rank != kNobody ? reinterpret_cast<Endpoint*>(call_->peer(call_, rank)) : nullptr;
    }
    // Most of it falls away where the operands are known.
    [[gnu::always_inline]] Step transfer(ib_rma_coll_operand out, ib_rma_coll_operand in) {
        IB_RMA_ASSERT(to_ == nullptr && from_ == nullptr && hosts_part_ == IB_RMA_COLL_DONE);
        if (!uses_small_messages_) {
            call_->source = out;
            call_->destination = in;
            return transfer_tagged();
        }
        const bool ends_round = out.in_flight == 0 && in.in_flight == 0;
        to_ = ask_for_endpoint(out.rank);
        from_ = in.rank == out.rank ? to_ : ask_for_endpoint(in.rank);
        out.rank = to_ != nullptr ? kNobody : out.rank;
        in.rank = from_ != nullptr ? kNobody : in.rank;
        small_->counters().coll_slot_rounds += ends_round ? 1 : 0;
        call_->source = out;
        call_->destination = in;
        leave_rest_to_host(out.rank != kNobody || in.rank != kNobody, ends_round);
        next_ = try_small_step(kLooksOfCaller);
        return {{}, next_ == IB_RMA_COLL_DONE};
    }
    void leave_rest_to_host(bool has_rest, bool ends_round) {
        if (has_rest || host_has_transfers_) {
            hosts_part_ = IB_RMA_COLL_TRANSFER;
            host_has_transfers_ = !ends_round;
        }
    }
    void resize(ScratchBlock& block, size_t size);
    Endpoint* endpoint_of(int rank) const;
    Step transfer_tagged();
    Step combine_slowly(ConstBytes left, Bytes result, const std::byte* right);
    Step copy_in_slices(const Buffer& buffer, std::byte* packed, bool unpacks);
    void work_on_slice();
    Step begin_step();
    int try_small_step(int looks);
    int try_step();
    // Runs the schedule as far as it goes, and returns next_.
    int advance(int looks);

    SmallMessages* small_;
    TaggedMessages* tagged_;
    ib_rma_coll_call* call_ = nullptr;
    Buffer input_;
    Buffer output_;
    bool uses_small_messages_ = false;
    bool host_has_transfers_ = false;    // in flight
    std::coroutine_handle<> innermost_;  // null once the schedule has ended

    // What is left of the step, in the order in which it is done.
    Endpoint* to_ = nullptr;
    SlicedWork sliced_;
    int hosts_part_ = IB_RMA_COLL_DONE;
    Endpoint* from_ = nullptr;
    TaggedMessages::InFlight in_flight_;
    int sends_to_leave_ = 0;
    int receives_to_leave_ = 0;
    int next_ = IB_RMA_COLL_DONE;  // what holds it up

    // For the scheduler.
    ib_rma_coll_request* request_ = nullptr;  // unless the call is a blocking one
    bool has_begun_ = false;
    bool is_with_host_ = false;
    bool counts_as_work_ = false;
    size_t idle_bytes_ = 0;

    // They are kept for the next call, which then allocates and registers nothing.
    std::array<ScratchBlock, 8> blocks_;
    size_t blocks_used_ = 0;
    size_t scratch_bytes_ = 0;
};

}  // namespace ib_rma::coll
