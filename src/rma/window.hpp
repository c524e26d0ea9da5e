#pragma once

#include <memory>
#include <span>
#include <vector>

#include "rma/target.hpp"

namespace ib_rma::rma {

// Where an operation goes.
struct Destination {
    int rank;
    int64_t displacement;
    Buffer buffer;
};

struct Accumulation {
    Action action;
    bool ordered;
};

// One rank's part in a window. Memory is in window.cpp, operations are in operations.cpp and
// synchronisation is in epochs.cpp. Results of type int are those of the C interface.
class Window final : private Gates {
public:
    Window(Origin& origin, const ib_rma_window_spec& spec, const ib_rma_window_host& host);
    Window(const Window&) = delete;
    Window& operator=(const Window&) = delete;
    ~Window();

    Origin& origin() const { return context_.origin; }
    const ib_rma_window_spec& spec() const { return spec_; }
    ib_rma_exposures exposures() { return {exposures_.data(), exposure_size_}; }
    void open();
    void set_same_operation(bool is_same);
    int attach(Block memory);
    void detach(uint64_t address);

    // These take contiguous bytes, at least one, if that needs no wait or decision. Unless they may
    // `begin` a chain, they only add to one that has been offered, and do not throw.
    bool join_put(const void* local, size_t size, int rank, int64_t displacement, bool begin) {
        return join(size, rank, displacement, kBeforeWrite, begin,
                    [&](Target& target, Chain& chain, Block remote) {
                        ++counters_.put_rdma;
                        target.note_pending(remote.address + size, kWritePath);
                        copy_bytes(chain.write(remote), local, size);
                    });
    }
    bool join_get(void* local, size_t size, int rank, int64_t displacement, bool begin) {
        return join(size, rank, displacement, kBeforeRead, begin,
                    [&](Target& target, Chain& chain, Block remote) {
                        ++counters_.get_rdma;
                        chain.read(remote, static_cast<std::byte*>(local));
                        target.note_read(chain, remote);
                    });
    }
    int put(const Buffer& local, const Destination& to);
    int get(const Buffer& local, const Destination& from);
    int accumulate(const Accumulation& accumulation, const Destination& to);
    int admit(const Destination& to, bool is_put);
    void notify(int rank, void* request);

    void lock(int rank, bool exclusive, bool no_check);
    void unlock(int rank);
    void lock_all(bool no_check);
    void unlock_all();
    void flush(int rank, bool remote);
    void flush_all(bool remote);
    void make_progress() const { context_.host.progress(context_.host.context); }

    ib_rma_fence_rest fence(bool no_precede);
    void expect_rdma(bool expected) { expects_rdma_ = expected; }
    void post(std::span<const int> origins);
    void start(std::span<const int> targets);
    void complete(std::span<const int> targets);
    bool end_exposure(uint64_t origins, bool wait);

private:
    template <class Add>
    bool join(size_t size, int rank, int64_t displacement, Paths paths, bool begin, Add add) {
        Target* target = targets_[rank].get();
        if (target == nullptr) {
            return false;
        }
        Block remote{0, size};
        Chain* chain =
            begin ? target->join_or_begin(displacement, remote, paths,
                                          has_locked_all_ || target->hold != Target::Hold::kNone)
                  : target->join(displacement, remote, paths);
        if (chain == nullptr) {
            return false;
        }
        add(*target, *chain, remote);
        begin ? target->end_operation() : target->end_joining(*chain);
        return true;
    }

    Exposed::Area make_area(Block memory, bool pin_now) const;
    void test_atomics();
    void publish();
    Exposure exposure_of(int rank) const;
    Target& target(int rank) { return targets_[rank] != nullptr ? *targets_[rank] : contact(rank); }
    Target& contact(int rank);
    RemoteRegion reach_at(Target& target, uint64_t address);

    bool is_active() const { return !has_locked_all_ && locks_ == 0; }
    uint64_t change(Which which, GateChange change) override;
    void idle() override;
    // Returns whether either rank has used RDMA.
    bool exchange_fences(Target& other);

    template <class Piece>
    int access(const Destination& to, const Action& action, Piece piece);
    template <class Piece>
    bool for_each_block(Target& target, const Buffer& remote, Piece piece);
    bool suits_adapter(Target& target, const RemoteRegion& reach, const Buffer& remote,
                       const Accumulation& accumulation) const;

    std::vector<std::unique_ptr<Target>> targets_;
    Counters& counters_;
    WindowContext context_;
    ib_rma_window_spec spec_;
    Exposed exposed_;
    PinnedWord lock_word_;
    Exposure own_{};
    size_t exposure_size_ = 0;
    std::vector<std::byte> exposures_;
    uint32_t common_flags_ = 0;  // that every rank has set

    bool has_locked_all_ = false;
    uint32_t locks_ = 0;
    uint32_t epochs_in_gate_ = 0;
    std::vector<int> gatekeepers_;  // from the first turn on
    uint64_t fences_ = 0;
    // Both are the same on every rank.
    bool could_open_silently_ = false;  // at the last fence
    bool expects_rdma_ = false;         // since some rank used it after the last such fence
    uint64_t completes_ = 0;
};

}  // namespace ib_rma::rma
