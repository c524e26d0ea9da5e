#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "softhca/completion_queue.hpp"
#include "softhca/delivery.hpp"
#include "softhca/request.hpp"

namespace softhca {

// A queue pair's requests, from posting through execution and retries to completion. Unless it is
// adversarial or the responder is not ready, all of that happens in the posting call.
class SendQueue {
public:
    SendQueue(Context& context, Connection& connection, const ibv_qp_init_attr& attributes);

    // Queues one request, or returns an errno value.
    int push(const ibv_send_wr& work);
    // Or the caller fills in the vacant request, if there is room for its slots, and enqueues it.
    uint32_t room() const { return capacity_.max_send_wr - (posted_ - freed_); }
    Request& vacant() { return at(end_); }
    char* inline_data(Request& request) const {
        return reinterpret_cast<char*>(&request) + stride_ - capacity_.max_inline_data;
    }
    void enqueue();
    // Does all that is due, and returns when to call again.
    Nanos advance();
    // Whether a request has completed in error, which ends the queue pair.
    bool failed() const { return failed_; }
    // Completes every request, with a flush error unless its outcome is known.
    void flush();
    // Forgets every request.
    void clear();

private:
    Request& at(uint32_t position) {
        return *reinterpret_cast<Request*>(&storage_[(position & mask_) * stride_]);
    }

    const char* check(const Request& request, const ibv_send_wr& work) const;
    void store_buffers(Request& request, const ibv_send_wr& work) const;
    Window& window_of(uint32_t qp_number);

    Nanos route_adaptively();
    Nanos execute_reliable();
    Nanos execute_run(uint32_t peer);
    Nanos execute_datagrams();
    Nanos wait_for_receive(Request& request, uint8_t timer_code);
    Nanos wait_for_answer(Request& request, const char* silence);
    void executed(Request& request);
    Nanos retire();
    void complete_oldest();

    Context& context_;
    Connection& connection_;
    CompletionQueue& cq_;
    ibv_qp_cap capacity_;
    bool signal_all_;
    bool adversarial_;
    bool
        reorders_;  // writes may overtake: all that `routing_` allows, and those to relaxed regions
    AdaptiveRouting routing_;
    Random random_;
    uint32_t window_slot_ = 0;
    Window* window_ = nullptr;

    uint32_t mask_;
    size_t stride_;
    std::unique_ptr<char[]> storage_;
    // Positions in the storage: oldest_ <= next_ <= end_. Those before next_ have been executed.
    uint32_t oldest_ = 0;
    uint32_t next_ = 0;
    uint32_t end_ = 0;

    // A slot stays taken until its completion, or a later one, has been polled; or written,
    // if polling is hidden from us.
    uint32_t posted_ = 0;
    std::atomic<uint32_t> freed_{0};
    uint32_t unsignaled_ = 0;

    uint32_t overdue_reads_ = 0;
    uint32_t unanswered_ = 0;  // attempts at the next request
    Nanos starved_since_ = 0;  // when the next request first found no receive
    bool halted_ = false;      // a request has failed, so no later one may start
    bool failed_ = false;
};

}  // namespace softhca
