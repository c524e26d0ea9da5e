#pragma once

#include <optional>
#include <string_view>

namespace softhca {

// The adapter whose node in /dev/infiniband has this path.
inline std::optional<unsigned> device_node_index(const char* path) {
    constexpr std::string_view kNode = "/dev/infiniband/uverbs_softhca";
    // libc promises the compiler that a path is never null, yet answers a null one with EFAULT.
    const char* volatile unknown = path;
    const std::string_view name = unknown != nullptr ? unknown : "";
    if (name.size() != kNode.size() + 1 || !name.starts_with(kNode)) {
        return std::nullopt;
    }
    return name.back() - '0';
}

// Each model's library defines this.
bool has_device_node(unsigned index);

}  // namespace softhca
