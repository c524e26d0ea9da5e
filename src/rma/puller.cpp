#include "rma/puller.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "verbs/memlock.hpp"

namespace ib_rma::rma {

namespace {

KeyedCursor within(const PinnedBuffer& stage, size_t offset, size_t size) {
    return {Cursor({address_of(stage.data()) + offset, size}), stage.lkey()};
}

}  // namespace

bool Puller::open(const Adapter& adapter) {
    constexpr size_t kLeastLimitToGrow = size_t{64} << 20;
    if (std::exchange(adapter_, &adapter) == nullptr) {
        can_grow_ = memlock_limit() >= kLeastLimitToGrow;
    }
    while (stages_.size() < kStagesPerOrigin && add_stage()) {
    }
    return !stages_.empty();
}

bool Puller::add_stage() {
    try {
        free_stages_.push_back(&stages_.emplace_back(*adapter_, 2 * kMostPulled));
    } catch (const Error&) {
        can_grow_ = false;
        return false;
    }
    return true;
}

Puller::Job* Puller::next_to_stage() {
    const bool may_grow = can_grow_ && stages_.size() < kMostStages;
    if (free_stages_.empty() && !may_grow) {
        return nullptr;
    }
    const size_t too_many = free_stages_.empty() ? 1 : kStagesPerOrigin;
    const auto found = std::ranges::find_if(unstaged_, [&](const Job* job) {
        const auto held = stages_held_.find(&job->from);
        return held == stages_held_.end() || held->second < too_many;
    });
    if (found == unstaged_.end() || (free_stages_.empty() && !add_stage())) {
        return nullptr;
    }
    Job* job = *found;
    unstaged_.erase(found);
    return job;
}

void Puller::release_stage(Job& job) {
    free_stages_.push_back(std::exchange(job.stage, nullptr));
    if (--stages_held_[&job.from] == 0) {
        stages_held_.erase(&job.from);
    }
}

Puller::Job& Puller::enqueue(Endpoint& from, const RequestsFrame& frame,
                             std::span<const std::byte> records) {
    Job& job =
        *queues_[{&from, frame.window}].emplace_back(std::make_unique<Job>(*this, from, frame));
    job.records.assign(records.begin(), records.end());
    return job;
}

void Puller::serve(Endpoint& from, const RequestsFrame& frame, std::span<const std::byte> records) {
    Exposed& window = find_window_(from, frame.window);
    if ((!queues_.empty() && queues_.contains({&from, frame.window})) || window.is_early(records))
        [[unlikely]] {
        enqueue(from, frame, records).state = Job::State::kReady;
    } else {
        apply_and_reply(window, from, frame, records);
    }
}

void Puller::apply_and_reply(Exposed& window, Endpoint& from, const RequestsFrame& frame,
                             std::span<const std::byte> records) {
    send_reply(from, frame, {reply_.data(), window.serve(frame.header.word(), records, reply_)});
}

void Puller::pull(Endpoint& from, const PullFrame& frame) {
    if (stages_.empty() || frame.loan.operand_bytes > kMostPulled || frame.reply_to == 0) {
        from.reject("a malformed offer of operands");
    }
    Job& job = enqueue(from, {frame.header, frame.window, frame.reply_to}, payload_of(frame));
    job.loan = frame.loan;
    unstaged_.push_back(&job);
    advance();
}

void Puller::resume(uint64_t window) {
    for (const auto& [source, queue] : queues_) {
        if (source.second == window) {
            readied_.push_back(source);
        }
    }
    advance();
}

void Puller::Job::finished() {
    if (state == State::kApplied) {
        owner.release_stage(*this);
    } else {
        state = State::kReady;
        owner.readied_.emplace_back(&from, frame.window);
    }
    owner.advance();
}

// A transfer may end inside the call that starts it, so the steps are taken from lists.
void Puller::advance() {
    if (std::exchange(is_advancing_, true)) {
        return;
    }
    for (;;) {
        if (Job* job = next_to_stage()) {
            read_operands(*job);
        } else if (!readied_.empty()) {
            const Source source = readied_.front();
            readied_.pop_front();
            apply_ready(source);
        } else {
            break;
        }
    }
    std::erase_if(writing_, [](const auto& job) { return job->stage == nullptr; });
    is_advancing_ = false;
}

void Puller::read_operands(Job& job) {
    job.stage = free_stages_.back();
    free_stages_.pop_back();
    ++stages_held_[&job.from];
    const OriginBuffers& loan = *job.loan;
    if (loan.operand_bytes == 0) {
        job.finished();
        return;
    }
    job.start(job.from, Opcode::kRead, within(*job.stage, 0, loan.operand_bytes),
              {Cursor({loan.operands, loan.operand_bytes}), loan.operands_key});
}

bool Puller::can_apply(const Job& job) const {
    return job.state == Job::State::kReady &&
           (job.from.has_failed() ||
            !find_window_(job.from, job.frame.window).is_early(job.records));
}

void Puller::apply_ready(Source source) {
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

void Puller::apply(std::unique_ptr<Job> job) {
    Endpoint& from = job->from;
    const RequestsFrame frame = job->frame;
    if (!job->loan) {
        if (!from.has_failed()) {
            apply_and_reply(find_window_(from, frame.window), from, frame, job->records);
        }
        return;
    }
    const OriginBuffers loan = *job->loan;
    const PinnedBuffer& stage = *job->stage;
    // If the endpoint has failed, the operands may not have come.
    const size_t fetched =
        from.has_failed()
            ? 0
            : find_window_(from, frame.window)
                  .serve(frame.header.word(), job->records,
                         {stage.data() + kMostPulled, kMostPulled},
                         std::span<const std::byte>(stage.data(), loan.operand_bytes));
    if (fetched == 0) {
        release_stage(*job);
    } else {
        job->state = Job::State::kApplied;
        writing_.emplace_back(std::move(job))
            ->start(from, Opcode::kWrite, within(stage, kMostPulled, fetched),
                    {Cursor({loan.results, fetched}), loan.results_key});
    }
    send_reply(from, frame, {});  // it follows the results in the queue pair
}

}  // namespace ib_rma::rma
