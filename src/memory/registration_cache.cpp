#include "memory/registration_cache.hpp"

#include <algorithm>
#include <cerrno>
#include <thread>

#include "memory/locked_memory.hpp"

namespace ib_rma {
namespace {

// How often a look-up yields to a release in flight before it goes past the cache instead.
constexpr int kPatience = 64;

bool is_shortage(int error) {
    return error == ENOMEM || error == EAGAIN || error == ENOSPC;
}

// False for no bytes, and for a range that wraps around the address space.
bool is_proper(AddressRange bytes) {
    return bytes.begin < bytes.end && bytes.end <= bytes.whole_pages().end;
}

}  // namespace

RegistrationCache::RegistrationCache(const Adapter& adapter, const CacheConfig& config,
                                     const Rails* rails)
    : RegistrationCache(std::make_unique<AdapterRegistrar>(adapter, rails), config) {}

RegistrationCache::RegistrationCache(std::unique_ptr<Registrar> registrar,
                                     const CacheConfig& config)
    : releases_(std::make_unique<ReleaseLog>()),
      config_(config),
      registrar_(std::move(registrar)),
      byte_limit_(registrar_->byte_limit()),
      why_not_caching_(config.enabled ? registrar_->objection_to_caching()
                                      : "turned off by MPIR_CVAR_CH4_IB_RMA_REG_CACHE") {
    config_.max_bytes = std::min(config_.max_bytes, LockedMemoryShares(byte_limit_).cache);
    if (caching()) {
        try {
            monitor_ = std::make_unique<AddressSpaceMonitor>(*releases_);
            calls_ = std::make_unique<WrappedCalls>();
        } catch (const Error& refusal) {
            why_not_caching_ = refusal.what();
        }
    }
}

RegistrationCache::~RegistrationCache() {
    for (Tree& tree : trees_) {
        tree.clear();
    }
    eviction_order_.clear();
    while (!all_.empty()) {
        destroy(all_.front());
    }
}

std::unique_lock<std::mutex> RegistrationCache::lock() {
    return config_.thread_safe ? std::unique_lock(mutex_) : std::unique_lock<std::mutex>();
}

Region* RegistrationCache::look_up(AddressRange bytes, Access access, AcquireOptions terms) {
    if (!is_proper(bytes)) {
        return nullptr;
    }
    const auto guard = lock();
    // A pin's owner does not unmap it, so a release in flight cannot concern it.
    if (Pin* pin = find_pin(bytes, access)) {
        apply_releases();
        if (pin->region != nullptr) {
            ++statistics_.hits;
            return use(*pin->region);
        }
        // Renewal reaches beyond the caller's pages, which another thread may be discarding. The
        // kernel has then reported that already, whereas a wrapper is yet to.
        if ((!pin->was_discarded || !caching() || !LibraryThread::program_has_threads()) &&
            register_pin(*pin)) {
            ++statistics_.misses;
            return use(*pin->region);
        }
    }

    const AddressRange pages = bytes.whole_pages();
    bool usable = caching() && catch_up();
    if (Region* region = usable ? find(bytes, access) : nullptr) {
        usable = config_.kernel_counts_releases || !LibraryThread::program_has_threads() ||
                 monitor_->still_watches(pages);
        if (usable) {
            ++statistics_.hits;
            return use(*region);
        }
    }

    // No page beyond the caller's: another thread may be discarding that one, already reported.
    // The watch comes first, so that no release can slip between it and the registration.
    const bool keep = usable && pages.size() <= config_.max_bytes &&
                      (terms.with_gaps == nullptr || !discards_.may_be_in_gaps(*terms.with_gaps)) &&
                      monitor_->watch(pages) && make_room(pages, access);
    if (!keep && terms.only_if_kept) {
        return nullptr;
    }
    Region* region = create(pages, access, keep);
    if (region == nullptr) {
        ++statistics_.failures;
        return nullptr;
    }
    if (keep) {
        insert(*region);
    }
    ++(keep ? statistics_.misses : statistics_.uncached);
    return use(*region);
}

void RegistrationCache::release_slowly(Region& region) noexcept {
    const auto guard = lock();
    if (--region.users_ != 0) {
        return;
    }
    if (region.state_ == Region::State::kParked) {
        region.state_ = Region::State::kCached;
        eviction_order_.push_back(region);
    } else if (region.state_ == Region::State::kDetached) {
        destroy(region);
    }
}

void RegistrationCache::collect_slowly() {
    const auto guard = lock();
    apply_releases();
}

bool RegistrationCache::flush() noexcept {
    const auto guard = lock();
    const bool any = evict_one();
    while (evict_one()) {
    }
    return any;
}

bool RegistrationCache::pin(const void* address, size_t length, Access access) {
    const AddressRange bytes = AddressRange::of(address, length);
    const size_t size = bytes.whole_pages().size();
    const auto guard = lock();
    const auto next = pins_.lower_bound(bytes.end);
    if (!is_proper(bytes) || size > LockedMemoryShares(byte_limit_).cache - pin_bytes_ ||
        (next != pins_.begin() && std::prev(next)->second.bytes.end > bytes.begin)) {
        return false;
    }
    if (caching()) {
        catch_up();
    } else if (calls_ == nullptr) {
        calls_ = std::make_unique<WrappedCalls>();
    } else {
        apply_releases();
    }
    const auto pin = pins_.emplace_hint(next, bytes.begin, Pin{bytes, access, nullptr});
    if (!register_pin(pin->second)) {
        ++statistics_.failures;
        pins_.erase(pin);
        return false;
    }
    pin_bytes_ += size;
    make_room({}, access);
    return true;
}

bool RegistrationCache::unpin(const void* address) noexcept {
    const auto guard = lock();
    const auto pin = pins_.find(reinterpret_cast<uintptr_t>(address));
    if (pin == pins_.end()) {
        return false;
    }
    if (pin->second.region != nullptr) {
        detach(*pin->second.region);
    }
    pin_bytes_ -= pin->second.bytes.whole_pages().size();
    pins_.erase(pin);
    return true;
}

RegistrationCache::Pin* RegistrationCache::find_pin(AddressRange bytes, Access access) {
    const auto next = pins_.upper_bound(bytes.begin);
    if (next == pins_.begin()) {
        return nullptr;
    }
    Pin& pin = std::prev(next)->second;
    return pin.bytes.contains(bytes) && permits(pin.access, access) ? &pin : nullptr;
}

// An owner may discard pages with madvise. The watch covers that, or else the wrappers do.
bool RegistrationCache::register_pin(Pin& pin) {
    const AddressRange pages = pin.bytes.whole_pages();
    if (caching()) {
        monitor_->stop_declining();
    }
    if (!caching() || !monitor_->watch(pages)) {
        calls_->include_discards();
    }
    pin.region = create(pages, pin.access, true);
    if (pin.region != nullptr) {
        pin.region->state_ = Region::State::kPinned;
    }
    return pin.region != nullptr;
}

// Tries each set of rights that includes those wanted, starting with the least.
Region* RegistrationCache::find(AddressRange bytes, Access access) {
    if (last_used_ != nullptr && last_used_->serves(bytes, access)) {
        return last_used_;
    }
    const unsigned wanted = access_flags(access);
    for (unsigned rights = wanted; rights < trees_.size(); rights = (rights + 1) | wanted) {
        Tree& tree = trees_[rights];
        if (tree.empty()) {
            continue;
        }
        auto next = tree.upper_bound(bytes.begin);
        if (next != tree.begin() && (--next)->range_.contains(bytes)) {
            return &*next;
        }
    }
    return nullptr;
}

Region* RegistrationCache::use(Region& region) {
    ++region.users_;
    if (region.state_ == Region::State::kCached) {
        eviction_order_.splice(eviction_order_.end(), eviction_order_,
                               eviction_order_.iterator_to(region));
    }
    if (!config_.thread_safe && region.state_ != Region::State::kDetached) {
        last_used_ = &region;
    }
    return &region;
}

// The region starts detached and without users.
Region* RegistrationCache::create(AddressRange pages, Access access, bool is_kept) {
    Region* region = pool_.get();
    while (const int error = registrar_->register_pages(pages, access, is_kept, *region)) {
        const size_t before = cached_bytes_;
        if (is_shortage(error) && pages.size() <= byte_limit_) {
            while (before - cached_bytes_ < pages.size() && evict_one()) {
            }
        }
        if (cached_bytes_ == before) {
            pool_.put(region);
            return nullptr;
        }
    }
    region->range_ = pages;
    region->access_ = access;
    all_.push_back(*region);
    statistics_.bytes_pinned += pages.size();
    ++statistics_.regions;
    return region;
}

// Drops the regions that one for these pages would supersede, and then the least recently used.
// False if those in use leave no room.
bool RegistrationCache::make_room(AddressRange pages, Access access) noexcept {
    Tree& tree = trees_[access_flags(access)];
    for (auto next = tree.lower_bound(pages.begin);
         next != tree.end() && pages.contains(next->range_);) {
        ++statistics_.evictions;
        detach(*next++);
    }
    const size_t max_bytes =
        std::min(config_.max_bytes, LockedMemoryShares(byte_limit_).cache - pin_bytes_);
    if (pages.size() > max_bytes) {
        return false;
    }
    while (cached_bytes_ > max_bytes - pages.size() ||
           (pages.size() != 0 && cached_entries_ >= config_.max_entries)) {
        if (!evict_one()) {
            return false;
        }
    }
    return true;
}

void RegistrationCache::insert(Region& region) {
    region.state_ = Region::State::kCached;
    trees_[access_flags(region.access_)].insert(region);
    eviction_order_.push_back(region);
    cached_bytes_ += region.range_.size();
    ++cached_entries_;
}

void RegistrationCache::detach(Region& region) noexcept {
    if (region.state_ == Region::State::kCached) {
        eviction_order_.erase(eviction_order_.iterator_to(region));
    }
    if (region.state_ != Region::State::kPinned) {
        Tree& tree = trees_[access_flags(region.access_)];
        tree.erase(tree.iterator_to(region));
        cached_bytes_ -= region.range_.size();
        --cached_entries_;
    }
    region.state_ = Region::State::kDetached;
    if (last_used_ == &region) {
        last_used_ = nullptr;
    }
    if (region.users_ == 0) {
        destroy(region);
    }
}

void RegistrationCache::destroy(Region& region) noexcept {
    registrar_->deregister(region);
    statistics_.bytes_pinned -= region.range_.size();
    --statistics_.regions;
    all_.erase(all_.iterator_to(region));
    pool_.put(&region);
}

// Regions in use leave the order when first met, so that no eviction passes them again.
bool RegistrationCache::evict_one() noexcept {
    while (!eviction_order_.empty()) {
        Region& oldest = eviction_order_.front();
        if (oldest.users_ == 0) {
            ++statistics_.evictions;
            detach(oldest);
            return true;
        }
        eviction_order_.pop_front();
        oldest.state_ = Region::State::kParked;
    }
    return false;
}

// Whether the cache reflects every release so far. The kernel frees an address before it reports
// that, so the caller may have been given one whose former owner is still inside munmap.
bool RegistrationCache::catch_up() {
    bool settled = !LibraryThread::program_has_threads() || !monitor_->release_in_flight();
    for (int tries = 0; !settled && tries < kPatience; ++tries) {
        std::this_thread::yield();
        settled = !monitor_->release_in_flight();
    }
    apply_releases();
    return settled;
}

void RegistrationCache::apply_releases() {
    const auto apply = [this](const Release& release) {
        if (config_.invalidate) {
            invalidate(release);
        }
        if (release.unmapped && monitor_ != nullptr) {
            monitor_->forget(release.pages);
        }
    };
    if (releases_->has_news()) {
        releases_->drain([&](const Release& release) {
            apply(release);
            discards_.note(release);
        });
    }
    if (calls_ != nullptr && calls_->has_news()) {
        calls_->drain(apply);
    }
}

void RegistrationCache::invalidate(const Release& release) {
    const AddressRange pages = release.pages;
    for (Tree& tree : trees_) {
        const auto after = tree.lower_bound(pages.end);
        while (after != tree.begin() && std::prev(after)->range_.end > pages.begin) {
            ++statistics_.invalidations;
            detach(*std::prev(after));
        }
    }
    for (auto pin = std::make_reverse_iterator(pins_.lower_bound(pages.end));
         pin != pins_.rend() && pin->second.bytes.end > pages.begin; ++pin) {
        pin->second.was_discarded |= !release.unmapped;
        if (pin->second.region != nullptr) {
            ++statistics_.invalidations;
            detach(*std::exchange(pin->second.region, nullptr));
        }
    }
}

}  // namespace ib_rma
