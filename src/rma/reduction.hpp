// MPI's predefined operations, which the service thread must apply without the host.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ib_rma/rma.h"

namespace ib_rma::rma {

// Two bytes of padding lie inside this pair. Every other element is contiguous.
inline constexpr size_t kShortIntSize = sizeof(short) + sizeof(int);
inline constexpr size_t kShortIntSpan = 2 * sizeof(int);

// Without padding; 1 for opaque elements.
size_t size_of(ib_rma_element element);
bool is_defined(ib_rma_operation operation, ib_rma_element element);

// result = value op operand, for a defined reduction of packed elements. The result may be where
// the value is. Every processor gives the same bits.
void reduce(ib_rma_operation operation, ib_rma_element element, std::byte* result,
            const std::byte* value, const std::byte* operand, size_t size);

// Applies a defined operation to `size` bytes of whole elements, at any alignment; to just one if
// it has padding inside. A compare-and-swap has the value to expect after its operand. Unless `old`
// is null, it receives what was there before.
void apply(ib_rma_operation operation, ib_rma_element element, std::byte* target,
           const std::byte* operand, std::byte* old, size_t size);

}  // namespace ib_rma::rma
