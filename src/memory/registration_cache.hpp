#pragma once

#include <array>
#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "memory/address_space_monitor.hpp"
#include "memory/discards.hpp"
#include "memory/library_thread.hpp"
#include "memory/object_pool.hpp"
#include "memory/pages.hpp"
#include "memory/registrar.hpp"
#include "memory/release_log.hpp"
#include "memory/wrapped_calls.hpp"

namespace ib_rma {

struct CacheConfig {
    bool enabled = true;
    size_t max_bytes = size_t{4} << 30;  // lowered to half of the locked-memory limit
    size_t max_entries = 4096;
    bool thread_safe = false;  // whether calls may overlap
    bool kernel_counts_releases = AddressSpaceMonitor::kernel_counts_releases();
    bool invalidate = true;  // false corrupts data; no setting leads here, only the unit tests
};

// What else decides whether a buffer that is not found gets registered, and kept.
struct AcquireOptions {
    const Buffer* with_gaps = nullptr;  // the buffer, if only some of the bytes are the caller's
    bool only_if_kept = false;
};

struct CacheStatistics {
    uint64_t hits = 0;
    uint64_t misses = 0;    // registered and kept
    uint64_t uncached = 0;  // registered for one use
    uint64_t failures = 0;  // could not be registered
    uint64_t evictions = 0;
    uint64_t invalidations = 0;
    uint64_t bytes_pinned = 0;  // now, overlaps counted as often as the kernel counts them
    uint64_t regions = 0;       // now
};

// Registered memory. Users read lkey and rkey; addresses are the process's own.
class Region : public Registration {
    friend class RegistrationCache;
    using ListHook = boost::intrusive::list_member_hook<>;
    using TreeHook = boost::intrusive::set_member_hook<>;

    enum class State : uint8_t {
        kCached,    // in a tree and in the eviction order
        kParked,    // in a tree; eviction found it in use, and resumes when it no longer is
        kPinned,    // belongs to a pin
        kDetached,  // cannot be found, and goes with its last user
    };

    bool serves(AddressRange bytes, Access wanted) const {
        return range_.contains(bytes) && permits(access_, wanted);
    }

    AddressRange range_;
    size_t users_ = 0;
    Access access_ = Access::kLocalRead;
    State state_ = State::kDetached;
    TreeHook in_tree_;
    ListHook in_order_;
    ListHook in_all_;
};

// Keeps registrations for reuse until their pages are released.
class RegistrationCache {
public:
    RegistrationCache(const Adapter& adapter, const CacheConfig& config,
                      const Rails* rails = nullptr);
    RegistrationCache(std::unique_ptr<Registrar> registrar, const CacheConfig& config);
    RegistrationCache(const RegistrationCache&) = delete;
    RegistrationCache& operator=(const RegistrationCache&) = delete;
    // Deregisters everything, in use or not.
    ~RegistrationCache();

    // Null if the memory cannot be pinned on these terms, or if there is none (length 0).
    Region* acquire(const void* address, size_t length, Access access, AcquireOptions terms = {}) {
        const AddressRange bytes = AddressRange::of(address, length);
        Region* region = last_used_;
        if (region != nullptr && region->serves(bytes, access) && bytes.begin < bytes.end &&
            !LibraryThread::program_has_threads() && !releases_->has_news() && !calls_->has_news())
            [[likely]] {
            ++region->users_;
            ++statistics_.hits;
            return region;
        }
        return look_up(bytes, access, terms);
    }

    void release(Region* region) noexcept {
        if (!config_.thread_safe && region->state_ == Region::State::kCached) [[likely]] {
            --region->users_;
        } else {
            release_slowly(*region);
        }
    }

    // Keeps memory registered until unpin(), which must come before it is freed, whatever the
    // cache's limits and even if caching is off. If this returns false, the memory is as any other.
    bool pin(const void* address, size_t length,
             Access access = Access::kRemoteRead | Access::kLocalWrite);
    // Takes the address given to pin(), and returns false for any other.
    bool unpin(const void* address) noexcept;

    // Gives back the pages of freed buffers without waiting for the next acquire(). Cheap enough
    // for an idle progress loop.
    void collect() {
        if (releases_->has_news()) [[unlikely]] {
            collect_slowly();
        }
    }

    // Evicts all that is not in use, to make room for something else. False if there was nothing.
    bool flush() noexcept;

    bool caching() const { return why_not_caching_.empty(); }
    const std::string& why_not_caching() const { return why_not_caching_; }
    const CacheConfig& config() const { return config_; }
    const CacheStatistics& statistics() const { return statistics_; }

private:
    struct BeginOf {
        using type = uintptr_t;
        type operator()(const Region& region) const { return region.range_.begin; }
    };
    // No region of a tree contains another, so their ends are in the same order as their
    // beginnings.
    using Tree = boost::intrusive::set<
        Region, boost::intrusive::member_hook<Region, Region::TreeHook, &Region::in_tree_>,
        boost::intrusive::key_of_value<BeginOf>>;
    template <Region::ListHook Region::*Hook>
    using List =
        boost::intrusive::list<Region,
                               boost::intrusive::member_hook<Region, Region::ListHook, Hook>>;

    struct Pin {
        AddressRange bytes;
        Access access;
        Region* region;  // null from an invalidation until it is renewed
        bool was_discarded = false;
    };

    std::unique_lock<std::mutex> lock();
    Region* look_up(AddressRange bytes, Access access, AcquireOptions terms);
    void release_slowly(Region& region) noexcept;
    void collect_slowly();

    Region* find(AddressRange bytes, Access access);
    Region* use(Region& region);
    Pin* find_pin(AddressRange bytes, Access access);
    bool register_pin(Pin& pin);
    Region* create(AddressRange pages, Access access, bool is_kept);
    void insert(Region& region);
    void detach(Region& region) noexcept;
    void destroy(Region& region) noexcept;
    bool evict_one() noexcept;
    bool make_room(AddressRange pages, Access access) noexcept;
    bool catch_up();
    void apply_releases();
    void invalidate(const Release& release);

    Region* last_used_ = nullptr;  // stays null if thread_safe
    std::unique_ptr<ReleaseLog> releases_;
    CacheConfig config_;
    CacheStatistics statistics_;

    std::mutex mutex_;  // after the endpoint layer's; the monitor's thread never takes it
    std::unique_ptr<Registrar> registrar_;
    size_t byte_limit_;
    std::string why_not_caching_;
    ObjectPool<Region> pool_;
    std::array<Tree, access_flags(Access::kAll) + 1> trees_;  // by access rights
    List<&Region::in_order_> eviction_order_;
    List<&Region::in_all_> all_;
    size_t cached_bytes_ = 0;
    size_t cached_entries_ = 0;
    std::map<uintptr_t, Pin> pins_;  // disjoint, by their first byte
    size_t pin_bytes_ = 0;
    Discards discards_;
    std::unique_ptr<AddressSpaceMonitor> monitor_;  // null unless caching
    std::unique_ptr<WrappedCalls> calls_;           // null until anything can be kept
};

}  // namespace ib_rma
