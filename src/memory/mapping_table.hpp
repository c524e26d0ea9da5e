#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "memory/descriptor.hpp"
#include "memory/pages.hpp"

namespace ib_rma {

struct Mapping {
    AddressRange pages;
    bool private_anonymous = false;
};

// The kernel's list of this process's mappings.
class MappingTable {
public:
    // Throws Error without /proc.
    MappingTable();

    // False on kernels before 6.11, where find() has to scan().
    bool has_quick_query() const { return has_quick_query_; }

    std::optional<Mapping> find(uintptr_t address) const;
    std::optional<Mapping> scan(uintptr_t address) const;
    std::vector<Mapping> all() const;

private:
    std::optional<Mapping> query(uintptr_t address) const;
    template <class Visit>
    void read_until(Visit found) const;

    Descriptor file_;
    bool has_quick_query_ = false;
};

}  // namespace ib_rma
