#include "memory/address_space_monitor.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "memory/library_thread.hpp"
#include "memory/linux.hpp"

namespace ib_rma {
namespace {

constexpr unsigned kMaxRefusalInterval = 256;
constexpr size_t kFreeSplits = 64;

struct LiveMonitors {
    std::mutex mutex;  // never with another of ours
    std::vector<AddressSpaceMonitor*> all;
};

// Never destroyed: a program may fork, or finalize, from an exit handler.
LiveMonitors& live_monitors() {
    static auto* const monitors = new LiveMonitors;
    return *monitors;
}

int open_userfaultfd() {
    // Valgrind answers the system call with a page of warnings.
    const char* preloaded = std::getenv("LD_PRELOAD");
    if (preloaded != nullptr && std::strstr(preloaded, "vgpreload") != nullptr) {
        fail("valgrind does not support userfaultfd");
    }
    constexpr int kFlags = O_CLOEXEC | O_NONBLOCK;
    long number = syscall(SYS_userfaultfd, kFlags | UFFD_USER_MODE_ONLY);
    if (number < 0 && errno == EINVAL) {
        number = syscall(SYS_userfaultfd, kFlags);
    }
    if (number < 0) {
        fail("userfaultfd is refused: ", errno_text(errno),
             "; in a container, allow it in the seccomp profile; before Linux 5.11, set the sysctl "
             "vm.unprivileged_userfaultfd to 1");
    }
    return static_cast<int>(number);
}

std::optional<Release> release_of(const uffd_msg& event) {
    switch (event.event) {
        case UFFD_EVENT_UNMAP:
        case UFFD_EVENT_REMOVE:
            return Release{{event.arg.remove.start, event.arg.remove.end},
                           event.event == UFFD_EVENT_UNMAP};
        case UFFD_EVENT_REMAP:
            return Release{{event.arg.remap.from, event.arg.remap.from + event.arg.remap.len},
                           true};
        default:
            return std::nullopt;
    }
}

}  // namespace

AddressSpaceMonitor::AddressSpaceMonitor(ReleaseLog& log)
    : log_(log), events_(open_userfaultfd()), stop_(eventfd(0, EFD_CLOEXEC)) {
    if (!stop_) {
        fail("eventfd: ", errno_text(errno));
    }
    uffdio_api api{};
    api.api = UFFD_API;
    api.features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;
    if (ioctl(events_.get(), UFFDIO_API, &api) != 0) {
        fail("this kernel's userfaultfd does not report unmapping: ", errno_text(errno));
    }
    void* page = mmap(nullptr, 2 * page_size(), PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) {
        fail("mmap: ", errno_text(errno));
    }
    probe_page_.reset(page);
    std::unique_ptr<void, UnmapPage> trial_page(static_cast<char*>(page) + page_size());
    if (!register_pages(AddressRange::of(page, 2 * page_size()))) {
        fail("this kernel's userfaultfd has no write-protect mode: ", errno_text(errno));
    }
    start_thread();
    trial_page.reset();
    if (probe_ == Probe::kNone) {
        stop_thread();
        fail("this kernel's userfaultfd failed to report a trial munmap");
    }
}

AddressSpaceMonitor::~AddressSpaceMonitor() {
    stop_thread();
}

void AddressSpaceMonitor::stop_thread() {
    {
        const std::lock_guard lock(live_monitors().mutex);
        std::erase(live_monitors().all, this);
    }
    if (!in_forked_child_) {
        // Closing the descriptor is not enough while a child made without fork handlers holds a
        // copy: the next munmap would wait for ever.
        unwatch(mappings_, kAllAddresses);
        stopping_ = true;
        eventfd_write(stop_.get(), 1);
        pthread_join(thread_, nullptr);
    }
}

void AddressSpaceMonitor::UnmapPage::operator()(void* page) const noexcept {
    munmap(page, page_size());
}

// A child's copy of the descriptor would act on the parent's memory.
void AddressSpaceMonitor::prepare_for_fork() {
    pthread_atfork([] { live_monitors().mutex.lock(); }, [] { live_monitors().mutex.unlock(); },
                   [] {
                       for (AddressSpaceMonitor* monitor : live_monitors().all) {
                           monitor->in_forked_child_ = true;
                           monitor->events_.close();
                           monitor->log_.abandon();
                       }
                       LibraryThread::none_survived_fork();
                       live_monitors().mutex.unlock();
                   });
}

void AddressSpaceMonitor::start_thread() {
    static std::once_flag once;
    std::call_once(once, prepare_for_fork);

    const SignalsBlocked blocked;
    const int error = pthread_create(&thread_, nullptr, run, this);
    if (error != 0) {
        events_.close();  // or unmapping the probe page would wait for a reader
        fail("the monitor thread cannot start: ", errno_text(error));
    }
    pthread_setname_np(thread_, "ib-rma-monitor");
    const std::lock_guard lock(live_monitors().mutex);
    live_monitors().all.push_back(this);
}

// The kernel holds a releasing thread, perhaps inside free() with malloc's lock, until its event is
// read. So this thread allocates nothing and takes no lock.
void* AddressSpaceMonitor::run(void* monitor) {
    const LibraryThread library_thread;
    auto& self = *static_cast<AddressSpaceMonitor*>(monitor);
    std::array<pollfd, 2> waits{{{self.events_.get(), POLLIN, 0}, {self.stop_.get(), POLLIN, 0}}};
    while (!self.stopping_) {
        if (poll(waits.data(), waits.size(), -1) <= 0 || waits[0].revents == 0) {
            continue;
        }
        if (self.probe_ == Probe::kNone) {
            self.choose_probe();
        }
        if (!self.read_events()) {
            return nullptr;
        }
    }
    // An ending thread releases its stack, and nobody would read that event.
    self.events_.close();
    return nullptr;
}

// False if the program has closed the descriptor, which ends all watching.
bool AddressSpaceMonitor::read_events() {
    std::array<uffd_msg, 16> events{};
    log_.open_batch();
    const ssize_t bytes = read(events_.get(), events.data(), sizeof events);
    if (bytes < 0 && errno != EAGAIN && errno != EINTR) {
        log_.abandon();
        return false;
    }
    const size_t count = bytes > 0 ? static_cast<size_t>(bytes) / sizeof(uffd_msg) : 0;
    for (const uffd_msg& event : std::span(events.data(), count)) {
        if (const auto release = release_of(event)) {
            log_.append(*release);
        }
    }
    log_.close_batch();
    return true;
}

bool AddressSpaceMonitor::request(unsigned long code, void* argument) const {
    is_calling_ = true;
    const int result = ioctl(events_.get(), code, argument);
    is_calling_ = false;
    return result == 0;
}

// No page is ever write-protected, so this mode brings the events and no page faults.
bool AddressSpaceMonitor::register_pages(AddressRange pages) const {
    uffdio_register range{{pages.begin, pages.size()}, UFFDIO_REGISTER_MODE_WP, 0};
    return request(UFFDIO_REGISTER, &range);
}

// The kernel answers EAGAIN from the start of a release until its event has been read. It does so
// before it finds an empty request invalid, which spares the walk through the page tables.
int AddressSpaceMonitor::try_probe(Probe probe) const {
    uffdio_writeprotect request{
        {reinterpret_cast<uintptr_t>(probe_page_.get()), probe == Probe::kEmpty ? 0 : page_size()},
        UFFDIO_WRITEPROTECT_MODE_DONTWAKE};
    return ioctl(events_.get(), UFFDIO_WRITEPROTECT, &request) == 0 ? 0 : errno;
}

// No interface promises that order, so it is tried while the constructor's munmap is held.
void AddressSpaceMonitor::choose_probe() {
    for (const Probe probe : {Probe::kOnePage, Probe::kEmpty}) {
        if (try_probe(probe) == EAGAIN) {
            probe_ = probe;
        }
    }
}

bool AddressSpaceMonitor::release_in_flight() const {
    const Probe probe = probe_;
    return try_probe(probe) != (probe == Probe::kEmpty ? EINVAL : 0);
}

bool AddressSpaceMonitor::kernel_counts_releases() {
    utsname system{};
    return uname(&system) == 0 && strverscmp(system.release, "5.15") >= 0;
}

// The kernel checks that the range lies in one watched mapping, and stops at its first page, which
// is there already.
bool AddressSpaceMonitor::still_watches(AddressRange pages) const {
    while (pages.begin < pages.end) {
        const uintptr_t end = std::min(end_of_watched(pages.begin).value_or(pages.end), pages.end);
        uffdio_zeropage fill{{pages.begin, end - pages.begin}, UFFDIO_ZEROPAGE_MODE_DONTWAKE, 0};
        if (request(UFFDIO_ZEROPAGE, &fill) || errno != EEXIST) {
            return false;
        }
        pages.begin = end;
    }
    return true;
}

bool AddressSpaceMonitor::watch(AddressRange pages) {
    for (uintptr_t address = pages.begin; address < pages.end;) {
        std::optional<uintptr_t> end = end_of_watched(address);
        if (!end) {
            end = watch_mapping({address, pages.end});
        }
        if (!end) {
            return false;
        }
        address = *end;
    }
    return true;
}

std::optional<uintptr_t> AddressSpaceMonitor::end_of_watched(uintptr_t address) const {
    auto next = watched_.upper_bound(address);
    if (next == watched_.begin() || (--next)->second <= address) {
        return std::nullopt;
    }
    return next->second;
}

// Watching part of a mapping would split it, and realloc would then have to copy.
std::optional<uintptr_t> AddressSpaceMonitor::watch_mapping(AddressRange wanted) {
    const uintptr_t address = wanted.begin;
    if (Refusal* refusal = find_refusal(address); refusal != nullptr && refusal->countdown > 0) {
        --refusal->countdown;
        return std::nullopt;
    }
    if (to_decline_ > 0) {
        --to_decline_;
        return std::nullopt;
    }
    const bool others_can_interfere = LibraryThread::program_has_threads();
    std::optional<Mapping> mapping = mappings_.find(address);
    if (!mapping) {
        return std::nullopt;
    }
    // The kernel does not merge watched pages with those that are added beside them. So the heap
    // keeps an unwatched last page to grow from, and a reserve is watched before it is used.
    AddressRange pages = mapping->pages;
    if (pages.end == round_up(address_of(sbrk(0)), page_size()) && wanted.end < pages.end) {
        pages.end -= page_size();
    }
    if (!mapping->private_anonymous || !register_pages(pages)) {
        note_refusal(mapping->pages);
        return std::nullopt;
    }
    if (mapping->reserve != 0) {
        register_pages({mapping->pages.end, mapping->pages.end + mapping->reserve});
    }
    // It may have merged with a neighbour, and another thread may have punched a hole between the
    // two calls, unreported. What now lies in one mapping with the caller's own page is watched.
    if (others_can_interfere || end_of_watched(pages.begin - 1) || end_of_watched(pages.end)) {
        mapping = mappings_.find(address);
        if (!mapping) {
            return std::nullopt;
        }
        pages = mapping->pages;
    }
    forget(pages);
    watched_.emplace(pages.begin, pages.end);
    // Mappings that come meanwhile merge, and are then watched as one. So splits grow only as the
    // cube root of the buffers used, and a buffer that is used often is cached in the end.
    const size_t splits = count_splits();
    to_decline_ = splits * splits / (kFreeSplits * kFreeSplits);
    return pages.end;
}

// Where two mappings meet that might have been one, had the older not been watched.
size_t AddressSpaceMonitor::count_splits() const {
    size_t splits = 0;
    uintptr_t last_end = 0;
    for (const auto& [begin, end] : watched_) {
        splits += begin == std::exchange(last_end, end) ? 1 : 0;
    }
    return splits;
}

void AddressSpaceMonitor::forget(AddressRange pages) {
    auto next = watched_.lower_bound(pages.end);
    if (next != watched_.begin() && std::prev(next)->second > pages.end) {
        next = watched_.emplace_hint(next, pages.end, std::prev(next)->second);
    }
    next = watched_.erase(watched_.lower_bound(pages.begin), next);
    if (next != watched_.begin()) {
        uintptr_t& end = std::prev(next)->second;
        end = std::min(end, pages.begin);
    }
}

AddressSpaceMonitor::Refusal* AddressSpaceMonitor::find_refusal(uintptr_t address) {
    auto* found = std::find_if(refusals_.begin(), refusals_.end(), [&](const Refusal& refusal) {
        return refusal.pages.contains({address, address + 1});
    });
    return found == refusals_.end() ? nullptr : found;
}

void AddressSpaceMonitor::note_refusal(AddressRange pages) {
    if (mappings_.has_quick_query()) {
        return;
    }
    for (Refusal& refusal : refusals_) {
        if (refusal.pages.begin == pages.begin && refusal.pages.end == pages.end) {
            refusal.interval = std::clamp(2 * refusal.interval, 1U, kMaxRefusalInterval);
            refusal.countdown = refusal.interval;
            return;
        }
        if (refusal.pages.begin < pages.end && pages.begin < refusal.pages.end) {
            refusal = {};
        }
    }
    refusals_[refusals_made_++ % refusals_.size()] = {pages};
}

void AddressSpaceMonitor::give_up(AddressRange pages) noexcept try {
    const MappingTable mappings;
    const std::lock_guard lock(live_monitors().mutex);
    for (const AddressSpaceMonitor* monitor : live_monitors().all) {
        if (!monitor->in_forked_child_) {
            monitor->unwatch(mappings, pages);
        }
    }
} catch (const Error&) {
    // With no descriptor to spare, the program's call fails as the kernel has it.
}

// Mappings move and grow, so all are tried; registering first fails for those that belong to
// another userfaultfd.
void AddressSpaceMonitor::unwatch(const MappingTable& mappings, AddressRange pages) const {
    mappings.for_each([this, &pages](const Mapping& mapping) {
        const AddressRange part{std::max(mapping.pages.begin, pages.begin),
                                std::min(mapping.pages.end, pages.end)};
        if (mapping.private_anonymous && part.begin < part.end && register_pages(part)) {
            uffdio_range range{part.begin, part.size()};
            request(UFFDIO_UNREGISTER, &range);
        }
    });
}

}  // namespace ib_rma
