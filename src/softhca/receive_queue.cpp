#include "softhca/receive_queue.hpp"

#include <algorithm>
#include <bit>

#include "softhca/report.hpp"

namespace softhca {

ibv_wc failed_completion(uint64_t wr_id, ibv_wc_status status, uint32_t qp_number) {
    ibv_wc wc{};
    wc.wr_id = wr_id;
    wc.status = status;
    wc.qp_num = qp_number;
    wc.opcode = static_cast<ibv_wc_opcode>(0x7f);
    wc.byte_len = 0xdeadbeef;
    return wc;
}

ReceiveQueue::ReceiveQueue(Context& owner, const ibv_pd& pd, uint32_t depth, uint32_t max_sge,
                           const Mlx5Buffer& mlx5)
    : owner_(owner), depth_(depth), max_sge_(max_sge) {
    require(depth <= kMaxQueueDepth, EINVAL, "the receive queue is deeper than the device allows");
    require(max_sge <= kMaxSge, EINVAL, "receives have more SGEs than the device allows");
    const uint32_t entries = mlx5 ? kMostFetched : std::bit_ceil(depth);
    const size_t stride = sizeof(Receive) + max_sge * sizeof(ibv_sge);
    bytes_ = sizeof(SharedReceiveQueue) + entries * stride;
    offset_ = owner.allocate(bytes_);
    shared_ = new (&owner.window().at<SharedReceiveQueue>(offset_)) SharedReceiveQueue;
    shared_->pd = pd.handle;
    shared_->mask = entries - 1;
    shared_->stride = stride;
    shared_->freed = &freed_;
    shared_->mlx5 = mlx5;
}

int ReceiveQueue::post(ibv_recv_wr* request, ibv_recv_wr** bad_request) {
    int error = 0;
    {
        const std::lock_guard lock(producers_);
        uint32_t tail = shared_->tail.load(std::memory_order_relaxed);
        for (; request != nullptr; request = request->next) {
            if (static_cast<uint32_t>(request->num_sge) > max_sge_) {
                error =
                    refuse("posting a receive", EINVAL, "more SGEs than the queue was made for");
            } else if (tail - freed_ >= depth_) {
                error = refuse("posting a receive", ENOMEM,
                               "the queue is full; only polling a completion frees a slot");
            }
            if (error != 0) {
                *bad_request = request;
                break;
            }
            Receive& receive = shared_->entry(tail++);
            receive.wr_id = request->wr_id;
            receive.num_sge = request->num_sge;
            std::copy_n(request->sg_list, request->num_sge, receive.sges());
        }
        shared_->tail = tail;
    }
    if (shared_->starved && shared_->starved.exchange(false)) {
        wake_senders();
    }
    return error;
}

void ReceiveQueue::wake_senders() {
    uint32_t first_slot = 0;
    for (std::atomic<uint64_t>& word : owner_.slot().waiting_senders) {
        for (uint64_t bits = word.exchange(0); bits != 0; bits &= bits - 1) {
            owner_.fabric().slot(first_slot + std::countr_zero(bits)).doorbell.ring();
        }
        first_slot += 64;
    }
}

bool ReceiveQueue::notice_posts() {
    if (static_cast<uint16_t>(read_record(shared_->mlx5.record) - shared_->tail) == 0) {
        return false;
    }
    if (shared_->starved && shared_->starved.exchange(false)) {
        wake_senders();
    }
    return true;
}

void ReceiveQueue::flush(CompletionQueue& cq, uint32_t qp_number, uint32_t user_index) {
    const std::lock_guard gate(owner_.slot().gate);
    while (shared_->head != shared_->tail ||
           (shared_->mlx5 && fetch_receive(owner_.slot().pid, *shared_) == Fetch::Done)) {
        const uint64_t wr_id = shared_->entry(shared_->head++).wr_id;
        cq.push({failed_completion(wr_id, IBV_WC_WR_FLUSH_ERR, qp_number), &freed_, 1},
                {.user_index = user_index, .receive = true});
    }
}

void ReceiveQueue::clear() {
    const std::lock_guard lock(producers_);
    const std::lock_guard gate(owner_.slot().gate);
    freed_ = shared_->head = shared_->tail = shared_->next = 0;
}

Srq::Srq(ibv_pd* domain, const ibv_srq_init_attr& attributes, const Mlx5Buffer& mlx5)
    : ibv_srq{},
      owner_(Context::of(domain->context)),
      queue_(owner_, *domain, attributes.attr.max_wr, std::max(attributes.attr.max_sge, 1U), mlx5) {
    require(owner_.config().srq, EOPNOTSUPP, "the adapter has no shared receive queues");
    require(attributes.attr.max_wr > 0, EINVAL, "max_wr is 0");
    queue_.shared().linked = true;
    context = domain->context;
    srq_context = attributes.srq_context;
    pd = domain;
    handle = owner_.new_handle();
    owner_.engine().watch(*this, Engine::Interest::AsyncEvents);
    ProtectionDomain::of(pd).users.add();
}

void Srq::close() {
    users_.require_unused();
    owner_.engine().forget(*this);
    owner_.async_events().retire(static_cast<ibv_srq*>(this));
    ProtectionDomain::of(pd).users.remove();
}

void Srq::modify(const ibv_srq_attr& attributes, int mask) {
    require((mask & ~IBV_SRQ_LIMIT) == 0, EINVAL, "only the limit can be changed");
    if (mask != 0) {
        require(attributes.srq_limit <= queue_.depth(), EINVAL, "the limit is above max_wr");
        queue_.shared().limit = attributes.srq_limit;
    }
}

ibv_srq_attr Srq::attributes() {
    return {queue_.depth(), queue_.max_sge(), queue_.shared().limit};
}

void Srq::attend() {
    if (queue_.shared().limit_reached.exchange(false)) {
        owner_.async_events().push({static_cast<ibv_srq*>(this), IBV_EVENT_SRQ_LIMIT_REACHED});
    }
}

}  // namespace softhca
