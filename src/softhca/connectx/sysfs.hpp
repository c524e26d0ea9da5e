#pragma once

// The files of an adapter in sysfs that depend on a process's options. make-sysfs has the others.

#include <optional>
#include <string>

#include "softhca/config.hpp"

namespace softhca::connectx {

// None if this process lacks the adapter, or its options are bad, which is reported.
std::optional<AdapterConfig> find_adapter(unsigned index);

// None if the path is not that of such a file.
std::optional<std::string> sysfs_contents(const char* path);

}  // namespace softhca::connectx
