// The hand-over between real threads, for ThreadSanitizer. Each VCI has a thread of the
// application, which mixes calls with pauses around the time after which the service thread takes
// over. The host's notes are plain variables, so a call of the host by the service thread is a race
// too.
#include <future>

#include "support/fake_job.hpp"

namespace ib_rma {
namespace {

constexpr int kStressMessages = 240;
constexpr int kUnmatchedTag = kStressMessages;
constexpr size_t kStressLong = 72000;
constexpr size_t kBlock = 8;

struct Message {
    int from;
    int to;
    size_t size;
    bool is_synchronous;
    bool is_active;
    bool is_gathered;
    bool is_scattered;
};

std::vector<Message> draw_messages(int ranks, bool with_active, unsigned seed) {
    constexpr std::array<size_t, 8> kSizes{0, 8, 8, 200, 3000, 8000, 20000, kStressLong};
    std::mt19937 random(seed);
    const auto one_in = [&](unsigned count) { return random() % count == 0; };
    std::vector<Message> messages;
    for (int index = 0; index < kStressMessages; ++index) {
        const auto from = static_cast<int>(random() % ranks);
        const auto to = static_cast<int>((from + 1 + random() % (ranks - 1)) % ranks);
        const size_t size = kSizes[random() % kSizes.size()];
        // The job has one list of active messages, so only one thread may get any.
        const bool is_active = with_active && to == 0 && one_in(4);
        messages.push_back({from, to, size, one_in(3), is_active, one_in(6), one_in(6)});
    }
    return messages;
}

// It outlives the job, whose adapter may use its buffers.
class Application {
public:
    Application(int rank, int vci, std::vector<Message> messages, unsigned seed)
        : rank_(rank), index_(vci), messages_(std::move(messages)), random_(seed) {
        every_other_block_->append(0, kBlock);
        every_other_block_->finish();
    }

    // All ranks start their sides in one order, so no wait for a request can deadlock. At the end
    // a rank stops polling, whatever its peers still need of it.
    void run(FakeJob& job) {
        job_ = &job;
        size_t active = 0;
        for (int tag = 0; tag < kStressMessages; ++tag) {
            const Message& message = messages_[tag];
            if (message.from == rank_) {
                send(message, tag);
            } else if (message.to == rank_) {
                message.is_active ? static_cast<void>(++active) : receive(message, tag);
            }
            do_something_else();
        }
        for (const FakeRequest& request : requests_) {
            poll_until([&] { return request.done; });
        }
        poll_until([&] {
            return active == 0 ||
                   (job.active_messages.size() == active &&
                    std::ranges::all_of(job.active_messages, std::mem_fn(&FakeRequest::done)));
        });
    }

    void check() const {
        for (const auto& [request, tag] : receives_) {
            const Message& message = messages_[tag];
            CAPTURE(rank_, index_, tag, message.size);
            REQUIRE(request->status.tag == tag);
            REQUIRE(request->received == message.size);
            REQUIRE((request->data == content(tag, message.is_scattered)));
        }
    }
    Bytes content(int tag, bool has_gaps) const {
        Bytes packed = pattern(messages_[tag].size, tag);
        if (!has_gaps) {
            return packed;
        }
        Bytes spread(2 * packed.size());
        for (size_t offset = 0; offset < packed.size(); offset += kBlock) {
            std::memcpy(&spread[2 * offset], &packed[offset], kBlock);
        }
        return spread;
    }

private:
    ib_rma_vci* vci() const { return job_->vci(rank_, index_); }
    ib_rma_buffer add_request(Bytes data, size_t size, bool has_gaps) {
        requests_.emplace_back().data = std::move(data);
        return requests_.back().buffer(has_gaps && size != 0 ? every_other_block_.get() : nullptr,
                                       size);
    }

    void send(const Message& message, int tag) {
        ib_rma_endpoint* peer = job_->peer(rank_, message.to, index_, index_);
        const ib_rma_buffer data =
            add_request(content(tag, message.is_gathered), message.size, message.is_gathered);
        FakeRequest& own = requests_.back();
        const ib_rma_envelope envelope{0, rank_, tag};
        if (message.is_active) {
            checked(ib_rma_am_send(vci(), peer, tag, nullptr, 0, &data, &own));
        } else if (checked(ib_rma_send(vci(), peer, &data, &envelope, message.is_synchronous,
                                       nullptr)) == IB_RMA_SENT) {
            own.done = true;
        } else {
            checked(ib_rma_send(vci(), peer, &data, &envelope, message.is_synchronous, &own));
        }
    }

    // With any tag, so that a message out of order shows.
    void receive(const Message& message, int tag) {
        const ib_rma_buffer place =
            add_request(Bytes((message.is_scattered ? 2 : 1) * message.size), message.size,
                        message.is_scattered);
        receives_.emplace_back(&requests_.back(), tag);
        checked(ib_rma_post_receive(vci(), &requests_.back().storage, &place, 0, message.from,
                                    IB_RMA_ANY_TAG));
    }

    void post_and_cancel() {
        const ib_rma_buffer place = unmatched_.buffer();
        checked(ib_rma_post_receive(vci(), &unmatched_.storage, &place, 0, IB_RMA_ANY_SOURCE,
                                    kUnmatchedTag));
        pause();
        if (!ib_rma_cancel_receive(vci(), &unmatched_.storage)) {
            fail("a receive that nothing matches could not be cancelled");
        }
    }

    void pause() { std::this_thread::sleep_for(std::chrono::microseconds(random_() % 1000)); }

    void do_something_else() {
        const ib_rma_envelope any{0, IB_RMA_ANY_SOURCE, IB_RMA_ANY_TAG};
        ib_rma_status status{};
        const auto choice = random_() % 24;
        if (choice < 6) {
            pause();
        } else if (choice < 10) {
            checked(ib_rma_poll(vci()));
        } else if (choice == 10) {
            checked(ib_rma_probe(vci(), &any, &status, nullptr));
        } else if (choice == 11) {
            post_and_cancel();
        } else if (choice == 12 && !requests_.empty()) {
            poll_until([&] { return requests_.back().done; });
        } else if (choice == 13 && !requests_.empty()) {
            ib_rma_begin_wait(vci());
            poll_until([&] { return requests_.back().done; });
            ib_rma_end_wait(vci());
        }
    }

    template <class Condition>
    void poll_until(Condition condition) {
        const Clock::time_point deadline = Clock::system().now() + std::chrono::seconds(60);
        while (!condition()) {
            FakeJob::rest_if_idle(checked(ib_rma_poll(vci())), deadline);
        }
    }

    int rank_;
    int index_;
    std::vector<Message> messages_;
    std::mt19937 random_;
    FakeJob* job_ = nullptr;
    boost::intrusive_ptr<Layout> every_other_block_{new Layout(2 * kBlock)};
    std::deque<FakeRequest> requests_;
    std::vector<std::pair<const FakeRequest*, int>> receives_;
    FakeRequest unmatched_{.data = Bytes(kStressLong)};
};

TEST_CASE("threads that come and go share their engines with the service thread",
          "[absence][threads]") {
    const unsigned variant = GENERATE(range(0U, 4U));
    const unsigned seed = 4 * Catch::rngSeed() + variant;
    CAPTURE(seed);
    const int vcis = variant % 2 == 0 ? 1 : 2;
    const int ranks = vcis == 1 ? 3 : 2;
    Settings settings;
    if (variant >= 2) {
        settings.send_queue_depth = 8;
        settings.receive_buffers = 16;
    }
    std::deque<Application> applications;
    for (int vci = 0; vci < vcis; ++vci) {
        for (int rank = 0; rank < ranks; ++rank) {
            applications.emplace_back(rank, vci, draw_messages(ranks, vci == 0, 2 * seed + vci),
                                      8 * seed + applications.size());
        }
    }
    FakeJob job(ranks, settings, vcis);
    std::vector<std::future<void>> threads;
    threads.reserve(applications.size());
    for (Application& application : applications) {
        threads.push_back(std::async(std::launch::async, [&] { application.run(job); }));
    }
    for (std::future<void>& thread : threads) {
        thread.get();
    }
    for (const Application& application : applications) {
        application.check();
    }
    for (const FakeRequest* message : job.active_messages) {
        REQUIRE((message->data == applications.front().content(message->status.tag, false)));
    }
    for (int rank = 0; rank < ranks; ++rank) {
        CHECK(job.counters(rank).service_takeovers != 0);
    }
}

}  // namespace
}  // namespace ib_rma
