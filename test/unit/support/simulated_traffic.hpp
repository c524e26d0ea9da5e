// What the tests of endpoints do on a SimulatedJob.
#pragma once

#include <catch2/catch.hpp>

#include "support/simulated_job.hpp"

namespace ib_rma {

// Each seed also picks the kind of adapter.
inline NetworkConfig network_for(uint32_t seed) {
    return {.places_in_order = seed % 2 == 0,
            .retries_for_ever = seed % 3 == 0,
            .max_inline = seed % 5 == 0 ? 0U : 64U};
}

inline Endpoint& endpoint(SimulatedJob& job, int from, int to) {
    return endpoint_of(job.peer(from, to));
}

inline Counters sum(SimulatedJob& job) {
    Counters total;
    for (int rank = 0; rank < job.size(); ++rank) {
        total += job.counters(rank);
    }
    return total;
}

// Numbered messages between any ranks, whose order and contents finish() checks.
class Traffic {
public:
    explicit Traffic(SimulatedJob& job) : job_(job) {}

    void send(int from, int to, size_t size) {
        const int number = static_cast<int>(messages_.size());
        messages_.push_back(
            {from, to, size,
             &job_.send(from, to, number, pattern(size, number), job_.draw(8) == 0)});
    }
    void post_receives() {
        for (; posted_ < messages_.size(); ++posted_) {
            Message& message = messages_[posted_];
            message.received =
                &job_.receive(message.to, message.from, IB_RMA_ANY_TAG, message.size);
        }
    }
    void finish() {
        post_receives();
        for (; finished_ < messages_.size(); ++finished_) {
            const Message& message = messages_[finished_];
            job_.wait(*message.sent);
            REQUIRE(job_.wait(*message.received).status.tag == static_cast<int>(finished_));
            REQUIRE((message.received->data == pattern(message.size, finished_)));
        }
    }

private:
    struct Message {
        int from;
        int to;
        size_t size;
        FakeRequest* sent;
        FakeRequest* received = nullptr;
    };

    SimulatedJob& job_;
    std::vector<Message> messages_;
    size_t posted_ = 0;
    size_t finished_ = 0;
};

// Lets requests end in an error, and notes the losses that each rank hears of.
struct Survivors {
    explicit Survivors(SimulatedJob& job) : job(job) {
        for (int rank = 0; rank < job.size(); ++rank) {
            job.process(rank).host.send_failed = [](void* request, const char*) {
                auto& own = *static_cast<FakeRequest*>(request);
                own.done = own.cancelled = true;
            };
            job.process(rank).host.receive_failed = [](ib_rma_receive* receive,
                                                       const ib_rma_status*, const char*) {
                auto& own = *reinterpret_cast<FakeRequest*>(receive);
                own.done = own.cancelled = true;
            };
            job.vci(rank)->engine.keepalive().on_lost = [this, rank](const LostPeer& loss) {
                REQUIRE(reasons.emplace(std::pair(rank, loss.rank), loss.reason).second);
            };
        }
    }
    void watch(int rank, int awaited) {
        job.vci(rank)->engine.keepalive().on_review.emplace_back(
            [this, rank, awaited] { endpoint(job, rank, awaited).watch(); });
    }

    SimulatedJob& job;
    std::map<std::pair<int, int>, std::string> reasons;  // by who has lost whom
};

}  // namespace ib_rma
