#pragma once

#include <cstddef>
#include <cstdint>

#include "match/envelope.hpp"

namespace ib_rma {

constexpr uint32_t kNoEntry = UINT32_MAX;

// The owner sets the envelope before queueing the node, and leaves the node alone while it is
// queued.
struct MatchNode {
    Envelope envelope;
    uint32_t entry;  // its place in the queue's index, or kNoEntry
    MatchNode* next;
    MatchNode* previous;
};

struct PostedNode : MatchNode {};
struct UnexpectedNode : MatchNode {};

// Nodes, oldest first. Those that have been indexed come before those that have not.
template <class Node>
class MatchQueue {
public:
    MatchQueue() = default;
    MatchQueue(const MatchQueue&) = delete;
    MatchQueue& operator=(const MatchQueue&) = delete;
    ~MatchQueue() = default;

    bool empty() const { return size_ == 0; }
    size_t size() const { return size_; }
    Node& front() const { return *static_cast<Node*>(ends_.next); }
    // Null if there is none, or it has been indexed.
    Node* unindexed_front() const { return ends_.next->entry == kNoEntry ? &front() : nullptr; }

    void push_back(Node& node) {
        MatchNode* last = ends_.previous;
        node.entry = kNoEntry;
        node.next = &ends_;
        last->next = &node;
        node.previous = last;
        ends_.previous = &node;
        ++size_;
    }

    void erase(Node& node) {
        MatchNode* previous = node.previous;
        MatchNode* next = node.next;
        previous->next = next;
        next->previous = previous;
        --size_;
    }

    // The predicate may erase the node that it is given.
    template <class Predicate>
    Node* find_if(Predicate predicate) {
        for (MatchNode* node = ends_.next; node != &ends_;) {
            MatchNode* next = node->next;
            if (predicate(*static_cast<Node*>(node))) {
                return static_cast<Node*>(node);
            }
            node = next;
        }
        return nullptr;
    }

    template <class Visit>
    void for_each_unindexed(Visit visit) {
        MatchNode* node = &ends_;
        while (node->previous->entry == kNoEntry) {
            node = node->previous;
        }
        for (; node != &ends_; node = node->next) {
            visit(*static_cast<Node*>(node));
        }
    }

private:
    MatchNode ends_{{}, 0, &ends_, &ends_};  // passes for indexed, which ends a backward walk
    size_t size_ = 0;
};

}  // namespace ib_rma
