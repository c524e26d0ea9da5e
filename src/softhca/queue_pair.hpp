#pragma once

#include <infiniband/verbs.h>

#include <mutex>
#include <optional>

#include "softhca/receive_queue.hpp"
#include "softhca/send_queue.hpp"

namespace softhca {

class QueuePair final : public ibv_qp, private Engine::Client {
public:
    // Sets the capacities in `attributes` to those granted.
    QueuePair(ibv_pd* domain, ibv_qp_init_attr& attributes);
    void close();

    static QueuePair& of(ibv_qp* qp) { return *static_cast<QueuePair*>(qp); }

    void modify(const ibv_qp_attr& changes, int mask);
    void query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial);
    int post_send(ibv_send_wr* work, ibv_send_wr** bad_work);
    int post_receive(ibv_recv_wr* work, ibv_recv_wr** bad_work);
    bool writes_land_in_order() const {
        return owner_.config().data_in_order && shared_->state == IBV_QPS_RTS;
    }

private:
    void attend() override;
    void advance();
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
