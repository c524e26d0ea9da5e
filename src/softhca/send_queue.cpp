#include "softhca/send_queue.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "softhca/receive_queue.hpp"
#include "softhca/report.hpp"

namespace softhca {
namespace {

using Outcome = Delivery::Outcome;

constexpr uint8_t kRetryForever = 7;
// A starved sender is woken by the next receive, but nothing tells it that the responder has gone.
constexpr Nanos kStarvedRecheck = 100 * kMillisecond;

// The codes run 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.12 ms and so on; 0 comes after 31.
Nanos rnr_delay(uint8_t code) {
    const unsigned step = code == 0 ? 32 : code;
    if (step == 1) {
        return 10 * kMicrosecond;
    }
    return ((step % 2 == 0 ? 10 : 15) * kMicrosecond) << (step / 2);
}

bool is_due(const Request& request) {
    return request.due == 0 || request.due <= now();
}

ibv_wc_opcode completion_opcode(const Request& request) {
    if (request.is_atomic()) {
        return request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? IBV_WC_COMP_SWAP : IBV_WC_FETCH_ADD;
    }
    if (request.is_read()) {
        return IBV_WC_RDMA_READ;
    }
    return request.is_send() ? IBV_WC_SEND : IBV_WC_RDMA_WRITE;
}

const ibv_qp_cap& checked(const ibv_qp_cap& capacity, const AdapterConfig& adapter) {
    require(capacity.max_send_wr <= kMaxQueueDepth, EINVAL, "max_send_wr is above max_qp_wr");
    require(capacity.max_send_sge <= kMaxSge, EINVAL, "max_send_sge is above max_sge");
    require(capacity.max_inline_data <= adapter.max_inline, EINVAL,
            "max_inline_data is more than the adapter has");
    return capacity;
}

size_t stride_for(const ibv_qp_cap& capacity) {
    const size_t bytes = sizeof(Request) + std::max(capacity.max_send_sge, 1U) * sizeof(ibv_sge) +
                         capacity.max_inline_data;
    return (bytes + alignof(Request) - 1) / alignof(Request) * alignof(Request);
}

}  // namespace

SendQueue::SendQueue(Context& context, Connection& connection, const ibv_qp_init_attr& attributes)
    : context_(context),
      connection_(connection),
      cq_(CompletionQueue::of(attributes.send_cq)),
      capacity_(checked(attributes.cap, context.config())),
      signal_all_(attributes.sq_sig_all != 0),
      adversarial_(context.config().adversarial),
      reorders_(adversarial_ && attributes.qp_type != IBV_QPT_UD),
      routing_(reorders_ ? context.config().adaptive_routing : AdaptiveRouting::Off),
      random_(context.config().seed,
              context.new_handle() * kSlots + context.engine().slot_number()),
      mask_(std::bit_ceil(capacity_.max_send_wr) - 1),
      stride_(stride_for(capacity_)),
      storage_(std::make_unique_for_overwrite<char[]>((mask_ + 1) * stride_)) {}

int SendQueue::push(const ibv_send_wr& work) {
    if (room() == 0) {
        return refuse("ibv_post_send", ENOMEM,
                      "the send queue is full; only polling a completion frees slots");
    }
    if (static_cast<uint32_t>(work.num_sge) > capacity_.max_send_sge) {
        return refuse("ibv_post_send", EINVAL, "more SGEs than max_send_sge");
    }
    Request& request = vacant();
    request.slots = 1;
    request.defect = nullptr;
    request.wr_id = work.wr_id;
    request.opcode = work.opcode;
    request.flags = work.send_flags | (signal_all_ ? IBV_SEND_SIGNALED : 0);
    request.immediate = work.imm_data;
    request.length = 0;
    for (const ibv_sge& sge : std::span(work.sg_list, work.num_sge)) {
        request.length += sge.length;
    }
    if (const char* mistake = check(request, work)) {
        return refuse("ibv_post_send", EINVAL, mistake);
    }
    store_buffers(request, work);
    if (!connection_.reliable) {
        constexpr uint32_t kUseOwnQkey = 1U << 31;
        const uint32_t qkey = work.wr.ud.remote_qkey;
        request.route = static_cast<AddressHandle*>(work.wr.ud.ah)->route;
        request.remote_qp = work.wr.ud.remote_qpn & k24Bits;
        request.qkey = (qkey & kUseOwnQkey) != 0 ? connection_.attributes.qkey : qkey;
    } else if (request.is_atomic()) {
        request.remote_address = work.wr.atomic.remote_addr;
        request.rkey = work.wr.atomic.rkey;
        request.compare_add = work.wr.atomic.compare_add;
        request.swap = work.wr.atomic.swap;
    } else {
        request.remote_address = work.wr.rdma.remote_addr;
        request.rkey = work.wr.rdma.rkey;
    }
    enqueue();
    return 0;
}

void SendQueue::enqueue() {
    Request& request = at(end_++);
    request.status = IBV_WC_SUCCESS;
    request.due = adversarial_ ? now() + random_.delay() : 0;
    request.overdue = request.placed = false;
    posted_ += request.slots;
    context_.count(context_.counters().requests);
}

const char* SendQueue::check(const Request& request, const ibv_send_wr& work) const {
    if (!request.is_send() &&
        !(connection_.reliable && (request.is_write() || request.fetches()))) {
        return "the opcode is not supported on this type of queue pair";
    }
    if (request.is_atomic() && !context_.config().atomics) {
        return "the adapter has no atomic operations";
    }
    if (request.has(IBV_SEND_INLINE) && request.fetches()) {
        return "only sends and writes can be inline";
    }
    if (request.has(IBV_SEND_INLINE) && request.length > capacity_.max_inline_data) {
        return "more inline data than max_inline_data";
    }
    if (!connection_.reliable &&
        (work.wr.ud.ah == nullptr || work.wr.ud.ah->pd->handle != connection_.pd)) {
        return "a datagram needs an address handle from the queue pair's protection domain";
    }
    return nullptr;
}

void SendQueue::store_buffers(Request& request, const ibv_send_wr& work) const {
    const std::span sges(work.sg_list, work.num_sge);
    request.inline_sges = request.has(IBV_SEND_INLINE) ? 1 : 0;
    if (!request.has(IBV_SEND_INLINE)) {
        request.num_sge = sges.size();
        std::ranges::copy(sges, request.sges().begin());
        return;
    }
    request.num_sge = 1;
    char* data = inline_data(request);
    request.sges()[0] = {reinterpret_cast<uintptr_t>(data), static_cast<uint32_t>(request.length),
                         0};
    for (const ibv_sge& sge : sges) {
        data = std::copy_n(reinterpret_cast<const char*>(sge.addr), sge.length, data);
    }
}

Window& SendQueue::window_of(uint32_t qp_number) {
    if (window_ == nullptr || window_slot_ != slot_of(qp_number)) {
        window_slot_ = slot_of(qp_number);
        // Slot 0 holds the directory and no tables. It has no tenant, so any window can stand in.
        window_ = window_slot_ == 0 ? &context_.window() : &context_.fabric().window(window_slot_);
    }
    return *window_;
}

Nanos SendQueue::advance() {
    for (;;) {
        const Nanos starved_before = starved_since_;
        const Nanos placement = reorders_ ? route_adaptively() : kNever;
        const Nanos execution = connection_.reliable ? execute_reliable() : execute_datagrams();
        if (routing_ != AdaptiveRouting::Off && starved_before == 0 && starved_since_ != 0) {
            continue;  // the writes behind a starved message have arrived
        }
        const uint32_t overdue_before = overdue_reads_;
        const Nanos completion = retire();
        if (failed_ || overdue_reads_ == overdue_before) {  // otherwise a fence may have lifted
            return std::min({placement, execution, completion});
        }
    }
}

// A request is due when its packets arrive. Those of a plain write are placed on arrival; all else,
// and every acknowledgement, waits for the earlier packets. If one of those is given up for lost,
// what was placed behind it comes again. Without adaptive routing only the responder's bus
// reorders: a write to a region with relaxed ordering may pass the writes before it.
Nanos SendQueue::route_adaptively() {
    constexpr uint32_t kReach = 256;
    constexpr double kRepeated = 1.0 / 16;
    constexpr Nanos kLongestRepeat = kMillisecond;
    const uint32_t peer = next_ != end_ ? connection_.peer_of(at(next_)) : 0;
    Nanos wake = kNever;
    Nanos earlier = starved_since_ != 0 ? kNever : 0;  // when all before the request have arrived
    const bool relaxed_only = routing_ == AdaptiveRouting::Off;
    bool fetching = overdue_reads_ > 0;
    for (uint32_t position = next_; position != end_ && position - next_ < kReach; ++position) {
        Request& request = at(position);
        if (halted_ || connection_.peer_of(request) != peer ||
            (fetching && request.has(IBV_SEND_FENCE)) ||
            (relaxed_only && request.opcode != IBV_WR_RDMA_WRITE)) {
            break;
        }
        fetching = fetching || request.fetches();
        if (request.opcode == IBV_WR_RDMA_WRITE && request.length > 0 && !request.placed) {
            const bool overtakes = request.due < earlier;
            // A write of several packets can be behind a lost one of its own.
            const bool may_repeat =
                routing_ == AdaptiveRouting::Repeat &&
                (overtakes || request.length > mtu_bytes(connection_.attributes.path_mtu));
            const bool arrived = is_due(request);
            const bool repeats = arrived && may_repeat && random_.chance(kRepeated);
            if (arrived && (overtakes || repeats)) {
                Delivery delivery(context_, connection_, random_, peer, window_of(peer));
                request.placed = delivery.place_early(request, relaxed_only);
            }
            if (repeats && std::exchange(request.placed, false)) {
                request.due = now() + static_cast<Nanos>(random_.below(kLongestRepeat));
            }
            if (!arrived || repeats) {
                wake = std::min(wake, request.due);
            }
        }
        earlier = std::max(earlier, request.due);
    }
    return wake;
}

// A DC initiator serves one target at a time, in the order of its queue.
Nanos SendQueue::execute_reliable() {
    while (!halted_ && next_ != end_) {
        if (!is_due(at(next_))) {
            return at(next_).due;
        }
        const uint32_t peer = connection_.peer_of(at(next_));
        const Nanos wake = execute_run(peer);
        if (next_ == end_ || connection_.peer_of(at(next_)) == peer) {
            return wake;
        }
    }
    return kNever;
}

Nanos SendQueue::execute_run(uint32_t peer) {
    Delivery delivery(context_, connection_, random_, peer, window_of(peer));
    Nanos wake = kNever;
    while (next_ != end_ && !halted_ && connection_.peer_of(at(next_)) == peer) {
        Request& request = at(next_);
        if (!is_due(request)) {
            wake = request.due;
            break;
        }
        if (request.has(IBV_SEND_FENCE) && overdue_reads_ > 0) {
            break;
        }
        // Reads stay in order among themselves.
        request.overdue =
            adversarial_ && request.is_read() && (overdue_reads_ > 0 || random_.chance(0.5));
        const Outcome outcome = delivery.submit(request);
        request.overdue = request.overdue && outcome == Outcome::Taken;
        if (outcome == Outcome::NoReceive || outcome == Outcome::NoAnswer) {
            wake = outcome == Outcome::NoReceive ? wait_for_receive(request, delivery.rnr_timer())
                                                 : wait_for_answer(request, delivery.silence());
            if (request.status == IBV_WC_SUCCESS) {
                break;
            }
        }
        halted_ = outcome != Outcome::Taken;
        executed(request);
    }
    halted_ = !delivery.finish() || halted_;
    return wake;
}

Nanos SendQueue::execute_datagrams() {
    while (next_ != end_ && !halted_) {
        Request& request = at(next_);
        if (!is_due(request)) {
            return request.due;
        }
        const double loss = context_.config().ud_loss;
        // A lost datagram is checked like any other, and then goes to a number that nobody has.
        const uint32_t peer = loss > 0 && random_.chance(loss) ? 0 : request.remote_qp;
        Delivery delivery(context_, connection_, random_, peer, window_of(peer));
        const Outcome outcome = delivery.submit(request);
        delivery.finish();
        if (peer != 0 && (outcome == Outcome::NoAnswer || outcome == Outcome::NoReceive)) {
            refuse("datagram dropped", 0, delivery.silence());
        }
        halted_ = request.status != IBV_WC_SUCCESS;
        executed(request);
    }
    return kNever;
}

Nanos SendQueue::wait_for_receive(Request& request, uint8_t timer_code) {
    const Nanos time = now();
    unanswered_ = 0;
    if (starved_since_ == 0) {
        starved_since_ = time;
        context_.count(context_.counters().rnr_waits);
        ++all_rnr_waits;
    }
    const uint8_t retries = connection_.attributes.rnr_retry;
    const Nanos limit =
        retries == kRetryForever ? kNever : starved_since_ + retries * rnr_delay(timer_code);
    if (time >= limit) {
        set_failure(connection_, request, IBV_WC_RNR_RETRY_EXC_ERR, "no receive is posted");
        return kNever;
    }
    return std::min(limit, time + kStarvedRecheck);
}

Nanos SendQueue::wait_for_answer(Request& request, const char* silence) {
    const ibv_qp_attr& attributes = connection_.attributes;
    if (unanswered_++ > attributes.retry_cnt) {
        set_failure(connection_, request, IBV_WC_RETRY_EXC_ERR, silence);
        return kNever;
    }
    if (attributes.timeout == 0) {
        refuse("request lost, and a timeout of 0 never retries", 0, silence);
        return request.due = kNever;
    }
    return request.due = now() + (Nanos{4096} << attributes.timeout);
}

void SendQueue::executed(Request& request) {
    request.due = adversarial_ ? now() + random_.delay() : 0;
    overdue_reads_ += request.overdue ? 1 : 0;
    unanswered_ = 0;
    starved_since_ = 0;
    ++next_;
}

Nanos SendQueue::retire() {
    while (oldest_ != next_ && !failed_) {
        Request& request = at(oldest_);
        if (!is_due(request)) {
            return request.due;
        }
        if (request.overdue) {
            const uint32_t peer = connection_.peer_of(request);
            Delivery(context_, connection_, random_, peer, window_of(peer)).serve_overdue(request);
            --overdue_reads_;
        }
        if (request.status != IBV_WC_SUCCESS) {
            // flush() reports it, once the queue pair is seen to be in error.
            halted_ = failed_ = true;
            break;
        }
        complete_oldest();
    }
    return kNever;
}

void SendQueue::complete_oldest() {
    Request& request = at(oldest_++);
    unsignaled_ += request.slots;
    if (request.status != IBV_WC_SUCCESS || request.has(IBV_SEND_SIGNALED)) {
        ibv_wc wc = failed_completion(request.wr_id, request.status, connection_.qp_number);
        CqeExtras extras{.user_index = connection_.user_index};
        if (request.status == IBV_WC_SUCCESS) {
            if (request.fetches() && request.inline_sges != 0) {
                extras.data = {inline_data(request), request.length};
            }
            wc.opcode = completion_opcode(request);
            wc.byte_len = request.fetches() ? request.length : 0;
        }
        if (cq_.shared().mlx5) {
            freed_ += unsignaled_;
        }
        cq_.push({wc, &freed_, std::exchange(unsignaled_, 0)}, extras);
    }
    if (oldest_ == end_) {
        oldest_ = next_ = end_ = 0;  // so that a deep queue touches only the memory it needs
    }
}

void SendQueue::flush() {
    for (bool outcome_known = true; oldest_ != end_;) {
        Request& request = at(oldest_);
        outcome_known = outcome_known && oldest_ != next_ && !request.overdue;
        if (!outcome_known) {
            request.status = IBV_WC_WR_FLUSH_ERR;
        }
        outcome_known = request.status == IBV_WC_SUCCESS;
        complete_oldest();
    }
}

void SendQueue::clear() {
    oldest_ = next_ = end_ = 0;
    freed_ = posted_ = unsignaled_ = overdue_reads_ = unanswered_ = 0;
    starved_since_ = 0;
    halted_ = failed_ = false;
}

}  // namespace softhca
