#include "rma/server.hpp"

#include <algorithm>

#include "memory/locked_memory.hpp"

namespace ib_rma::rma {
namespace {

constexpr size_t kPageOfWords = 4096;

static_assert(kPacketOverhead + kPacketBytes <= kLeastMaxFrame);

KeyedCursor within(const PinnedBuffer& bounce, size_t offset, size_t size) {
    return {Cursor({address_of(bounce.data()) + offset, size}), bounce.lkey()};
}

}  // namespace

Server::Server(Fabric& fabric)
    : atomics(fabric.adapter().limits().atomics == IBV_ATOMIC_NONE ? Atomics::kUnusable
                                                                   : Atomics::kUntested),
      adapter_(fabric.adapter()),
      service_(fabric.service()),
      bounce_buffers_(adapter_) {
    const auto held = service_.lock();
    service_.engine().handle<RequestsFrame, &Server::on_requests>(*this);
    service_.engine().handle<PullFrame, &Server::on_pull>(*this);
}

bool Server::prepare_to_pull() {
    const auto held = service_.lock();
    // The pool keeps them.
    const std::array buffers{bounce_buffers_.take(kBounceBytes),
                             bounce_buffers_.take(kBounceBytes)};
    return can_pull_ |= buffers[0] != nullptr;
}

uint64_t Server::add(LocalWindow& window) {
    const auto held = service_.lock();
    return windows_.add(window);
}

void Server::remove(uint64_t handle) {
    const auto held = service_.lock();
    windows_.remove(handle);
}

uint64_t Server::open_epoch(uint64_t handle) {
    const auto held = service_.lock();
    const uint64_t opening = ++windows_.find(handle)->openings;
    for (const auto& [source, queue] : queues_) {
        if (source.second == handle) {
            readied_.push_back(source);
        }
    }
    advance();
    return opening;
}

PinnedWord Server::take_word() {
    const auto held = service_.lock();
    if (free_words_.empty()) {
        PinnedBuffer page = try_pin(adapter_, kPageOfWords, Access::kAll);
        if (!page) {
            return {};
        }
        auto* words = reinterpret_cast<uint64_t*>(pages_.emplace_back(std::move(page)).data());
        for (uint64_t& word : std::span(words, kPageOfWords / sizeof(uint64_t))) {
            free_words_.push_back({&word, pages_.back().rkey()});
        }
    }
    const PinnedWord taken = free_words_.back();
    free_words_.pop_back();
    *taken.word = 0;
    return taken;
}

void Server::give_back(PinnedWord word) {
    if (word.word != nullptr) {
        const auto held = service_.lock();
        free_words_.push_back(word);
    }
}

LocalWindow& Server::window_for(Endpoint& from, uint64_t handle) {
    LocalWindow* window = windows_.find(handle);
    if (window == nullptr) {
        from.reject("a request for a window that does not exist");
    }
    return *window;
}

// It then has a bounce buffer.
Server::Job* Server::next_to_read() {
    const auto found = std::ranges::find_if(unread_, [&](const Job* job) {
        return bounce_buffers_held_[&job->from] < kBounceBuffersPerOrigin;
    });
    if (found == unread_.end() || !((*found)->bounce = bounce_buffers_.take(kBounceBytes))) {
        return nullptr;
    }
    ++bounce_buffers_held_[&(*found)->from];
    Job* job = *found;
    unread_.erase(found);
    return job;
}

void Server::release_bounce_buffer(Job& job) {
    job.bounce.reset();
    if (--bounce_buffers_held_[&job.from] == 0) {
        bounce_buffers_held_.erase(&job.from);
    }
}

Server::Job& Server::enqueue(Endpoint& from, const RequestsFrame& frame,
                             std::span<const std::byte> records) {
    Job& job =
        *queues_[{&from, frame.window}].emplace_back(std::make_unique<Job>(*this, from, frame));
    job.records.assign(records.begin(), records.end());
    return job;
}

void Server::on_requests(Endpoint& from, const RequestsFrame& frame) {
    const std::span<const std::byte> records = payload_of(frame);
    LocalWindow& window = window_for(from, frame.window);
    if ((!queues_.empty() && queues_.contains({&from, frame.window})) || window.is_early(records))
        [[unlikely]] {
        enqueue(from, frame, records).state = Job::State::kReady;
    } else {
        apply_and_reply(window, from, frame, records);
    }
}

void Server::apply_and_reply(LocalWindow& window, Endpoint& from, const RequestsFrame& frame,
                             std::span<const std::byte> records) {
    send_reply(from, frame, {reply_.data(), window.serve(frame.header.word(), records, reply_)});
}

void Server::on_pull(Endpoint& from, const PullFrame& frame) {
    if (!can_pull_ || frame.buffers.operand_bytes > kMostPulled || frame.reply_to == 0) {
        from.reject("a malformed offer of operands");
    }
    Job& job = enqueue(from, {frame.header, frame.window, frame.reply_to}, payload_of(frame));
    job.buffers = frame.buffers;
    unread_.push_back(&job);
    advance();
}

void Server::Job::finished() {
    if (state == State::kApplied) {
        owner.release_bounce_buffer(*this);
    } else {
        state = State::kReady;
        owner.readied_.emplace_back(&from, frame.window);
    }
    owner.advance();
}

// A transfer may end inside the call that starts it, so the steps are taken from lists.
void Server::advance() {
    if (std::exchange(is_advancing_, true)) {
        return;
    }
    for (;;) {
        if (Job* job = next_to_read()) {
            read_operands(*job);
        } else if (!readied_.empty()) {
            const Source source = readied_.front();
            readied_.pop_front();
            apply_ready(source);
        } else {
            break;
        }
    }
    std::erase_if(writing_, [](const auto& job) { return job->bounce == nullptr; });
    is_advancing_ = false;
}

void Server::read_operands(Job& job) {
    const OriginBuffers& buffers = *job.buffers;
    if (buffers.operand_bytes == 0) {
        job.finished();
        return;
    }
    job.start(job.from, Opcode::kRead, within(*job.bounce, 0, buffers.operand_bytes),
              {Cursor({buffers.operands, buffers.operand_bytes}), buffers.operands_key});
}

bool Server::can_apply(const Job& job) {
    return job.state == Job::State::kReady &&
           (job.from.has_failed() || !window_for(job.from, job.frame.window).is_early(job.records));
}

void Server::apply_ready(Source source) {
    const auto found = queues_.find(source);
    if (found == queues_.end()) {
        return;
    }
    auto& queue = found->second;
    while (!queue.empty() && can_apply(*queue.front())) {
        apply(std::move(queue.front()));
        queue.pop_front();
    }
    if (queue.empty()) {
        queues_.erase(found);
    }
}

void Server::apply(std::unique_ptr<Job> job) {
    Endpoint& from = job->from;
    const RequestsFrame frame = job->frame;
    if (!job->buffers) {
        if (!from.has_failed()) {
            apply_and_reply(window_for(from, frame.window), from, frame, job->records);
        }
        return;
    }
    const OriginBuffers buffers = *job->buffers;
    const PinnedBuffer& bounce = *job->bounce;
    // If the endpoint has failed, the operands may not have come.
    const size_t fetched =
        from.has_failed()
            ? 0
            : window_for(from, frame.window)
                  .serve(frame.header.word(), job->records,
                         {bounce.data() + kMostPulled, kMostPulled},
                         std::span<const std::byte>(bounce.data(), buffers.operand_bytes));
    if (fetched == 0) {
        release_bounce_buffer(*job);
    } else {
        job->state = Job::State::kApplied;
        writing_.emplace_back(std::move(job))
            ->start(from, Opcode::kWrite, within(bounce, kMostPulled, fetched),
                    {Cursor({buffers.results, fetched}), buffers.results_key});
    }
    send_reply(from, frame, {});  // it follows the results in the queue pair
}

}  // namespace ib_rma::rma
