#include "endpoint/endpoint.hpp"

#include <algorithm>
#include <boost/container/small_vector.hpp>

#include "base/error.hpp"
#include "endpoint/engine.hpp"

namespace ib_rma {
namespace {

// A starved sender's credit doubles, from the first of these up to the second.
constexpr size_t kLeastWidening = size_t{32} << 10;
constexpr size_t kWidestWindow = size_t{1} << 20;
// The longest frame that takes credit along.
constexpr size_t kMostWithCredit = 512 + 16;

}  // namespace

void Operation::fail(Endpoint& endpoint) {
    abandon();
    endpoint.throw_failure();
}

void Completion::fail(Endpoint& endpoint) {
    abandon();
    endpoint.throw_failure();
}

// A frame that had to wait. It is on the heap because any number of them may.
class Endpoint::FrameCopy final : public Operation {
public:
    explicit FrameCopy(size_t padded_length) : bytes_(padded_length) {}
    std::byte* data() { return bytes_.data(); }

    bool advance(Endpoint& endpoint) override {
        std::byte* place = endpoint.reserve(bytes_.size());
        if (place != nullptr) {
            copy_bytes(place, bytes_.data(), bytes_.size());
            endpoint.commit();
        }
        return place != nullptr;
    }
    void posted() override { delete this; }
    void abandon() noexcept override { delete this; }
    void fail(Endpoint& /*endpoint*/) override { delete this; }

private:
    boost::container::small_vector<std::byte, 64> bytes_;
};

Endpoint::Endpoint(Engine& engine, Connection& connection, uint32_t index)
    : state_(engine.state_),
      qp_(connection.qp.get()),
      engine_(engine),
      connection_(connection),
      index_(index),
      depth_(engine.config().send_depth),
      max_inline_(std::min(connection.granted.max_inline_data, engine.config().inline_limit) &
                  ~(kFrameAlignment - 1)),
      watched_in_(state_.reviews),
      window_(engine.config().initial_credit),
      credit_alarm_(window_ / 4) {
    request_.wr_id = Engine::send_id(index_, 0);
    request_.sg_list = &piece_;
    request_.num_sge = 1;
    request_.send_flags = IBV_SEND_INLINE;
}

std::string Endpoint::describe() const {
    return engine_.connector_.describe(connection_);
}

void Endpoint::reject(const char* what) const {
    ib_rma::fail(
        "the connection from ", describe(), " delivered ", what,
        ". Either the two ranks run different builds of MPI, or memory has been overwritten.");
}

void Endpoint::refuse(int error) const {
    ib_rma::fail("the adapter refused a work request from ", describe(), ": ", errno_text(error),
                 ". Look for adapter faults in dmesg.");
}

bool Endpoint::become_ready() {
    if (has_failed() ||
        connection_.state.load(std::memory_order_acquire) != Connection::State::kReady) {
        return false;
    }
    max_frame_ = std::min({connection_.remote_max_frame, engine_.config().max_frame,
                           engine_.adapter().limits().max_msg_sz & ~uint32_t{kFrameAlignment - 1}});
    eager_limit_ = std::min(engine_.config().eager_limit, max_frame_ - kFrameOverhead);
    credit_ += connection_.remote_eager_credit;
    return true;
}

bool Endpoint::is_clear_when_lent() const {
    const auto held = handover().lock();
    return backlog_.empty();
}

uint32_t Endpoint::room() {
    if (!is_ready()) {
        return 0;
    }
    if (!has_quota_) [[unlikely]] {
        CompletionBudget& budget = engine_.budget_;
        has_quota_ = budget.take_quota(posted_);
        if (!has_quota_) {
            return std::min(depth_ - outstanding(), budget.may_borrow(outstanding()));
        }
        budget.give_back(outstanding());
    }
    return depth_ - outstanding();
}

SendBuffer* Endpoint::take_buffer() {
    return engine_.send_buffers_.take(buffers_);
}

void Endpoint::update_quick_limit() {
    // The request that must be signalled, like anything else out of the ordinary, goes the long
    // way.
    quick_until_ = std::min(signalled_ + depth_ / 4 - 1, completed_ + depth_);
    const bool plain =
        has_quota_ && max_frame_ != 0 && posted_ < quick_until_ && !credit_due_ && backlog_.empty();
    quick_limit_ = plain ? max_inline_ : 0;
}

void Endpoint::signal(ibv_send_wr& request, uint32_t count) {
    request.send_flags |= IBV_SEND_SIGNALED;
    request.wr_id |= Engine::kSignalledBit;
    signalled_ = posted_ + count;
    ++signals_;
    if (!has_quota_) [[unlikely]] {
        engine_.budget_.borrow(count);
    }
}

void Endpoint::post_requests(std::span<ibv_send_wr> chain, Completion* completion) {
    const uint64_t sequence = posted_ + chain.size();
    for (ibv_send_wr& request : chain) {
        request.wr_id = Engine::send_id(index_, sequence);
        request.send_flags &= ~IBV_SEND_SIGNALED;
        request.next = &request + 1;
    }
    chain.back().next = nullptr;
    // Slots come back only with a completion, so one is asked for long before the queue fills.
    if (completion != nullptr || sequence - signalled_ >= depth_ / 4 || !has_quota_) {
        signal(chain.back(), static_cast<uint32_t>(chain.size()));
    }
    if (completion != nullptr) {
        completion->sequence_ = sequence;
        completions_.push_back(*completion);
    }
    post_chain(chain.front(), static_cast<uint32_t>(chain.size()));
}

bool Endpoint::post_packet(std::byte* packet, size_t length, SendBuffer* buffer, Route way) {
    const bool goes_inline = length <= max_inline_;
    route(packet, length, way);
    piece_.lkey = goes_inline ? 0 : buffer->lkey();
    request_.send_flags = goes_inline ? IBV_SEND_INLINE : 0;
    post_requests({&request_, 1}, goes_inline ? nullptr : buffer);
    request_.send_flags = IBV_SEND_INLINE;
    request_.wr_id &= ~Engine::kSignalledBit;
    update_quick_limit();
    return goes_inline;
}

std::byte* Endpoint::reserve(size_t length) {
    if (room() == 0) {
        return nullptr;
    }
    reserved_for_credit_ = credit_due_ && length <= kMostWithCredit;
    reserved_length_ = length;
    size_t offset = 0;
    if (reserved_for_credit_) [[unlikely]] {
        offset = sizeof(BatchFrame);
        reserved_length_ = offset + round_up(length, kFrameAlignment) + sizeof(CreditFrame);
    }
    if (reserved_length_ <= max_inline_) {
        reserved_buffer_ = nullptr;
        return engine_.staging_.data() + offset;
    }
    reserved_buffer_ = take_buffer();
    return reserved_buffer_ != nullptr ? reserved_buffer_->data() + offset : nullptr;
}

bool Endpoint::commit(Route way) {
    std::byte* packet =
        reserved_buffer_ != nullptr ? reserved_buffer_->data() : engine_.staging_.data();
    if (reserved_for_credit_) [[unlikely]] {
        const FrameHeader wrapper(FrameType::kBatch, reserved_length_);
        std::memcpy(packet, &wrapper, sizeof(wrapper));
        write_frame(packet + reserved_length_ - sizeof(CreditFrame), collect_credit());
    }
    return post_packet(packet, reserved_length_, reserved_buffer_, way);
}

void Endpoint::send_copy(std::span<const std::byte> frame, std::span<const std::byte> payload) {
    const EngineGuard guard(handover());
    const size_t padded = round_up(frame.size() + payload.size(), kFrameAlignment);
    const auto write = [&](std::byte* place) {
        std::memset(place + padded - kFrameAlignment, 0, kFrameAlignment);
        put_bytes(put_bytes(place, frame), payload);
    };
    if (std::byte* place = backlog_.empty() ? reserve(padded) : nullptr; place != nullptr) {
        write(place);
        commit();
        return;
    }
    auto* copy = new FrameCopy(padded);
    write(copy->data());
    submit(*copy);
}

void Endpoint::submit(Operation& operation) {
    const EngineGuard guard(handover());
    if (backlog_.empty() && operation.advance(*this)) {
        operation.posted();
        return;
    }
    if (has_failed()) [[unlikely]] {
        operation.fail(*this);
        return;
    }
    push_backlog(operation);
}

void Endpoint::push_backlog(Operation& operation) {
    handover().backlogs += backlog_.empty() ? 1 : 0;
    backlog_.push_back(operation);
    ++counters().backlogged;
    quick_limit_ = 0;
    enlist();
}

void Endpoint::enlist() {
    if (!std::exchange(in_waiting_list_, true)) {
        engine_.waiting_.push_back(this);
    }
}

void Endpoint::pop_backlog() {
    backlog_.pop_front();
    handover().backlogs -= backlog_.empty() ? 1 : 0;
}

bool Endpoint::resume() {
    const uint64_t before = posted_;
    while (!backlog_.empty()) {
        Operation& operation = backlog_.front();
        try {
            if (!operation.advance(*this)) {
                break;
            }
        } catch (...) {
            pop_backlog();  // it may be among the completions, and must be abandoned once
            throw;
        }
        pop_backlog();
        operation.posted();
    }
    update_quick_limit();
    return posted_ != before;
}

void Endpoint::retire(uint32_t sequence) {
    --signals_;
    const uint32_t count = sequence - static_cast<uint32_t>(completed_);
    completed_ += count;
    if (!has_quota_) [[unlikely]] {
        engine_.budget_.give_back(count);
    } else if (has_failed()) [[unlikely]] {
        return_idle_quota();
    }
    update_quick_limit();
}

Completion* Endpoint::take_completed() {
    if (completions_.empty() || completions_.front().sequence_ > completed_) {
        return nullptr;
    }
    Completion& completion = completions_.front();
    completions_.pop_front();
    return &completion;
}

// A quarter of either kind of room rides with the next small frame; half is worth a packet.
void Endpoint::review_credit() {
    const bool half_of_ring =
        ring_ != nullptr && ring_->reader.reclaimable() >= ring_->reader.size() / 2;
    if (half_of_ring || (owed_credit_ != 0 && owed_credit_ >= window_ / 2)) {
        send_frame(collect_credit());
        update_quick_limit();
        return;
    }
    credit_due_ = true;
    credit_alarm_ = window_ / 2;
    if (ring_ != nullptr) {
        ring_->alarm = ring_->reader.size() / 2;
    }
    quick_limit_ = 0;
}

CreditFrame Endpoint::collect_credit() {
    credit_due_ = false;
    credit_alarm_ = window_ / 4;
    uint32_t ring_bytes = 0;
    if (ring_ != nullptr) {
        ring_bytes = ring_->reader.reclaim();
        ring_->alarm = ring_->reader.size() / 4;
    }
    return {header_for<CreditFrame>(0, ring_bytes), std::exchange(owed_credit_, 0)};
}

void Endpoint::widen_credit() {
    const size_t wanted = std::min(std::max(2 * window_, kLeastWidening), kWidestWindow);
    const size_t extra = std::min(wanted - std::min(wanted, window_), engine_.spare_credit_);
    if (extra != 0) {
        engine_.spare_credit_ -= extra;
        window_ += extra;
        owed_credit_ += extra;
        send_frame(collect_credit());
    }
}

void Endpoint::accept(const CreditFrame& frame) {
    credit_ += frame.eager_bytes;
    ring_writer_.add_room(frame.header.word());
}

void Endpoint::abandon() noexcept {
    const auto abandon = [](auto* work) { work->abandon(); };
    backlog_.clear_and_dispose(abandon);
    completions_.clear_and_dispose(abandon);
}

}  // namespace ib_rma
