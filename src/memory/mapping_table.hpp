#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "memory/file_descriptor.hpp"
#include "memory/pages.hpp"

namespace ib_rma {

struct Mapping {
    AddressRange pages;
    bool private_anonymous = false;
    unsigned rights = 0;  // as mprotect takes them
    // Inaccessible pages that follow it, into which mprotect may let it grow. Only from a search.
    size_t reserve = 0;
};

// The kernel's list of this process's mappings. It allocates nothing. Calls must not overlap.
class MappingTable {
public:
    // Throws Error without /proc.
    MappingTable();

    // False on kernels before 6.11, where find() has to scan().
    bool has_quick_query() const { return has_quick_query_; }

    std::optional<Mapping> find(uintptr_t address) const;
    std::optional<Mapping> scan(uintptr_t address) const;
    void for_each(const std::function<void(const Mapping&)>& visit) const;

private:
    std::optional<Mapping> query(uintptr_t address) const;
    template <class Visit>
    void read_until(Visit found) const;

    FileDescriptor file_;
    bool has_quick_query_ = false;
};

}  // namespace ib_rma
