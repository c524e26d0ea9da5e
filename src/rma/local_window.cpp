#include "rma/local_window.hpp"

#include <unistd.h>

#include <bit>
#include <cstring>

#include "base/error.hpp"
#include "memory/locked_memory.hpp"
#include "rma/gate.hpp"
#include "rma/reduction.hpp"

namespace ib_rma::rma {
namespace {

[[noreturn]] void reject(uint32_t origin) {
    fail("a window received a malformed request in the name of its rank ", origin,
         ". Either the ranks run different builds of MPI, or memory has been overwritten.");
}

std::atomic<size_t> pinned_for_windows{0};

bool is_valid_access(const Record& record) {
    if (record.operation >= IB_RMA_OPERATIONS || record.element >= IB_RMA_ELEMENTS) {
        return false;
    }
    const auto element = static_cast<ib_rma_element>(record.element);
    return is_defined(static_cast<ib_rma_operation>(record.operation), element) &&
           record.length != 0 && record.length % size_of(element) == 0 && record.count != 0 &&
           (element != IB_RMA_SHORT_INT || record.length == kShortIntSize) &&
           (record.operation != IB_RMA_COMPARE_AND_SWAP || record.count == 1);
}

bool is_valid(const Record& record) {
    const size_t fetched = record.fetches != 0 ? record.data_size() : 0;
    switch (record.request) {
        case Request::kAccess:
            return is_valid_access(record);
        case Request::kAddToLock:
        case Request::kChangeGate:
            return fetched == sizeof(uint64_t) || record.fetches == 0;
        case Request::kLookUp:
            return fetched == sizeof(RemoteRegion);
        case Request::kRailKeys:
            return fetched == sizeof(RailKeys);
        case Request::kForget:
        case Request::kPost:
        case Request::kComplete:
        case Request::kFence:
        case Request::kOpening:
            return record.fetches == 0;
    }
    return false;
}

}  // namespace

LocalWindow::LocalWindow(const Adapter& adapter, const Rails& rails, int ranks, uint64_t& gate)
    : adapter_(adapter),
      rails_(rails),
      ranks_(ranks),
      allowance_(LockedMemoryShares().windows),
      gate_(gate) {}

void LocalWindow::pin(Area& area) const {
    if (!std::exchange(area.may_pin, false)) {
        return;
    }
    const auto page = static_cast<size_t>(getpagesize());
    const size_t bytes = round_up(area.region.begin % page + area.region.size, page);
    area.charge = {&pinned_for_windows, Refund{bytes}};
    if ((pinned_for_windows += bytes) <= allowance_) {
        area.registration = adapter_.try_register_memory(to_pointer(area.region.begin),
                                                         area.region.size, Access::kAll);
    }
    if (!area.registration) {
        area.charge.reset();
        return;
    }
    area.region.is_pinned = 1;
    area.region.rkey = area.registration->rkey;
}

bool LocalWindow::add(Area area) {
    const uint64_t begin = area.region.begin;
    const auto next = areas_.lower_bound(begin);
    if (area_at(begin) != nullptr ||
        (next != areas_.end() && next->first - begin < area.region.size)) {
        return false;
    }
    areas_.emplace_hint(next, begin, std::move(area));
    return true;
}

LocalWindow::Area LocalWindow::remove(uint64_t address) {
    auto node = areas_.extract(address);
    return node ? std::move(node.mapped()) : Area{};
}

LocalWindow::Area* LocalWindow::area_at(uint64_t address) {
    auto found = areas_.upper_bound(address);
    if (found == areas_.begin()) {
        return nullptr;
    }
    Area& area = (--found)->second;
    return area.region.contains({address, 1}) ? &area : nullptr;
}

size_t LocalWindow::serve(uint32_t origin, std::span<const std::byte> records,
                          std::span<std::byte> reply,
                          std::optional<std::span<const std::byte>> pulled_operands) {
    std::span<const std::byte>& operands = pulled_operands ? *pulled_operands : records;
    size_t replied = 0;
    while (!records.empty()) {
        Record record;
        if (records.size() < sizeof(record) || origin >= static_cast<uint32_t>(ranks_)) {
            reject(origin);
        }
        std::memcpy(&record, records.data(), sizeof(record));
        records = records.subspan(sizeof(record));
        const size_t used = round_up(record.operand_size(), pulled_operands ? 1 : kFrameAlignment);
        const size_t fetched = record.fetches != 0 ? record.data_size() : 0;
        if (!is_valid(record) || used > operands.size() || fetched > reply.size() - replied) {
            reject(origin);
        }
        carry_out(static_cast<int>(origin), record, operands.data(),
                  record.fetches != 0 ? reply.data() + replied : nullptr);
        operands = operands.subspan(used);
        replied += fetched;
    }
    return replied;
}

void LocalWindow::carry_out(int origin, const Record& record, const std::byte* operands,
                            std::byte* old) {
    const auto answer = [old](const auto& value) {
        if (old != nullptr) {
            std::memcpy(old, &value, sizeof(value));
        }
    };
    switch (record.request) {
        case Request::kAccess:
            access(origin, record, operands, old);
            break;
        case Request::kAddToLock:
            answer(std::exchange(lock_word_, lock_word_ + record.address));
            break;
        case Request::kChangeGate:
            answer(change_gate(gate_, std::bit_cast<GateChange>(record.address)));
            break;
        case Request::kLookUp:
            answer(look_up(origin, record.address));
            break;
        case Request::kRailKeys:
            answer(rail_keys_at(record.address));
            break;
        case Request::kForget:
            detached_.push_back({origin, record.address});
            has_detached = true;
            break;
        case Request::kPost:
            ++posts_[origin];
            break;
        case Request::kComplete:
            ++completes;
            break;
        case Request::kFence:
            fence_followed_rdma[(fences + 1) % 2] = record.address != 0;
            ++fences;
            break;
        case Request::kOpening:
            break;
    }
}

void LocalWindow::access(int origin, const Record& record, const std::byte* operands,
                         std::byte* old) {
    const auto operation = static_cast<ib_rma_operation>(record.operation);
    const auto element = static_cast<ib_rma_element>(record.element);
    const size_t span = element == IB_RMA_SHORT_INT ? kShortIntSpan : record.length;
    const Area* area = area_at(record.address);
    int64_t distance = 0;
    const bool overflows = __builtin_mul_overflow(record.stride, record.count - 1, &distance);
    for (const uint64_t address : {record.address, record.address + distance}) {
        if (overflows || area == nullptr || !area->region.contains({address, span})) {
            fail("rank ", origin, " of a window accessed ", span, " bytes at ",
                 static_cast<const void*>(to_pointer(address)), ", which are not in the window. ",
                 "Complete all accesses to memory before MPI_Win_detach.");
        }
    }
    const Run run{0, record.length, record.count, record.stride};
    const auto blocks = [&] { return Cursor(record.address, record.data_size(), {&run, 1}, 0); };
    const bool is_strided = record.count > 1 && element != IB_RMA_SHORT_INT;
    if (is_strided && operation == IB_RMA_REPLACE && old == nullptr) {
        blocks().scatter(operands, record.data_size());
    } else if (is_strided && operation == IB_RMA_NO_OP && old != nullptr) {
        blocks().gather(old, record.data_size());
    } else {
        uint64_t address = record.address;
        for (size_t done = 0; done < record.data_size(); done += record.length) {
            apply(operation, element, to_pointer(address),
                  operation != IB_RMA_NO_OP ? operands + done : nullptr,
                  old != nullptr ? old + done : nullptr, record.length);
            address += record.stride;
        }
    }
}

RemoteRegion LocalWindow::look_up(int origin, uint64_t address) {
    Area* area = area_at(address);
    if (area == nullptr) {
        return {};
    }
    pin(*area);
    area->origins.push_back(origin);
    return area->region;
}

RailKeys LocalWindow::rail_keys_at(uint64_t address) {
    Area* area = area_at(address);
    if (area != nullptr && area->registration && !area->rails) {
        area->rails = rails_.register_memory(to_pointer(area->region.begin), area->region.size,
                                             Access::kRemoteRead | Access::kRemoteWrite);
    }
    return area != nullptr && area->rails ? area->rails->remote : RailKeys{};
}

bool LocalWindow::is_early(std::span<const std::byte> records) const {
    Record first;
    if (records.size() >= sizeof(first)) {
        std::memcpy(&first, records.data(), sizeof(first));
    }
    return first.request == Request::kOpening && first.address > openings;
}

bool LocalWindow::take_post(int rank) {
    const auto found = posts_.find(rank);
    if (found == posts_.end() || found->second == 0) {
        return false;
    }
    --found->second;
    return true;
}

std::vector<LocalWindow::Detached> LocalWindow::take_detached() {
    has_detached = false;
    return std::exchange(detached_, {});
}

}  // namespace ib_rma::rma
