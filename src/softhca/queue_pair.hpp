#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <mutex>
#include <optional>

#include "softhca/receive_queue.hpp"
#include "softhca/send_queue.hpp"

namespace softhca {

// What the ConnectX model adds to a queue pair.
struct Mlx5QpSetup {
    Mlx5Buffer receives;
    uint32_t user_index = 0;    // see SharedQp
    uint32_t bytes_in_cqe = 0;  // likewise
    bool is_dc = false;
    uint64_t dc_key = 0;  // of a target
};

class QueuePair final : public ibv_qp, private Engine::Client {
public:
    // Sets the capacities in `attributes` to those granted.
    QueuePair(ibv_pd* domain, ibv_qp_init_attr& attributes, const Mlx5QpSetup& mlx5 = {});
    void close();

    static QueuePair& of(ibv_qp* qp) { return *static_cast<QueuePair*>(qp); }

    void modify(const ibv_qp_attr& changes, int mask);
    void query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial);
    int post_send(ibv_send_wr* work, ibv_send_wr** bad_work);
    int post_receive(ibv_recv_wr* work, ibv_recv_wr** bad_work);
    // The send queue's free slots; none unless the state admits requests.
    std::optional<uint32_t> send_queue_room();
    // Calls `add` until it has no request left for the queue.
    void post_each(const std::function<bool(SendQueue&, const Connection&)>& add);
    // Acts on receives that the program has added to an mlx5 queue.
    void notice_receives();
    // Enters the error state, with IBV_EVENT_QP_FATAL.
    void break_down();
    bool writes_land_in_order() const {
        return owner_.config().data_in_order && shared_->state == IBV_QPS_RTS;
    }

private:
    void attend() override;
    void advance();
    void count_request();
    void enter(ibv_qp_state next_state);
    void publish(int mask);
    void reset();
    void raise(ibv_event_type event);

    Context& owner_;
    ibv_qp_init_attr initial_;
    std::mutex mutex_;  // taken before any gate
    Connection connection_;
    SendQueue sends_;
    std::optional<ReceiveQueue> receives_;  // absent with an SRQ
    SharedQp* shared_ = nullptr;
    bool last_receive_reported_ = false;
};

}  // namespace softhca
