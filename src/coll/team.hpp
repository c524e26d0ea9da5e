#pragma once

#include <array>
#include <boost/intrusive/list.hpp>
#include <coroutine>
#include <memory>
#include <span>

#include "coll/small_messages.hpp"
#include "coll/tagged_messages.hpp"

namespace ib_rma {
class Choice;
}  // namespace ib_rma

namespace ib_rma::coll {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

// What a schedule awaits. It is suspended only if the step could not end at once.
struct [[nodiscard]] Step : std::suspend_always {
    bool await_ready() const { return is_over; }
    bool is_over;
};
inline constexpr Step kNoStep{{}, true};

inline Buffer buffer_of(ConstBytes bytes) {
    return {address_of(bytes.data()), bytes.size()};
}

using BlockList = std::span<const ib_rma_coll_block>;

// Some of a communicator's ranks, by their places in the order of its nodes.
struct Group {
    int place_of(int member) const {
        return member == odd_member ? odd_place
                                    : offset + (starts != nullptr ? starts[member] : member);
    }

    int size = 0;
    int rank = 0;
    const int* starts = nullptr;  // if it has one member on each node
    int offset = 0;
    int odd_member = -1;
    int odd_place = 0;
};

// What a schedule sees of its call: all of it, or one stage.
struct View {
    Group group;
    int root = 0;
    bool in_place = false;
    Buffer input;  // the output, if it is in place
    Buffer output;
    BlockList receives{};
};

// The state of one call, and no lasting group as in UCC: its ranks as its schedule sees them, and
// the step that the schedule has reached. A transfer is a small message if the schedule uses those,
// and else a tagged one.
class Team : public boost::intrusive::list_base_hook<
                 boost::intrusive::link_mode<boost::intrusive::normal_link>>,
             public Waiter {
public:
    static constexpr int kMostInFlight = 31;
    static constexpr int kAll = INT32_MAX;
    static constexpr int kNobody = -1;
    // Longer copies and reductions go in slices, between which another thread may take the VCI.
    static constexpr size_t kSlice = size_t{128} << 10;

    Team(SmallMessages& small, TaggedMessages& tagged) : small_(small), tagged_(tagged) {}

    ib_rma_coll_call& call() const { return *call_; }
    const Endpoint* awaited() const {
        return to_ != nullptr ? to_ : from_ != nullptr ? from_ : in_flight_.awaited();
    }
    const Choice& choice() const { return *choice_; }
    Counters& counters() const { return small_.counters(); }
    const Buffer& input() const { return view_.input; }
    const Buffer& output() const { return view_.output; }
    BlockList sends() const { return {call_->sends, static_cast<size_t>(call_->send_count)}; }
    BlockList receives() const { return view_.receives; }
    bool in_place() const { return view_.in_place; }
    int root() const { return view_.root; }
    int rank() const { return view_.group.rank; }
    int size() const { return view_.group.size; }
    // The rank that is `offset` places on in a circle. The offset is within -size() to size().
    int rank_from(int origin, int64_t offset) const {
        const int64_t rank = origin + offset + (offset < 0 ? size() : 0);
        return static_cast<int>(rank < size() ? rank : rank - size());
    }
    int neighbour(int64_t offset) const { return rank_from(rank(), offset); }

    // Uninitialised, aligned for any type, and valid until the schedule ends.
    Bytes scratch(size_t size) {
        IB_RMA_ASSERT(blocks_used_ < blocks_.size());
        ScratchBlock& block = blocks_[blocks_used_++];
        if (block.size < size) [[unlikely]] {
            resize(block, size);
        }
        return {block.memory.get(), size};
    }
    template <class T>
    std::span<T> scratch_of(size_t count) {
        return {reinterpret_cast<T*>(scratch(count * sizeof(T)).data()), count};
    }

    // Between these two it is a stage's. The first returns what the second needs.
    View enter(const View& stage, bool is_small);
    void leave(const View& whole);

    // Each of these ends a round: no transfer outlasts it. A rank may be kNobody.
    Step send(int to, ConstBytes data) { return exchange(to, data, kNobody, {}); }
    Step receive(int from, Bytes data) { return exchange(kNobody, {}, from, data); }
    Step exchange(int to, ConstBytes out, int from, Bytes in) {
        return transfer({to, buffer_of(out), 0}, {from, buffer_of(in), 0});
    }
    // These leave up to `in_flight` transfers unfinished their way, whose data must not be touched.
    // Small messages take no Buffer that has gaps.
    Step start_send(int to, const Buffer& data, int in_flight = kMostInFlight) {
        return transfer({to, data, in_flight}, {kNobody, {}, kAll});
    }
    Step start_receive(int from, const Buffer& data, int in_flight = kMostInFlight) {
        return transfer({kNobody, {}, kAll}, {from, data, in_flight});
    }
    Step start_send(int to, ConstBytes data, int in_flight = kMostInFlight) {
        return start_send(to, buffer_of(data), in_flight);
    }
    Step start_receive(int from, Bytes data, int in_flight = kMostInFlight) {
        return start_receive(from, buffer_of(data), in_flight);
    }
    Step wait(int sends_left = 0, int receives_left = 0) {
        return transfer({kNobody, {}, sends_left}, {kNobody, {}, receives_left});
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
    // A copy between `buffer` and `packed`, or else packed = term op value.
    struct SlicedWork {
        Cursor buffer;
        std::byte* packed = nullptr;
        size_t remaining = 0;
        bool unpacks = false;
        const std::byte* term = nullptr;
        const std::byte* value = nullptr;
    };
    // One direction of a step.
    struct Operand {
        int rank;
        Buffer data;
        int in_flight;
    };

    static ib_rma_coll_block block(const Buffer& data, int rank) {
        return {{data.address, data.size, reinterpret_cast<const ib_rma_layout*>(data.layout)},
                rank};
    }
    int rank_in_call(int member) const {
        return is_in_stage_ && member != kNobody ? rank_of_member(member) : member;
    }
    Endpoint* ask_for_endpoint(int rank) const {
        return rank != kNobody ? reinterpret_cast<Endpoint*>(call_->peer(call_, rank)) : nullptr;
    }
    // Most of it falls away where the operands are known.
    [[gnu::always_inline]] Step transfer(const Operand& out, const Operand& in) {
        IB_RMA_ASSERT(to_ == nullptr && from_ == nullptr && !awaits_host_);
        const int to = rank_in_call(out.rank);
        const int from = rank_in_call(in.rank);
        call_->source = block(out.data, to);
        call_->destination = block(in.data, from);
        if (!uses_small_messages_) {
            sends_to_leave_ = out.in_flight;
            receives_to_leave_ = in.in_flight;
            return transfer_tagged();
        }
        to_ = ask_for_endpoint(to);
        from_ = from == to ? to_ : ask_for_endpoint(from);
        counters().coll_slot_rounds += out.in_flight == 0 ? 1 : 0;
        next_ = try_small_step(kLooksOfCaller);
        return {{}, next_ == IB_RMA_COLL_DONE};
    }
    int rank_of_member(int member) const;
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

    SmallMessages& small_;
    TaggedMessages& tagged_;
    const Choice* choice_ = nullptr;
    ib_rma_coll_call* call_ = nullptr;
    View view_;
    bool is_in_stage_ = false;
    bool may_use_small_messages_ = false;  // in its stages
    bool uses_small_messages_ = false;
    std::coroutine_handle<> innermost_;  // null once the schedule has ended

    // What is left of the step, in the order in which it is done.
    Endpoint* to_ = nullptr;
    SlicedWork sliced_;
    bool awaits_host_ = false;  // for a reduction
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
    std::array<ScratchBlock, 16> blocks_;
    size_t blocks_used_ = 0;
    size_t scratch_bytes_ = 0;
};

}  // namespace ib_rma::coll
