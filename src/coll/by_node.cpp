// Collectives that know the nodes. Data crosses the network once for each node, between ranks that
// act as its leaders, and reaches the others through shared memory.
#include "coll/blocks.hpp"
#include "coll/choice.hpp"
#include "coll/patterns.hpp"

namespace ib_rma::coll {
namespace {

using enum Collective;

// Several leaders reduce side by side and use all of a node's adapters. Each needs a share that
// is worth a rendezvous.
constexpr size_t kLeastShare = size_t{64} << 10;
constexpr int kMostLeaders = 8;
// While one node passes a piece on to its ranks, the next is in the network.
constexpr size_t kShareOfPiece = size_t{512} << 10;

// A communicator's ranks, at their places in the order of the nodes.
class Nodes {
public:
    explicit Nodes(const Team& team) : map_(team.call().state->nodes) {}

    int count() const { return map_.count; }
    int own() const { return map_.own; }
    int start(int node) const { return map_.starts[node]; }
    int size(int node) const { return start(node + 1) - start(node); }
    bool are_in_order() const { return map_.ranks == nullptr; }
    int rank_at(int place) const { return are_in_order() ? place : map_.ranks[place]; }
    int place_of(int rank) const { return are_in_order() ? rank : map_.places[rank]; }
    int node_of(int rank) const {
        const int* after = std::upper_bound(map_.starts, map_.starts + count(), place_of(rank));
        return static_cast<int>(after - map_.starts) - 1;
    }
    int fewest_ranks() const { return map_.fewest_ranks; }

    Group own_node(int rank) const {
        return {size(own()), place_of(rank) - start(own()), nullptr, start(own())};
    }
    // The rank of each node that has this index there.
    Group across(int index) const { return {count(), own(), map_.starts, index}; }

private:
    const ib_rma_node_map& map_;
};

// Runs a collective on some of the team's ranks. `bytes` is its size, as CallShape has it.
Schedule stage(Team& team, Collective collective, size_t bytes, const View& view) {
    if (view.group.size == 1) {
        if ((collective == kReduce || collective == kGather) &&
            view.input.address != view.output.address) {
            co_await pack_checked(team, view.input, bytes_of(view.output));
        }
        co_return;
    }
    const CallShape shape{view.group.size, bytes, team.call().element_size, view.in_place};
    const Algorithm algorithm =
        view.group.starts != nullptr
            ? team.choice().among_nodes(collective, shape, team.call(), team.counters())
            : team.choice().within_node(collective, shape);
    const View whole = team.enter(view, is_small(algorithm));
    co_await pattern_of(collective, algorithm)(team);
    team.leave(whole);
}

View rooted(const Group& group, int root, Bytes input, Bytes output) {
    return {group, root, input.data() == output.data(), buffer_of(input), buffer_of(output)};
}

// How a broadcast or a reduction is cut into pieces, and each of those into a share for each
// leader. A root is the first leader of its node.
class Leaders {
public:
    Leaders(const Team& team, size_t bytes, size_t element, int root)
        : nodes_(team),
          local_(nodes_.own_node(team.rank())),
          root_node_(nodes_.node_of(root)),
          root_index_(nodes_.place_of(root) - nodes_.start(root_node_)),
          bytes_(bytes),
          element_(element != 0 ? element : bytes),
          count_(element == 0 ? 1
                              : static_cast<int>(std::clamp<size_t>(
                                    bytes / std::max(kLeastShare, element), 1,
                                    std::min(nodes_.fewest_ranks(), kMostLeaders)))),
          pieces_(std::max<size_t>(1, bytes / (count_ * std::max(kShareOfPiece, element_)))) {}

    int count() const { return count_; }
    size_t pieces() const { return pieces_; }
    const Group& local() const { return local_; }
    int root_node() const { return root_node_; }
    bool is_on_root_node() const { return nodes_.own() == root_node_; }
    // In this node.
    int index_of(int leader) const { return index_in(nodes_.own(), leader); }
    int rank_of(int leader) const { return nodes_.rank_at(local_.offset + index_of(leader)); }
    // Which of them this rank is, or else at least count().
    int own() const { return (local_.rank + local_.size - index_of(0)) % local_.size; }
    Group across(int leader) const {
        Group group = nodes_.across(leader);
        group.odd_member = root_node_;
        group.odd_place = nodes_.start(root_node_) + index_in(root_node_, leader);
        return group;
    }
    Bytes share(Bytes all, size_t piece, int leader) const {
        const size_t first = offset(piece * count_ + leader);
        return all.subspan(first, offset(piece * count_ + leader + 1) - first);
    }
    size_t largest_share() const { return offset(1); }

private:
    int index_in(int node, int leader) const {
        return node == root_node_ ? (root_index_ + leader) % nodes_.size(node) : leader;
    }
    size_t offset(size_t share) const {
        const size_t elements = bytes_ / element_;
        const size_t shares = pieces_ * count_;
        return (share * (elements / shares) + std::min(share, elements % shares)) * element_;
    }

    Nodes nodes_;
    Group local_;
    int root_node_;
    int root_index_;
    size_t bytes_;
    size_t element_;
    int count_;
    size_t pieces_;
};

}  // namespace

Schedule barrier_by_node(Team& team) {
    const Nodes nodes(team);
    const View local = rooted(nodes.own_node(team.rank()), 0, {}, {});
    const View across = rooted(nodes.across(0), 0, {}, {});
    co_await stage(team, kGather, 0, local);
    if (local.group.rank == 0) {
        co_await stage(team, kBarrier, 0, across);
    }
    co_await stage(team, kBcast, 0, local);
}

Schedule bcast_by_node(Team& team) {
    const Packed packed(team, team.output());
    const Leaders leaders(team, team.output().size, 1, team.root());
    const bool is_root = team.rank() == team.root();
    const int own = leaders.own();
    View view;
    if (is_root) {
        co_await packed.load();
    }
    for (size_t piece = 0; piece < leaders.pieces(); ++piece) {
        const auto share = [&](int leader) { return leaders.share(packed.bytes(), piece, leader); };
        for (int leader = 1; is_root && leader < leaders.count(); ++leader) {
            co_await team.start_send(leaders.rank_of(leader), share(leader));
        }
        if (own < leaders.count()) {
            if (leaders.is_on_root_node() && !is_root) {
                co_await team.receive(team.root(), share(own));
            }
            view = rooted(leaders.across(own), leaders.root_node(), share(own), share(own));
            co_await stage(team, kBcast, share(own).size(), view);
        }
        for (int leader = 0; leader < leaders.count(); ++leader) {
            view = rooted(leaders.local(), leaders.index_of(leaders.is_on_root_node() ? 0 : leader),
                          share(leader), share(leader));
            co_await stage(team, kBcast, share(leader).size(), view);
        }
    }
    co_await team.wait();
    if (!is_root) {
        co_await packed.store();
    }
}

Schedule reduce_by_node(Team& team) {
    const bool to_all = team.call().collective == IB_RMA_ALLREDUCE;
    const bool has_result = to_all || team.rank() == team.root();
    const Buffer output = has_result ? team.output() : Buffer();
    const Packed input(team, team.input());
    const Packed result(team, output);
    const Leaders leaders(team, team.input().size, team.call().element_size, team.root());
    const int own = leaders.own();
    const bool leads = own < leaders.count();
    const Bytes spare = team.scratch(leads && !has_result ? leaders.largest_share() : 0);
    View view;
    co_await input.load();
    for (size_t piece = 0; piece < leaders.pieces(); ++piece) {
        const auto term = [&](int leader) { return leaders.share(input.bytes(), piece, leader); };
        const auto sum = [&](int leader) {
            return has_result ? leaders.share(result.bytes(), piece, leader)
                              : spare.first(term(leader).size());
        };
        for (int leader = 0; leader < leaders.count(); ++leader) {
            view = rooted(leaders.local(), leaders.index_of(leader), term(leader),
                          leader == own ? sum(own) : Bytes());
            co_await stage(team, kReduce, term(leader).size(), view);
        }
        if (leads) {
            view = rooted(leaders.across(own), leaders.root_node(), sum(own), sum(own));
            co_await stage(team, to_all ? kAllreduce : kReduce, sum(own).size(), view);
        }
        for (int leader = 0; leader < leaders.count(); ++leader) {
            if (to_all) {
                view = rooted(leaders.local(), leaders.index_of(leader), sum(leader), sum(leader));
                co_await stage(team, kBcast, sum(leader).size(), view);
            } else if (leader != 0 && has_result) {
                co_await team.receive(leaders.rank_of(leader), sum(leader));
            } else if (leader != 0 && leader == own && leaders.is_on_root_node()) {
                co_await team.send(team.root(), sum(own));
            }
        }
    }
    co_await result.store();
}

Schedule allgather_by_node(Team& team) {
    const Nodes nodes(team);
    const Buffer& output = team.output();
    const bool is_direct = nodes.are_in_order() && output.layout == nullptr;
    const Blocks all(is_direct ? bytes_of(output) : team.scratch(output.size), team.size());
    const auto of_node = [&](int node) { return all.run(nodes.start(node), nodes.size(node)); };
    const Group local = nodes.own_node(team.rank());

    const Bytes own = all[nodes.place_of(team.rank())];
    const Buffer input = team.in_place() ? block_of(team, output, team.rank()) : team.input();
    if (input.layout != nullptr || input.address != address_of(own.data())) {
        co_await pack_checked(team, input, own);
    }
    View view = rooted(local, 0, own, of_node(nodes.own()));
    co_await stage(team, kGather, own.size(), view);
    if (local.rank == 0) {
        const std::span blocks = team.scratch_of<ib_rma_coll_block>(nodes.count());
        for (int node = 0; node < nodes.count(); ++node) {
            blocks[node] = {{address_of(of_node(node).data()), of_node(node).size(), nullptr},
                            node};
        }
        view = rooted(nodes.across(0), 0, {}, {});
        view.receives = blocks;
        co_await stage(team, kAllgatherv, (output.size - 1) / nodes.count() + 1, view);
    }
    view = rooted(local, 0, all.all(), all.all());
    co_await stage(team, kBcast, output.size, view);
    for (int place = 0; !is_direct && place < team.size(); ++place) {
        co_await team.unpack(all[place], block_of(team, output, nodes.rank_at(place)));
    }
}

// Each node's traffic with another goes through one of its ranks, and those take the nodes in
// turns. So a pair of nodes needs one message each way, and no rank holds all of its node's data.
Schedule alltoall_by_node(Team& team) {
    const Nodes nodes(team);
    const Group local = nodes.own_node(team.rank());
    const int leaders = std::min(local.size, nodes.count());
    const size_t size = team.output().size / team.size();
    const auto rank_in = [&](int node, int index) {
        return nodes.rank_at(nodes.start(node) + index % nodes.size(node));
    };

    // This rank's blocks, by leader, and within that by node. Its results come back in that order.
    const Blocks outgoing(team.scratch(team.output().size), team.size());
    const Blocks incoming(team.scratch(team.output().size), team.size());
    const std::span starts = team.scratch_of<int>(leaders + 1);
    const auto each_block = [&](auto action) {
        int next = 0;
        for (int leader = 0; leader < leaders; ++leader) {
            starts[leader] = next;
            for (int node = leader; node < nodes.count(); node += local.size) {
                for (int index = 0; index < nodes.size(node); ++index) {
                    action(rank_in(node, index), next++);
                }
            }
        }
        starts[leaders] = next;
    };
    co_await pack_checked(team, team.input(), incoming.all());
    each_block([&](int rank, int place) { copy(incoming[rank], outgoing[place]); });
    const auto for_leader = [&](const Blocks& blocks, int leader) {
        return blocks.run(starts[leader], starts[leader + 1] - starts[leader]);
    };

    // A leader has a row for each rank of its node, with a column for each rank of its nodes. What
    // travels between nodes is the transpose.
    const bool leads = local.rank < leaders;
    const int64_t columns = leads ? starts[local.rank + 1] - starts[local.rank] : 0;
    const int64_t cells = std::max<int64_t>(1, columns * local.size);
    const Blocks rows(team.scratch(cells * size), cells);
    const Blocks transposed(team.scratch(cells * size), cells);
    for (int index = 0; leads && index < local.size; ++index) {
        co_await team.start_receive(rank_in(nodes.own(), index), rows.run(index * columns, columns),
                                    Team::kAll);
    }
    for (int turn = 0; turn < leaders; ++turn) {
        const int leader = (local.rank + turn) % leaders;
        co_await team.start_send(rank_in(nodes.own(), leader), for_leader(outgoing, leader));
    }
    co_await team.wait();

    if (leads) {
        for (int64_t cell = 0; cell < cells; ++cell) {
            copy(rows[cell], transposed[cell % columns * local.size + cell / columns]);
        }
        for (int is_sending = 0; is_sending < 2; ++is_sending) {
            int64_t first = 0;
            for (int node = local.rank; node < nodes.count(); node += local.size) {
                const int64_t count = int64_t{nodes.size(node)} * local.size;
                const int peer = rank_in(node, nodes.own());
                const Step step =
                    is_sending != 0 ? team.start_send(peer, transposed.run(first, count))
                                    : team.start_receive(peer, rows.run(first, count), Team::kAll);
                co_await step;
                first += count;
            }
        }
        co_await team.wait();
        // Each node has sent a row for each rank of this one.
        int64_t column = 0;
        for (int node = local.rank; node < nodes.count(); node += local.size) {
            const int64_t width = nodes.size(node);
            for (int index = 0; index < local.size; ++index) {
                copy(rows.run(column * local.size + index * width, width),
                     transposed.run(index * columns + column, width));
            }
            column += width;
        }
    }

    for (int leader = 0; leader < leaders; ++leader) {
        co_await team.start_receive(rank_in(nodes.own(), leader), for_leader(incoming, leader),
                                    Team::kAll);
    }
    for (int turn = 0; leads && turn < local.size; ++turn) {
        const int index = (local.rank + turn) % local.size;
        co_await team.start_send(rank_in(nodes.own(), index),
                                 transposed.run(index * columns, columns));
    }
    co_await team.wait();
    each_block([&](int rank, int place) { copy(incoming[place], outgoing[rank]); });
    co_await team.unpack(outgoing.all(), team.output());
}

}  // namespace ib_rma::coll
