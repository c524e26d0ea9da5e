#pragma once

#include <boost/intrusive/unordered_set.hpp>
#include <boost/range/iterator_range.hpp>
#include <deque>
#include <vector>

#include "endpoint/endpoint.hpp"

namespace ib_rma {

// All endpoints of an engine, by their peer's key. They never move, and cost little but themselves.
class EndpointTable {
public:
    EndpointTable() = default;
    EndpointTable(const EndpointTable&) = delete;
    EndpointTable& operator=(const EndpointTable&) = delete;
    ~EndpointTable() = default;

    size_t size() const { return all_.size(); }
    Endpoint& operator[](size_t index) { return all_[index]; }
    auto begin() { return all_.begin(); }
    auto end() { return all_.end(); }

    auto with_peer(uint64_t key) { return boost::make_iterator_range(index_.equal_range(key)); }
    Endpoint* find(uint64_t key, uint8_t remote_vci) {
        for (Endpoint& endpoint : with_peer(key)) {
            if (endpoint.remote_vci() == remote_vci) {
                return &endpoint;
            }
        }
        return nullptr;
    }
    Endpoint& add(Engine& engine, const ProcessAddress& peer, int rank, uint8_t remote_vci) {
        if (all_.size() == 2 * buckets_.size()) {
            std::vector<Index::bucket_type> more(2 * buckets_.size());
            index_.rehash({more.data(), more.size()});
            buckets_.swap(more);
        }
        return *index_.insert(all_.emplace_back(engine, peer, rank, remote_vci));
    }

private:
    struct KeyOf {
        using type = uint64_t;  // NOLINT(readability-identifier-naming): Boost's name
        type operator()(const Endpoint& endpoint) const { return endpoint.peer().key; }
    };
    struct Hash {
        size_t operator()(uint64_t key) const { return key >> 1; }  // the rest is random
    };
    using Index = boost::intrusive::unordered_multiset<Endpoint, boost::intrusive::hash<Hash>,
                                                       boost::intrusive::key_of_value<KeyOf>,
                                                       boost::intrusive::power_2_buckets<true>>;

    std::deque<Endpoint> all_;
    std::vector<Index::bucket_type> buckets_{16};
    Index index_{{buckets_.data(), buckets_.size()}};
};

}  // namespace ib_rma
