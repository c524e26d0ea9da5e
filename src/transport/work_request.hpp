// What goes through the seam, in terms that every transport shares.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ib_rma {

inline constexpr size_t kMaxInline = 1024;
inline constexpr uint32_t kMaxSge = 8;
// The most work requests that share a doorbell.
inline constexpr uint32_t kMaxChain = 32;

// The values are those of verbs.
enum class Opcode : uint8_t { kWrite = 0, kSend = 2, kRead = 4, kCompareSwap = 5, kFetchAdd = 6 };

// A scatter-gather element: registered memory here, which is not empty.
struct Sge {
    uint64_t address;
    uint32_t length;
    uint32_t lkey;  // ignored if the data goes inline
};

struct RemoteAddress {
    uint64_t address = 0;
    uint32_t rkey = 0;
};

// On one queue pair, each takes effect after the writes and sends before it. A write or a send may
// overtake a read or an atomic.
struct WorkRequest {
    Opcode opcode = Opcode::kWrite;
    bool is_inline = false;       // for a write or a send of one element, which is copied at once
    std::span<const Sge> local;   // valid until the whole chain is posted
    RemoteAddress remote = {};    // NOLINT(*-redundant-member-init): a send has none
    uint64_t compare_or_add = 0;  // these two in the host's byte order
    uint64_t swap = 0;
    bool is_solicited = false;  // a send, that raises an event at a receiver armed for such
};

struct WorkCompletion {
    bool is_receive = false;
    bool is_signalled = false;  // a send that failed may not be
    uint8_t status = 0;         // 0, or one of the errors of verbs, which status_text() explains
    uint32_t qpn = 0;
    uint32_t sequence = 0;  // of a signalled send
    std::span<const std::byte> packet;
    uint64_t buffer = 0;  // the transport's name for that of a receive
};

}  // namespace ib_rma
