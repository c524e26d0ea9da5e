#include "softhca/connectx/doorbells.hpp"

#include <rdma/mlx5-abi.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <utility>

#include "softhca/report.hpp"

namespace softhca::connectx {
namespace {

constexpr size_t kFirstRegister = 0x800 / sizeof(uint64_t);
constexpr size_t kCqDoorbell = MLX5_CQ_DOORBELL / sizeof(uint64_t);
constexpr unsigned kMmapCommandShift = 8;  // a page's offset is a command, then an index

constexpr Nanos kShortestPause = 20 * kMicrosecond;
constexpr Nanos kLongestPause = 2 * kMillisecond;

// No program writes this, since it has reserved bits. A new record is 0, as is a first arming.
constexpr __be32 kArmingTaken = ~0U;

size_t file_size() {
    return (size_t{MLX5_IB_MMAP_ALLOC_WC + 1} << kMmapCommandShift) * getpagesize();
}

char* map_pages(int file) {
    void* pages = file >= 0 && ftruncate(file, static_cast<off_t>(file_size())) == 0
                      ? mmap(nullptr, file_size(), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                      : MAP_FAILED;
    if (pages == MAP_FAILED) {
        throw system_failure("cannot make the doorbell pages");
    }
    return static_cast<char*>(pages);
}

// Takes what the program last wrote to a register, or 0.
uint64_t take(uint64_t& word) {
    return __atomic_load_n(&word, __ATOMIC_RELAXED) != 0
               ? __atomic_exchange_n(&word, 0, __ATOMIC_ACQUIRE)
               : 0;
}

__be32* arming_record(CompletionQueue& queue) {
    return reinterpret_cast<__be32*>(queue.shared().mlx5.record) + 1;
}

uint16_t announced(const SendRing& ring) {
    return read_record(ring.buffer.record + MLX5_SND_DBR * sizeof(__be32));
}

// Hardware would hang, or execute rubbish.
void condemn(SendRing& ring, const char* mistake) {
    if (!std::exchange(ring.corrupt, true)) {
        report("QP %#x: %s", ring.queue_pair->qp_num, mistake);
        ring.queue_pair->break_down();
    }
}

// Hardware would wait for ever, in silence.
void notice_missing_doorbell(SendRing& ring, Nanos time) {
    constexpr Nanos kPatience = 1000 * kMillisecond;
    if (ring.corrupt || announced(ring) == ring.fetched) {
        ring.unrung_since = 0;
    } else if (ring.unrung_since == 0) {
        ring.unrung_since = time;
    } else if (time - ring.unrung_since > kPatience && ring.queue_pair->send_queue_room()) {
        report("QP %#x: WQEs have waited a second for a doorbell", ring.queue_pair->qp_num);
        ring.unrung_since = kNever;
    }
}

// Since Linux 6.12, a thread with a short time slice need not wait for the end of a spinner's.
void ask_for_short_slices() {
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes{};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) == 0 &&
        attributes.policy == SCHED_OTHER) {
        attributes.runtime = 100 * kMicrosecond;
        syscall(SYS_sched_setattr, 0, &attributes, 0);
    }
}

}  // namespace

Doorbells::Doorbells(Context& context)
    : context_(context),
      file_(memfd_create("softhca-doorbells", MFD_CLOEXEC)),
      pages_(map_pages(file_.get())) {
    context.engine().schedule(*this, now());
}

Doorbells::~Doorbells() {
    context_.engine().forget(*this);
    munmap(pages_, file_size());
}

void Doorbells::add(SendRing& ring) {
    const std::lock_guard lock(mutex_);
    uars_[ring.uar].rings[ring.queue_pair->qp_num] = &ring;
}

void Doorbells::remove(SendRing& ring) {
    const std::lock_guard lock(mutex_);
    poll(ring.uar, uars_[ring.uar]);
    uars_[ring.uar].rings.erase(ring.queue_pair->qp_num);
    uars_[ring.uar].unsettled = true;
}

void Doorbells::add(CompletionQueue& queue) {
    const std::lock_guard lock(mutex_);
    *arming_record(queue) = kArmingTaken;
    completion_queues_.insert(&queue);
}

void Doorbells::remove(CompletionQueue& queue) {
    const std::lock_guard lock(mutex_);
    completion_queues_.erase(&queue);
}

void Doorbells::add(Srq& queue) {
    const std::lock_guard lock(mutex_);
    srqs_.insert(&queue);
}

void Doorbells::remove(Srq& queue) {
    const std::lock_guard lock(mutex_);
    srqs_.erase(&queue);
}

void Doorbells::modify(SendRing& ring, const ibv_qp_attr& changes, int mask) {
    const std::lock_guard lock(mutex_);
    poll(ring.uar, uars_[ring.uar]);
    ring.queue_pair->modify(changes, mask);
    if (ring.queue_pair->state == IBV_QPS_RESET) {
        ring.fetched = 0;
        ring.corrupt = false;
    }
    context_.slot().prompt();
}

long Doorbells::hold(bool held) {
    const std::lock_guard lock(mutex_);
    held_ = held;
    const long before = executed_;
    if (!held) {
        poll_all();
    }
    return executed_ - before;
}

void Doorbells::attend() {
    const std::lock_guard lock(mutex_);
    if (last_traffic_ == 0) {
        ask_for_short_slices();
    }
    const bool traffic = (!held_ && poll_all()) || last_traffic_ == 0;
    const Nanos time = now();
    // However many queues and devices there are, polling must leave the processors to the programs.
    if (time >= next_check_ && !held_) {
        check_records(time);
        next_check_ = time + 8 * (now() - time);
    }
    const Nanos shortest =
        kShortestPause * std::max(context_.fabric().directory().most_open / processors_, 1U);
    std::atomic<Polling>& polling = context_.slot().polling;
    const Nanos pause = std::min((time - last_traffic_) / 4, kLongestPause);
    const bool seldom = !traffic && pause > 2 * shortest;
    if (polling.exchange(seldom ? Polling::Seldom : Polling::Often) == Polling::Prompted ||
        traffic) {
        polling = Polling::Often;
        last_traffic_ = time;
    }
    context_.engine().schedule(*this,
                               now() + std::max(last_traffic_ == time ? 0 : pause, shortest));
}

bool Doorbells::poll_all() {
    bool rung = false;
    for (auto& [id, uar] : uars_) {
        rung = poll(id, uar) || rung;
    }
    if ((take(page({}, false)[kCqDoorbell]) | take(page({}, true)[kCqDoorbell])) != 0) {
        arm_queues();
    }
    return rung;
}

// With MLX5_SHUT_UP_BF, libmlx5 maps a context's own UARs uncached, which is another offset.
uint64_t* Doorbells::page(UarId id, bool uncached) const {
    const size_t own = uncached ? MLX5_IB_MMAP_NC_PAGE : MLX5_IB_MMAP_REGULAR_PAGE;
    const size_t command = id.dynamic ? size_t{MLX5_IB_MMAP_ALLOC_WC} : own;
    return reinterpret_cast<uint64_t*>(pages_ +
                                       (command << kMmapCommandShift | id.index) * getpagesize());
}

bool Doorbells::poll(UarId id, Uar& uar) {
    return answer(uar, page(id, false) + kFirstRegister) ||
           (!id.dynamic && answer(uar, page(id, true) + kFirstRegister));
}

// One doorbell can overwrite another before we look, so any of them starts all the UAR's queues.
bool Doorbells::answer(Uar& uar, uint64_t* registers) {
    std::array<Buffer, kBuffers> seen;
    bool rung = false;
    for (size_t buffer = 0; buffer < kBuffers; ++buffer) {
        seen[buffer][0] = take(registers[buffer * seen[0].size()]);
        rung = rung || seen[buffer][0] != 0;
    }
    if (!rung) {
        return false;
    }
    // Before the records are read, so that whatever the buffers show has been fetched afterwards.
    for (size_t buffer = 0; buffer < kBuffers; ++buffer) {
        for (size_t word = 1; word < seen[0].size(); ++word) {
            seen[buffer][word] =
                __atomic_load_n(&registers[buffer * seen[0].size() + word], __ATOMIC_ACQUIRE);
        }
    }
    ++uar.round;
    for (const auto& [number, ring] : uar.rings) {
        copy_wqes(*ring, uar.round);
    }
    for (size_t buffer = 0; buffer < kBuffers; ++buffer) {
        check_doorbell(uar, seen[buffer], uar.last_seen[buffer]);
    }
    uar.last_seen = seen;
    uar.unsettled = false;
    for (const auto& [number, ring] : uar.rings) {
        execute(*ring, uar.round);
    }
    return true;
}

void Doorbells::copy_wqes(SendRing& ring, uint64_t round) {
    // A program that was held up may still be copying the last WQE of an earlier round.
    const auto kept = std::ranges::find_if(
        ring.recent, [=](const FetchedWqe& fetched) { return fetched.round + 1 >= round; });
    ring.recent.erase(ring.recent.begin(), kept - (kept != ring.recent.begin() ? 1 : 0));

    uint32_t blocks = static_cast<uint16_t>(announced(ring) - ring.fetched);
    if (ring.corrupt || blocks == 0) {
        return;
    }
    const std::optional<uint32_t> room = ring.queue_pair->send_queue_room();
    if (!room) {
        return;
    }
    if (blocks > *room) {
        condemn(ring,
                "the send queue is overrun: its doorbell record announces more than completions "
                "have made room for");
        return;
    }
    while (blocks > 0) {
        const Wqe wqe(ring.buffer, ring.fetched);
        if (wqe.head().blocks() > blocks) {
            condemn(ring, "the doorbell record points into the middle of a WQE");
            return;
        }
        ring.recent.push_back({wqe, round});
        ring.unrung_since = 0;
        ring.fetched += wqe.head().blocks();
        blocks -= wqe.head().blocks();
    }
}

void Doorbells::check_doorbell(Uar& uar, const Buffer& seen, const Buffer& before) {
    if (seen[0] == 0) {
        return;
    }
    const WqeHead head(seen[0]);
    const auto named = uar.rings.find(head.qp_number);
    if (named == uar.rings.end()) {
        report("a doorbell names QP %#x, which does not use that register", head.qp_number);
        return;
    }
    SendRing& ring = *named->second;
    if (!ring.queue_pair->send_queue_room()) {
        return;
    }
    if (static_cast<int16_t>(head.index - ring.fetched) >= 0) {
        condemn(ring, "a doorbell was rung for a WQE that the doorbell record does not announce");
        return;
    }
    const auto shows = [&](const SendRing& candidate, size_t word) {
        return std::ranges::any_of(candidate.recent, [&](const FetchedWqe& fetched) {
            return word < fetched.wqe.words().size() && fetched.wqe.words()[word] == seen[word];
        });
    };
    if (!shows(ring, 0)) {
        condemn(ring, "a doorbell is not the first 8 bytes of a new WQE");
        return;
    }
    // The buffer may hold parts of several writes, and a plain doorbell leaves the rest as it was.
    for (size_t word = 1; word < seen.size() && !uar.unsettled; ++word) {
        if (seen[word] != before[word] && !shows(ring, word) &&
            std::ranges::none_of(uar.rings,
                                 [&](auto& other) { return shows(*other.second, word); })) {
            condemn(ring, "what was written to the BlueFlame register differs from the WQE");
            return;
        }
    }
}

void Doorbells::execute(SendRing& ring, uint64_t round) {
    auto next = std::ranges::find(ring.recent, round, &FetchedWqe::round);
    if (next == ring.recent.end()) {
        return;
    }
    ring.queue_pair->post_each([&](SendQueue& queue, const Connection& connection) {
        if (next == ring.recent.end()) {
            return false;
        }
        ++executed_;
        (next++)->wqe.decode(queue, connection, context_, ring.bytes_in_cqe);
        return true;
    });
}

void Doorbells::arm_queues() {
    for (CompletionQueue* queue : completion_queues_) {
        const __be32 record =
            __atomic_exchange_n(arming_record(*queue), kArmingTaken, __ATOMIC_ACQUIRE);
        if (record != kArmingTaken) {
            const uint32_t command = be32toh(record);
            queue->arm_from(command & kCqIndexMask, command >> 28,
                            (command & MLX5_CQ_DB_REQ_NOT_SOL) != 0);
        }
    }
}

// These records have no doorbell.
void Doorbells::check_records(Nanos time) {
    for (Srq* srq : srqs_) {
        srq->queue().notice_posts();
    }
    for (const auto& [id, uar] : uars_) {
        for (const auto& [number, ring] : uar.rings) {
            ring->queue_pair->notice_receives();
            notice_missing_doorbell(*ring, time);
        }
    }
    for (CompletionQueue* queue : completion_queues_) {
        SharedCq& shared = queue->shared();
        const uint32_t consumed = read_record(shared.mlx5.record);
        if (((shared.tail - consumed) & kCqIndexMask) > kCqIndexMask / 2 &&
            !shared.ignores_overrun && !shared.overrun.exchange(true)) {
            report("CQ %#x: its doorbell record has consumed a CQE that the adapter still owns",
                   queue->handle);
            context_.slot().announce_async_event();
        }
    }
}

}  // namespace softhca::connectx
