#include "softhca/queue_pair.hpp"

#include <bit>
#include <utility>

#include "softhca/report.hpp"
#include "softhca/transitions.hpp"

namespace softhca {
namespace {

const ibv_qp_init_attr& checked(const ibv_pd& pd, ibv_qp_init_attr& attributes, bool is_dc) {
    require(is_dc || attributes.qp_type == IBV_QPT_RC || attributes.qp_type == IBV_QPT_UD,
            EOPNOTSUPP, "only RC and UD queue pairs are supported");
    for (const ibv_cq* cq : {attributes.send_cq, attributes.recv_cq}) {
        require(cq != nullptr && cq->context == pd.context, EINVAL,
                "both completion queues must be given, and belong to the same context");
    }
    if (attributes.srq != nullptr) {
        require(attributes.srq->context == pd.context, EINVAL, "the SRQ is of another context");
        attributes.cap.max_recv_wr = attributes.cap.max_recv_sge = 0;
    }
    return attributes;
}

}  // namespace

QueuePair::QueuePair(ibv_pd* domain, ibv_qp_init_attr& attributes, const Mlx5QpSetup& mlx5)
    : ibv_qp{},
      owner_(Context::of(domain->context)),
      initial_(checked(*domain, attributes, mlx5.is_dc)),
      sends_(owner_, connection_, attributes) {
    context = domain->context;
    qp_context = attributes.qp_context;
    pd = domain;
    send_cq = attributes.send_cq;
    recv_cq = attributes.recv_cq;
    srq = attributes.srq;
    qp_type = attributes.qp_type;
    if (srq == nullptr) {
        receives_.emplace(owner_, *pd, attributes.cap.max_recv_wr, attributes.cap.max_recv_sge,
                          mlx5.receives);
    }
    handle = qp_num = owner_.allocate_qp_number();
    connection_.qp_number = qp_num;
    connection_.user_index = mlx5.user_index;
    connection_.pd = pd->handle;
    connection_.reliable = qp_type != IBV_QPT_UD;
    connection_.dynamic = mlx5.is_dc;

    // Peers look no further than the state, which is RESET.
    shared_ = &owner_.window().tables().qps[qp_num % kMaxQps];
    shared_->type = qp_type;
    shared_->pd = pd->handle;
    shared_->user_index = mlx5.user_index;
    shared_->dc_key = mlx5.dc_key;
    shared_->bytes_in_cqe = mlx5.bytes_in_cqe;
    shared_->receive_cq = CompletionQueue::of(recv_cq).offset();
    shared_->receive_queue = (receives_ ? *receives_ : Srq::of(srq).queue()).offset();

    owner_.engine().watch(*this, Engine::Interest::AsyncEvents);
    ProtectionDomain::of(pd).users.add();
    CompletionQueue::of(send_cq).users().add();
    CompletionQueue::of(recv_cq).users().add();
    if (srq != nullptr) {
        Srq::of(srq).users().add();
    }
}

void QueuePair::close() {
    owner_.engine().forget(*this);
    // First, since the thread that holds an event may still use the queue pair.
    owner_.async_events().retire(static_cast<ibv_qp*>(this));
    reset();
    owner_.release_qp_number(qp_num);
    ProtectionDomain::of(pd).users.remove();
    CompletionQueue::of(send_cq).users().remove();
    CompletionQueue::of(recv_cq).users().remove();
    if (srq != nullptr) {
        Srq::of(srq).users().remove();
    }
}

void QueuePair::modify(const ibv_qp_attr& changes, int mask) {
    const std::lock_guard lock(mutex_);
    const ibv_qp_state current = shared_->state;
    const ibv_qp_state next = (mask & IBV_QP_STATE) != 0 ? changes.qp_state : current;
    check_transition(qp_type, current, next, mask);
    if (next != IBV_QPS_RESET && next != IBV_QPS_ERR) {
        owner_.faults().require_working();
    }
    if (next == IBV_QPS_RESET) {
        reset();
    } else {
        connection_ = with_changes(owner_, connection_, changes, mask);
        const std::lock_guard gate(owner_.slot().gate);
        publish(mask);
        if (shared_->state == current) {  // or else a peer has just broken it
            shared_->state = next;
        }
    }
    state = next;
    advance();
}

void QueuePair::publish(int mask) {
    const ibv_qp_attr& attributes = connection_.attributes;
    shared_->port = connection_.port->id();
    shared_->pkey = connection_.pkey;
    shared_->qkey = attributes.qkey;
    shared_->access = attributes.qp_access_flags &
                      (owner_.config().atomics ? ~0U : ~unsigned{IBV_ACCESS_REMOTE_ATOMIC});
    shared_->mtu = connection_.reliable ? attributes.path_mtu : connection_.port->config().mtu;
    shared_->peer_port = connection_.route.destination;
    shared_->gid_type = connection_.route.gid_type;
    shared_->peer_qp = attributes.dest_qp_num;
    shared_->read_depth = connection_.dynamic ? kMaxReadDepth : attributes.max_dest_rd_atomic;
    shared_->rnr_timer = attributes.min_rnr_timer;
    if ((mask & IBV_QP_RQ_PSN) != 0) {
        shared_->expected_psn = attributes.rq_psn;
    }
}

void QueuePair::enter(ibv_qp_state next_state) {
    const std::lock_guard gate(owner_.slot().gate);
    shared_->state = next_state;
}

void QueuePair::reset() {
    enter(IBV_QPS_RESET);
    shared_->events = 0;
    shared_->established = false;
    CompletionQueue::of(send_cq).purge(qp_num);
    CompletionQueue::of(recv_cq).purge(qp_num);
    sends_.clear();
    if (receives_) {
        receives_->clear();
    }
    connection_.attributes = {};
    last_receive_reported_ = false;
}

void QueuePair::query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial) {
    const std::lock_guard lock(mutex_);
    attributes = connection_.attributes;
    state = attributes.qp_state = attributes.cur_qp_state = shared_->state;
    attributes.cap = initial_.cap;
    initial = initial_;
}

int QueuePair::post_send(ibv_send_wr* work, ibv_send_wr** bad_work) {
    const std::lock_guard lock(mutex_);
    owner_.count(owner_.counters().doorbells);
    if (shared_->state != IBV_QPS_RTS && shared_->state != IBV_QPS_ERR) {
        *bad_work = work;
        return refuse("ibv_post_send", EINVAL, "the queue pair is not yet in RTS");
    }
    int error = 0;
    for (; work != nullptr && error == 0; work = work->next) {
        error = sends_.push(*work);
        if (error != 0) {
            *bad_work = work;
        } else {
            count_request();
        }
    }
    advance();
    return error;
}

std::optional<uint32_t> QueuePair::send_queue_room() {
    const std::lock_guard lock(mutex_);
    const ibv_qp_state current = shared_->state;
    return current == IBV_QPS_RTS || current == IBV_QPS_ERR ? std::optional(sends_.room())
                                                            : std::nullopt;
}

void QueuePair::post_each(const std::function<bool(SendQueue&, const Connection&)>& add) {
    const std::lock_guard lock(mutex_);
    owner_.count(owner_.counters().doorbells);
    while (add(sends_, connection_)) {
        count_request();
    }
    advance();
}

void QueuePair::count_request() {
    if (owner_.faults().due_after_request()) {
        advance();
        owner_.faults().strike_as_planned();
    }
}

void QueuePair::notice_receives() {
    if (receives_ && receives_->notice_posts() && shared_->state == IBV_QPS_ERR) {
        const std::lock_guard lock(mutex_);
        advance();
    }
}

void QueuePair::break_down() {
    const std::lock_guard lock(mutex_);
    enter(IBV_QPS_ERR);
    raise(IBV_EVENT_QP_FATAL);
    advance();
}

int QueuePair::post_receive(ibv_recv_wr* work, ibv_recv_wr** bad_work) {
    if (!receives_ || shared_->state == IBV_QPS_RESET) {
        *bad_work = work;
        return refuse("ibv_post_recv", EINVAL, "the queue pair uses an SRQ, or is in RESET");
    }
    const int error = receives_->post(work, bad_work);
    if (shared_->state == IBV_QPS_ERR) {
        const std::lock_guard lock(mutex_);
        advance();
    }
    return error;
}

void QueuePair::attend() {
    const std::lock_guard lock(mutex_);
    const bool lost_a_cq =
        CompletionQueue::of(send_cq).overrun() || CompletionQueue::of(recv_cq).overrun();
    const bool in_use = shared_->state != IBV_QPS_RESET && shared_->state != IBV_QPS_ERR;
    if (in_use && (lost_a_cq || owner_.faults().fatal())) {
        enter(IBV_QPS_ERR);
        if (lost_a_cq) {
            raise(IBV_EVENT_QP_FATAL);
        }
    }
    for (uint32_t events = shared_->events.exchange(0); events != 0; events &= events - 1) {
        raise(static_cast<ibv_event_type>(std::countr_zero(events)));
    }
    advance();
}

void QueuePair::advance() {
    if (shared_->state == IBV_QPS_RTS) {
        const Nanos wake = sends_.advance();
        if (sends_.failed()) {
            enter(IBV_QPS_ERR);
            if (owner_.config().adversarial) {
                raise(IBV_EVENT_QP_FATAL);
            }
        } else if (wake != kNever) {
            owner_.engine().schedule(*this, wake);
        }
    }
    if (shared_->state != IBV_QPS_ERR) {
        return;
    }
    sends_.flush();
    if (receives_) {
        receives_->flush(CompletionQueue::of(recv_cq), qp_num, connection_.user_index);
    } else if (!std::exchange(last_receive_reported_, true)) {
        enter(IBV_QPS_ERR);  // waits for a peer that is still completing a receive
        raise(IBV_EVENT_QP_LAST_WQE_REACHED);
    }
}

void QueuePair::raise(ibv_event_type event) {
    owner_.async_events().push({static_cast<ibv_qp*>(this), event});
}

}  // namespace softhca
