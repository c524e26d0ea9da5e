#pragma once

#include <memory>
#include <span>
#include <vector>

#include "rma/target.hpp"

namespace ib_rma::rma {

// One rank's part in a window that spans the network. Memory is in window.cpp, and synchronisation
// in epochs.cpp. Results are those of the C interface.
class Window final : public Locks {
public:
    Window(Origin& origin, const ib_rma_window_spec& spec, const ib_rma_window_host& host);
    Window(const Window&) = delete;
    Window& operator=(const Window&) = delete;
    ~Window();

    ib_rma_descriptors descriptors() { return {descriptors_.data(), descriptor_size_}; }
    // Writes this rank's own.
    Task describe();
    void open();
    void set_same_operation(bool is_same);
    int attach(Block memory);
    Task detach(uint64_t address);
    void assist_service() override { origin().fabric.service().assist(); }
    void destroy() override { origin().free_window(*this); }

    const ib_rma_window_spec& spec() const { return spec_; }
    Epoch epoch_of_all() const { return context_.epoch; }

    // Null before the first contact.
    Target* find(int rank) const { return targets_[rank].get(); }
    int issue(Call& call, int rank, int64_t displacement);
    void notify(int rank, void* request);

    Task flush(int rank, bool remote);
    Task fence(bool no_precede, bool no_succeed);
    // Of the only other rank. A larger window's fence waits in a collective.
    bool awaits_fence() const { return local_.fences < fences_; }
    void expect_rdma(bool expected) { expects_rdma_ = expected; }
    Task post(std::span<const int> origins, bool no_check);
    Task start(std::span<const int> targets, bool no_check);
    std::optional<int> awaited_post() const { return awaited_post_; }
    Task complete();
    // No origin can complete the next epoch before this one has ended, so a count will do.
    bool has_exposure_ended() const { return local_.completes >= expected_completes_; }

private:
    Origin& origin() const { return context_.origin; }
    LocalWindow::Area make_area(Block memory, bool pin_now) const;
    WindowDescriptor descriptor_of(int rank) const;
    Target& target(int rank) {
        return find(rank) != nullptr ? *find(rank) : contact(rank, descriptor_of(rank));
    }
    Target& contact(int rank, const WindowDescriptor& descriptor);

    void set_epoch(int rank, Epoch epoch) override;
    Task add(int rank, uint64_t amount) override { return target(rank).add_to_lock(amount); }
    Task release(int rank, uint64_t amount) override;
    Task change_gates(Nodes nodes, GateChange change) override;

    WindowContext context_;
    std::vector<std::unique_ptr<Target>> targets_;
    ib_rma_window_spec spec_;
    LocalWindow local_;
    PinnedWord lock_word_;
    WindowDescriptor own_{};
    size_t descriptor_size_ = 0;
    std::vector<std::byte> descriptors_;

    std::vector<int> gate_ranks_;   // one of each node, from the first turn on
    std::vector<Target*> started_;  // the group of MPI_Win_start
    std::optional<int> awaited_post_;
    uint64_t expected_completes_ = 0;
    uint64_t fences_ = 0;
    // Both are the same on every rank.
    bool could_open_silently_ = false;  // at the last fence
    bool expects_rdma_ = false;         // since some rank used it after the last such fence
};

}  // namespace ib_rma::rma
