#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace ib_rma {

// A free list over slabs, for one thread at a time. Objects never move. Those still out when the
// pool goes lose their storage without being destroyed.
template <class T>
class ObjectPool {
public:
    explicit ObjectPool(size_t objects_per_slab = std::max<size_t>(1, 16384 / sizeof(T)))
        : objects_per_slab_(objects_per_slab) {}
    ObjectPool(const ObjectPool&) = delete;
    ObjectPool& operator=(const ObjectPool&) = delete;
    ~ObjectPool() = default;

    // Without arguments this is `new T`, which leaves plain members unset.
    template <class... Arguments>
    T* get(Arguments&&... arguments) {
        if (free_ == nullptr) [[unlikely]] {
            grow();
        }
        Slot* slot = free_;
        set_poisoned(slot, false);
        free_ = slot->next;
        if constexpr (sizeof...(Arguments) == 0) {
            return new (slot) T;
        } else {
            return new (slot) T(std::forward<Arguments>(arguments)...);
        }
    }

    void put(T* object) noexcept {
        object->~T();
        push(object);
    }

    size_t capacity() const { return slabs_.size() * objects_per_slab_; }

private:
    union Slot {
        Slot* next;
        alignas(T) std::array<std::byte, sizeof(T)> storage;
    };

    static void set_poisoned([[maybe_unused]] Slot* slot, [[maybe_unused]] bool poisoned) {
#ifdef __SANITIZE_ADDRESS__
        (poisoned ? __asan_poison_memory_region : __asan_unpoison_memory_region)(slot,
                                                                                 sizeof(Slot));
#endif
    }

    void push(void* storage) noexcept {
        Slot* slot = new (storage) Slot;
        slot->next = free_;
        free_ = slot;
        set_poisoned(slot, true);
    }

    [[gnu::noinline]] void grow() {
        std::vector<Slot>& slab = slabs_.emplace_back(objects_per_slab_);
        std::for_each(slab.rbegin(), slab.rend(), [this](Slot& slot) { push(&slot); });
    }

    Slot* free_ = nullptr;
    size_t objects_per_slab_;
    std::vector<std::vector<Slot>> slabs_;
};

}  // namespace ib_rma
