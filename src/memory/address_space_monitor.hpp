#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "memory/file_descriptor.hpp"
#include "memory/mapping_table.hpp"
#include "memory/release_log.hpp"

namespace ib_rma {

// Has the kernel report, through userfaultfd, each release of pages in the mappings it watches, and
// writes the reports to a log from a thread of its own. Calls must not overlap.
class AddressSpaceMonitor {
public:
    // Throws Error, saying why, where the kernel will not report releases.
    explicit AddressSpaceMonitor(ReleaseLog& log);
    AddressSpaceMonitor(const AddressSpaceMonitor&) = delete;
    AddressSpaceMonitor& operator=(const AddressSpaceMonitor&) = delete;
    ~AddressSpaceMonitor();

    // Whether every later release of these pages will be logged.
    bool watch(AddressRange pages);
    // The next watch() is worth a split of a mapping.
    void stop_declining() { to_decline_ = 0; }

    // The log's reader passes on what has been unmapped: a new mapping there starts unwatched.
    void forget(AddressRange pages);

    // Whether another thread may have released pages that the log does not show yet.
    bool release_in_flight() const;
    // Before Linux 5.15 that can miss one of several releases.
    static bool kernel_counts_releases();
    // Asks the kernel whether these pages, which have been pinned, still lie in watched mappings.
    bool still_watches(AddressRange pages) const;

    // Every monitor stops watching these pages for now. Any thread may call this, and must
    // then tell the log's readers that the pages were unmapped.
    static void give_up(AddressRange pages) noexcept;
    // Whether this thread's present request of a userfaultfd is a monitor's.
    static bool is_calling() { return is_calling_; }

private:
    // A mapping that could not be watched. Nothing reports its end, so the verdict is checked
    // again, at doubling intervals.
    struct Refusal {
        AddressRange pages;
        unsigned interval = 0;
        unsigned countdown = 0;
    };

    struct UnmapPage {
        void operator()(void* page) const noexcept;
    };

    enum class Probe : uint8_t { kNone, kOnePage, kEmpty };

    static void* run(void* monitor);
    static void prepare_for_fork();
    void start_thread();
    void stop_thread();
    bool read_events();
    int try_probe(Probe probe) const;
    void choose_probe();
    bool request(unsigned long code, void* argument) const;
    bool register_pages(AddressRange pages) const;
    std::optional<uintptr_t> end_of_watched(uintptr_t address) const;
    std::optional<uintptr_t> watch_mapping(AddressRange wanted);
    size_t count_splits() const;
    Refusal* find_refusal(uintptr_t address);
    void note_refusal(AddressRange pages);
    void unwatch(const MappingTable& mappings, AddressRange pages) const;

    static inline thread_local bool is_calling_ = false;

    ReleaseLog& log_;
    FileDescriptor events_;
    FileDescriptor stop_;
    MappingTable mappings_;
    std::unique_ptr<void, UnmapPage> probe_page_;
    std::atomic<Probe> probe_{Probe::kNone};
    std::map<uintptr_t, uintptr_t> watched_;  // disjoint; begin to end
    std::array<Refusal, 16> refusals_{};
    size_t refusals_made_ = 0;
    size_t to_decline_ = 0;  // requests, before another mapping is watched
    pthread_t thread_{};
    std::atomic<bool> stopping_{false};
    bool in_forked_child_ = false;
};

}  // namespace ib_rma
