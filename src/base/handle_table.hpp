#pragma once

#include <cstdint>
#include <vector>

namespace ib_rma {

// Names objects in messages. Unlike a pointer, a handle that comes back can be checked.
template <class T>
class HandleTable {
public:
    uint64_t add(T& object) {
        if (free_ == kNone) {
            free_ = static_cast<uint32_t>(slots_.size());
            slots_.emplace_back();
        }
        const uint32_t index = free_;
        Slot& slot = slots_[index];
        free_ = slot.next_free;
        slot.object = &object;
        return uint64_t{slot.generation} << 32 | index;
    }

    // Null for a handle that was never given out or has been removed.
    T* find(uint64_t handle) const {
        const auto index = static_cast<uint32_t>(handle);
        return index < slots_.size() && slots_[index].generation == handle >> 32
                   ? slots_[index].object
                   : nullptr;
    }

    void remove(uint64_t handle) {
        const auto index = static_cast<uint32_t>(handle);
        slots_[index] = {nullptr, slots_[index].generation + 1, free_};
        free_ = index;
    }

    // `visit` may remove the object that it is given.
    template <class Visit>
    void for_each(Visit visit) const {
        for (const Slot& slot : slots_) {
            if (slot.object != nullptr) {
                visit(*slot.object);
            }
        }
    }

private:
    static constexpr uint32_t kNone = UINT32_MAX;

    struct Slot {
        T* object = nullptr;
        uint32_t generation = 1;  // so that 0 is never a handle
        uint32_t next_free = kNone;
    };

    std::vector<Slot> slots_;
    uint32_t free_ = kNone;
};

}  // namespace ib_rma
