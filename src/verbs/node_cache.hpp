// What the processes of a node have read from its adapters, kept in memory that they share. The
// first to need an answer reads it, and the others wait for that one.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>

namespace ib_rma {

// The memory is zero before its first use by any process. An empty span ends the sharing.
void set_node_cache(std::span<std::byte> memory);

// The result of `read`, or a recent one of a process that gave the same question. The question must
// name all that the answer depends on. A failure, which is no value, is not shared.
std::optional<std::string> read_once_per_node(
    const std::string& question, const std::function<std::optional<std::string>()>& read);

}  // namespace ib_rma
