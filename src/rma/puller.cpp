#include "rma/puller.hpp"

#include <array>

#include "base/error.hpp"

namespace ib_rma::rma {

bool Puller::open(const Adapter& adapter) {
    if (!memory_) {
        try {
            memory_.emplace(adapter, kStages * 2 * kMostPulled, Access::kLocalWrite);
        } catch (const Error&) {
            return false;
        }
        for (size_t stage = 0; stage < kStages; ++stage) {
            free_stages_.push_back(memory_->data() + stage * 2 * kMostPulled);
        }
    }
    return true;
}

void Puller::take(Connection& from, const RequestsFrame& frame, std::span<const std::byte> records,
                  std::optional<Loan> loan) {
    if (loan && (!memory_ || loan->operand_bytes > kMostPulled || frame.reply_to == 0)) {
        from.reject("a malformed offer of operands");
    }
    Job& job =
        *queues_[{&from, frame.window}].emplace_back(std::make_unique<Job>(*this, from, frame));
    job.records.assign(records.begin(), records.end());
    job.loan = loan;
    if (loan) {
        unstaged_.push_back(&job);
        advance();
    } else {
        job.state = Job::State::kReady;
    }
}

void Puller::Job::finished() {
    if (state == State::kApplied) {
        owner.free_stages_.push_back(std::exchange(stage, nullptr));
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
        if (!unstaged_.empty() && !free_stages_.empty()) {
            Job& job = *unstaged_.front();
            unstaged_.pop_front();
            read_operands(job);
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

KeyedCursor Puller::staged(std::byte* data, size_t size) const {
    return {Cursor({address_of(data), size}), memory_->lkey()};
}

void Puller::read_operands(Job& job) {
    job.stage = free_stages_.back();
    free_stages_.pop_back();
    const Loan& loan = *job.loan;
    if (loan.operand_bytes == 0) {
        job.finished();
        return;
    }
    job.start(job.from, IBV_WR_RDMA_READ, staged(job.stage, loan.operand_bytes),
              {Cursor({loan.operands, loan.operand_bytes}), loan.operands_key});
}

void Puller::apply_ready(Source source) {
    const auto found = queues_.find(source);
    if (found == queues_.end()) {
        return;
    }
    auto& queue = found->second;
    while (!queue.empty() && queue.front()->state == Job::State::kReady) {
        apply(std::move(queue.front()));
        queue.pop_front();
    }
    if (queue.empty()) {
        queues_.erase(found);
    }
}

void Puller::apply(std::unique_ptr<Job> job) {
    Connection& from = job->from;
    const RequestsFrame frame = job->frame;
    if (!job->loan) {
        std::array<std::byte, kPacketBytes> reply;  // NOLINT(*-member-init): filled as far as used
        if (!from.has_failed()) {
            Exposed& window = find_window_(from, frame.window);
            send_reply(from, frame,
                       {reply.data(), window.serve(frame.header.word(), job->records, reply)});
        }
        return;
    }
    const Loan loan = *job->loan;
    std::byte* results = job->stage + kMostPulled;
    // If the connection has failed, the operands may not have come.
    const size_t fetched =
        from.has_failed() ? 0
                          : find_window_(from, frame.window)
                                .serve(frame.header.word(), job->records, {results, kMostPulled},
                                       std::span<const std::byte>(job->stage, loan.operand_bytes));
    if (fetched == 0) {
        free_stages_.push_back(job->stage);
    } else {
        job->state = Job::State::kApplied;
        writing_.emplace_back(std::move(job))
            ->start(from, IBV_WR_RDMA_WRITE, staged(results, fetched),
                    {Cursor({loan.results, fetched}), loan.results_key});
    }
    send_reply(from, frame, {});  // it follows the results in the queue pair
}

}  // namespace ib_rma::rma
