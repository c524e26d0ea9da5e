#pragma once

#include <array>
#include <mutex>

#include "softhca/context.hpp"
#include "softhca/mlx5_queues.hpp"
#include "softhca/request.hpp"
#include "softhca/transfer.hpp"

namespace softhca {

// Plays the responder's adapter, in the requester's process, for a run of requests to one queue
// pair. It holds the responder's gate throughout, and needs nothing from the responder's threads.
class Delivery {
public:
    enum class Outcome {
        Taken,      // the request has its status once finish() returns
        Failed,     // this request or an earlier one failed; submit no more
        NoReceive,  // our engine is woken when the responder posts one
        NoAnswer,
    };

    Delivery(Context& context, Connection& connection, Random& random, uint32_t qp_number,
             Window& window);

    // The request must outlive the next finish(). An overdue read is checked but not served.
    Outcome submit(Request& request);
    void serve_overdue(Request& request);
    // Lands a write's data and acknowledges nothing. False if that is refused or fails, which is
    // reported when the request is submitted. No other call may follow.
    bool place_early(Request& request, bool relaxed_only);
    // Moves the data of all requests taken, and completes their receives. False if one failed.
    bool finish();

    // After NoAnswer.
    const char* silence() const { return silence_; }
    // After NoReceive.
    uint8_t rnr_timer() const { return qp_.rnr_timer; }

private:
    struct Pending {
        Request* request;
        uint64_t end;  // of its bytes in the transfer
        bool in_cqe;   // the message is in `data`, and goes into its completion
        std::array<char, kMostInCqe> data;
    };

    const char* reason_for_silence(const Request& request);
    bool gather(Request& request, Buffers& local);
    Fetch find_receive();
    Outcome deliver_message(Request& request, Buffers& local);
    Outcome access_memory(Request& request, Buffers& local);
    Outcome apply_atomic(Request& request, Buffers& local, uint64_t address);
    Outcome take(Request& request, bool in_cqe = false);
    void complete_receive(const Request& request, ibv_wc_status status,
                          std::span<const char> data = {});

    Outcome fail(Request& request, ibv_wc_status status, const char* reason);
    Outcome reject(Request& request, ibv_wc_status status, const char* reason);
    Outcome reject_receive(Request& request, ibv_wc_status status, const char* reason);
    void fail_transfer(Request& request);
    bool break_responder();
    void raise(ibv_event_type event);

    SharedReceiveQueue& receives() { return window_.at<SharedReceiveQueue>(qp_.receive_queue); }
    bool link_is_cut() const { return slot_.cut || context_.faults().cut(); }
    const Route& route_of(const Request& request) const {
        return connection_.has_one_peer() ? connection_.route : request.route;
    }

    Context& context_;
    Connection& connection_;
    Random& random_;
    uint32_t qp_number_;
    Window& window_;
    Slot& slot_;
    std::lock_guard<RobustMutex> gate_;
    bool alive_;
    SharedQp& qp_;
    Transfer transfer_;
    const char* silence_ = nullptr;
    ibv_grh header_;
    uint32_t reads_ = 0;
    uint32_t receives_taken_ = 0;  // by pending requests
    size_t pending_count_ = 0;
    std::array<Pending, kMostFetched> pending_;
};

// Gives a request a failure status, and says why if --verbose asks for that.
void set_failure(const Connection& connection, Request& request, ibv_wc_status status,
                 const char* reason);

}  // namespace softhca
