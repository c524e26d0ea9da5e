#pragma once

#include <infiniband/verbs.h>

#include <mutex>

#include "softhca/completion_queue.hpp"
#include "softhca/context.hpp"

namespace softhca {

// The completion of a request that failed. Fields that verbs leaves undefined hold rubbish.
ibv_wc failed_completion(uint64_t wr_id, ibv_wc_status status, uint32_t qp_number);

// The owner's side of the receives of one queue pair or SRQ.
class ReceiveQueue {
public:
    ReceiveQueue(Context& owner, const ibv_pd& pd, uint32_t depth, uint32_t max_sge,
                 const Mlx5Buffer& mlx5);
    ReceiveQueue(const ReceiveQueue&) = delete;
    ReceiveQueue& operator=(const ReceiveQueue&) = delete;
    ~ReceiveQueue() { owner_.release(offset_, bytes_); }

    int post(ibv_recv_wr* request, ibv_recv_wr** bad_request);
    // Completes every receive with a flush error.
    void flush(CompletionQueue& cq, uint32_t qp_number, uint32_t user_index);
    // Wakes the senders that wait, if the program has added to an mlx5 queue. True if it has.
    bool notice_posts();
    // Forgets every receive.
    void clear();

    Offset offset() const { return offset_; }
    SharedReceiveQueue& shared() { return *shared_; }
    uint32_t depth() const { return depth_; }
    uint32_t max_sge() const { return max_sge_; }

private:
    void wake_senders();

    Context& owner_;
    uint32_t depth_;
    uint32_t max_sge_;
    size_t bytes_ = 0;
    Offset offset_ = 0;
    SharedReceiveQueue* shared_ = nullptr;
    std::mutex producers_;
    std::atomic<uint32_t> freed_{0};
};

class Srq final : public ibv_srq, private Engine::Client {
public:
    Srq(ibv_pd* domain, const ibv_srq_init_attr& attributes, const Mlx5Buffer& mlx5 = {});
    void close();

    static Srq& of(ibv_srq* srq) { return *static_cast<Srq*>(srq); }

    void modify(const ibv_srq_attr& attributes, int mask);
    ibv_srq_attr attributes();
    ReceiveQueue& queue() { return queue_; }
    UseCount& users() { return users_; }

private:
    void attend() override;

    Context& owner_;
    ReceiveQueue queue_;
    UseCount users_;
};

}  // namespace softhca
