#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "match/queue.hpp"

namespace ib_rma {

// Finds the oldest node filed under a key. A node can be filed under one key in each of `Views`
// views; keys of different views must differ. Nodes with the same key form a ring, so the hash
// table (open addressing, at most half full) holds each key once.
template <unsigned Views>
class MatchIndex {
public:
    struct Link {
        uint32_t next;
        uint32_t previous;
    };
    struct Entry {
        MatchNode* node;
        uint64_t sequence;  // lower is older
        std::array<Link, Views> links;
    };

    bool empty() const { return keys_ == 0; }

    // Nodes are admitted, and filed, oldest first.
    void admit(MatchNode& node) {
        if (free_ == kNoEntry) [[unlikely]] {
            add_entry();
        }
        node.entry = free_;
        Entry& entry = entries_[free_];
        free_ = entry.links[0].next;
        entry.node = &node;
        entry.sequence = ++admitted_;
    }

    // The node must have been taken out of every view.
    void dismiss(const MatchNode& node) {
        link(node.entry, 0).next = free_;
        free_ = node.entry;
    }

    void file(const MatchNode& node, unsigned view, const Envelope& key) {
        if (keys_ > mask_ / 2) [[unlikely]] {
            grow();
        }
        Slot& slot = slots_[locate(key)];
        if (slot.oldest == kNoEntry) {
            slot = {key, node.entry};
            link(node.entry, view) = {node.entry, node.entry};
            ++keys_;
            return;
        }
        const uint32_t newest = link(slot.oldest, view).previous;
        link(node.entry, view) = {slot.oldest, newest};
        link(newest, view).next = node.entry;
        link(slot.oldest, view).previous = node.entry;
    }

    void unfile(const MatchNode& node, unsigned view, const Envelope& key) {
        const size_t position = locate(key);
        const Link around = link(node.entry, view);
        if (around.next == node.entry) {
            vacate(position);
            return;
        }
        link(around.previous, view).next = around.next;
        link(around.next, view).previous = around.previous;
        if (slots_[position].oldest == node.entry) {
            slots_[position].oldest = around.next;
        }
    }

    const Entry* oldest(const Envelope& key) const {
        const uint32_t entry = slots_[locate(key)].oldest;
        return entry == kNoEntry ? nullptr : &entries_[entry];
    }

private:
    static constexpr size_t kInitialSlots = 256;

    struct Slot {
        Envelope key{};
        uint32_t oldest = kNoEntry;
    };

    Link& link(uint32_t entry, unsigned view) { return entries_[entry].links[view]; }

    // Two rounds, because one multiplication piles up keys that advance by certain strides.
    size_t home(const Envelope& key) const {
        constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
        const uint64_t origin = uint64_t{static_cast<uint32_t>(key.source)} << 32 | key.context;
        const uint64_t mixed = (origin * kOdd + static_cast<uint32_t>(key.tag)) * kOdd;
        return (mixed ^ mixed >> 32) * kOdd >> shift_;
    }

    // Where the key is, or else where it would go.
    size_t locate(const Envelope& key) const {
        size_t position = home(key);
        while (slots_[position].oldest != kNoEntry && slots_[position].key != key) {
            position = (position + 1) & mask_;
        }
        return position;
    }

    // Moves up the keys that had to pass this slot, so that no search ends early.
    void vacate(size_t hole) {
        for (size_t next = (hole + 1) & mask_; slots_[next].oldest != kNoEntry;
             next = (next + 1) & mask_) {
            if (((next - home(slots_[next].key)) & mask_) >= ((next - hole) & mask_)) {
                slots_[hole] = slots_[next];
                hole = next;
            }
        }
        slots_[hole].oldest = kNoEntry;
        --keys_;
    }

    [[gnu::noinline]] void add_entry() {
        entries_.emplace_back().links[0].next = kNoEntry;
        free_ = static_cast<uint32_t>(entries_.size() - 1);
    }

    [[gnu::noinline]] void grow() {
        std::vector<Slot> old(2 * slots_.size());
        old.swap(slots_);
        mask_ = slots_.size() - 1;
        --shift_;
        for (const Slot& slot : old) {
            if (slot.oldest != kNoEntry) {
                slots_[locate(slot.key)] = slot;
            }
        }
    }

    std::vector<Slot> slots_ = std::vector<Slot>(kInitialSlots);
    size_t mask_ = kInitialSlots - 1;
    int shift_ = std::countl_zero(uint64_t{kInitialSlots - 1});
    size_t keys_ = 0;
    std::vector<Entry> entries_;
    uint32_t free_ = kNoEntry;
    uint64_t admitted_ = 0;
};

}  // namespace ib_rma
