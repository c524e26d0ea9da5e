#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace ib_rma {

// Addresses are integers wherever they may be a peer's, or offsets from MPI_BOTTOM.
inline std::byte* to_pointer(uintptr_t address) {
    return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline uintptr_t address_of(const void* pointer) {
    return reinterpret_cast<uintptr_t>(pointer);
}

constexpr size_t round_up(size_t value, size_t power_of_two) {
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

// memcpy that spares the call for the sizes of scalars, and takes null with size 0.
inline void copy_bytes(void* destination, const void* source, size_t size) {
    auto* to = static_cast<std::byte*>(destination);
    const auto* from = static_cast<const std::byte*>(source);
    if (__builtin_constant_p(size) && size == 8) {
        std::memcpy(to, from, 8);
    } else if (size - 8 <= 8) {
        std::memcpy(to, from, 8);
        std::memcpy(to + size - 8, from + size - 8, 8);
    } else if (size == 4) {
        std::memcpy(to, from, 4);
    } else if (size != 0) {
        std::memcpy(to, from, size);
    }
}

// Returns the end. g++ 12 makes a loop over single bytes of std::ranges::copy.
inline std::byte* put_bytes(std::byte* place, std::span<const std::byte> bytes) {
    copy_bytes(place, bytes.data(), bytes.size());
    return place + bytes.size();
}

}  // namespace ib_rma
