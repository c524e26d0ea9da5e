#pragma once

#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "softhca/connectx/wqe.hpp"
#include "softhca/queue_pair.hpp"

namespace softhca::connectx {

// A user access region (UAR) is a page with two registers for send doorbells. A context has some
// from the start, and libmlx5 maps more for thread domains.
constexpr uint32_t kRegistersInUar = 2;
constexpr uint32_t kRegisterBytes = 512;  // two BlueFlame buffers, which are used in turn
constexpr uint32_t kDynamicRegisters = 512;

struct UarId {
    bool dynamic;
    uint32_t index;

    auto operator<=>(const UarId&) const = default;
};

struct FetchedWqe {
    Wqe wqe;
    uint64_t round;  // of its UAR
};

// A queue pair's send queue, as the adapter reads it.
struct SendRing {
    QueuePair* queue_pair = nullptr;
    Mlx5Buffer buffer;
    UarId uar{};
    uint32_t bytes_in_cqe = 0;

    uint16_t fetched = 0;
    bool corrupt = false;              // nothing more is fetched until a reset
    std::vector<FetchedWqe> recent{};  // those that a BlueFlame buffer may still show
    Nanos unrung_since = 0;  // when the record was first seen to be ahead of the doorbells
};

// The adapter's side of the doorbells. They are plain memory, so the context's thread polls them:
// often while there is traffic, and ever more seldom when there is none.
class Doorbells final : private Engine::Client {
public:
    explicit Doorbells(Context& context);
    ~Doorbells();

    // libmlx5 maps the UARs from this file.
    int file() const { return file_.get(); }

    void add(SendRing& ring);
    void remove(SendRing& ring);
    void add(CompletionQueue& queue);
    void remove(CompletionQueue& queue);
    void add(Srq& queue);
    void remove(Srq& queue);

    // Changes a queue pair after all that was rung before.
    void modify(SendRing& ring, const ibv_qp_attr& changes, int mask);

    // While held, no doorbell is answered. Letting go answers them all before it returns, and gives
    // the number of WQEs that they announced.
    long hold(bool held);

private:
    static constexpr size_t kBuffers = 2 * kRegistersInUar;
    using Buffer = std::array<uint64_t, kRegisterBytes / 2 / sizeof(uint64_t)>;

    struct Uar {
        std::map<uint32_t, SendRing*> rings;  // by QP number
        std::array<Buffer, kBuffers> last_seen{};
        uint64_t round = 0;      // how often it has been found rung
        bool unsettled = false;  // its buffers may show the WQEs of a queue pair that is gone
    };

    void attend() override;
    uint64_t* page(UarId id, bool uncached) const;
    bool poll_all();
    bool poll(UarId id, Uar& uar);
    bool answer(Uar& uar, uint64_t* registers);
    static void copy_wqes(SendRing& ring, uint64_t round);
    static void check_doorbell(Uar& uar, const Buffer& seen, const Buffer& before);
    void execute(SendRing& ring, uint64_t round);
    void arm_queues();
    void check_records(Nanos time);

    Context& context_;
    Descriptor file_;
    char* pages_;
    unsigned processors_ = std::max(std::thread::hardware_concurrency(), 1U);
    Nanos last_traffic_ = 0;
    Nanos next_check_ = 0;

    std::mutex mutex_;  // taken before any queue's own lock
    bool held_ = false;
    long executed_ = 0;
    std::map<UarId, Uar> uars_;
    std::set<CompletionQueue*> completion_queues_;
    std::set<Srq*> srqs_;
};

}  // namespace softhca::connectx
