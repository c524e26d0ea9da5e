// Gather and scatter, and the collectives whose blocks differ in size.
#include "coll/algorithms.hpp"
#include "coll/blocks.hpp"
#include "coll/patterns.hpp"

namespace ib_rma::coll {
namespace {

// A rank's place in a binomial tree, counted from the root. Its subtree is the places that follow.
struct Subtree {
    explicit Subtree(const Team& team)
        : place(team.neighbour(-team.root())),
          width(place != 0 ? place & -place : std::bit_ceil<uint32_t>(team.size())),
          ranks(std::min(width, team.size() - place)) {}

    int64_t place;
    int64_t width;  // if the ranks did not end before
    int64_t ranks;
};

}  // namespace

Schedule binomial_gather(Team& team) {
    const Subtree own(team);
    const Buffer& all = team.output();
    const bool is_root = own.place == 0;
    const Buffer input =
        is_root && team.in_place() ? block_of(team, all, team.rank()) : team.input();
    if (own.ranks == 1 && input.layout == nullptr) {
        co_await team.send(team.neighbour(-own.width), bytes_of(input));
        co_return;
    }
    const bool is_direct = is_root && team.root() == 0 && all.layout == nullptr;
    const Blocks blocks(
        is_direct ? bytes_of(all) : team.scratch(is_root ? all.size : own.ranks * input.size),
        own.ranks);
    if (input.layout != nullptr || input.address != address_of(blocks.all().data())) {
        co_await pack_checked(team, input, blocks[0]);
    }
    for (int64_t child = 1; child < own.ranks; child *= 2) {
        co_await team.start_receive(team.neighbour(child),
                                    blocks.run(child, std::min(child, own.ranks - child)));
    }
    co_await team.wait();
    if (!is_root) {
        co_await team.send(team.neighbour(-own.width), blocks.all());
    }
    for (int place = 0; is_root && !is_direct && place < team.size(); ++place) {
        co_await team.unpack(blocks[place], block_of(team, all, team.neighbour(place)));
    }
}

Schedule binomial_scatter(Team& team) {
    const Subtree own(team);
    const Buffer& all = team.input();
    const Buffer& output = team.output();
    const bool is_root = own.place == 0;
    if (own.ranks == 1 && output.layout == nullptr) {
        co_await team.receive(team.neighbour(-own.width), bytes_of(output));
        co_return;
    }
    const bool is_direct = is_root && team.root() == 0 && all.layout == nullptr;
    const Blocks blocks(
        is_direct ? bytes_of(all) : team.scratch(is_root ? all.size : own.ranks * output.size),
        own.ranks);
    for (int place = 0; is_root && !is_direct && place < team.size(); ++place) {
        co_await team.pack(block_of(team, all, team.neighbour(place)), blocks[place]);
    }
    if (!is_root) {
        co_await team.receive(team.neighbour(-own.width), blocks.all());
    }
    for (int64_t child = own.width / 2; child != 0; child /= 2) {
        if (child < own.ranks) {
            co_await team.start_send(team.neighbour(child),
                                     blocks.run(child, std::min(child, own.ranks - child)));
        }
    }
    if (!is_root || !team.in_place()) {
        ib_rma_coll_check_size(&team.call(), blocks[0].size(), output.size);
        co_await team.unpack(blocks[0], output.first(blocks[0].size()));
    }
    co_await team.wait();
}

Schedule direct_gather(Team& team) {
    if (team.rank() != team.root()) {
        co_await team.start_send(team.root(), team.input(), 0);
        co_return;
    }
    for (int offset = 1; offset < team.size(); ++offset) {
        const int from = team.neighbour(offset);
        co_await team.start_receive(from, block_of(team, team.output(), from));
    }
    if (!team.in_place()) {
        co_await copy_own_block(team, team.input(), block_of(team, team.output(), team.rank()));
    }
    co_await team.wait();
}

Schedule direct_scatter(Team& team) {
    if (team.rank() != team.root()) {
        co_await team.start_receive(team.root(), team.output(), 0);
        co_return;
    }
    for (int offset = 1; offset < team.size(); ++offset) {
        const int to = team.neighbour(offset);
        co_await team.start_send(to, block_of(team, team.input(), to));
    }
    if (!team.in_place()) {
        co_await copy_own_block(team, block_of(team, team.input(), team.rank()), team.output());
    }
    co_await team.wait();
}

Schedule bruck_allgatherv(Team& team) {
    const Offsets from_here(team, 0, team.rank());
    const Bytes all = team.scratch(from_here[team.size()]);
    const auto place = [&team](int64_t index) {
        return to_buffer(team.receives()[team.neighbour(index)].buffer);
    };
    co_await pack_checked(team, team.in_place() ? place(0) : team.input(),
                          from_here.run(all, 0, 1));
    for (int64_t known = 1; known < team.size(); known *= 2) {
        const int64_t count = std::min(known, team.size() - known);
        co_await team.exchange(team.neighbour(-known), from_here.run(all, 0, count),
                               team.neighbour(known), from_here.run(all, known, known + count));
    }
    for (int index = team.in_place() ? 1 : 0; index < team.size(); ++index) {
        co_await team.unpack(from_here.run(all, index, index + 1), place(index));
    }
}

// The first block leaves from the input, while it is copied.
Schedule ring_allgatherv(Team& team) {
    const auto place = [&team](int step) {
        return to_buffer(team.receives()[team.neighbour(-step)].buffer);
    };
    for (int step = 0; step < team.size() - 1; ++step) {
        const bool is_input = step == 0 && !team.in_place();
        co_await team.start_receive(team.neighbour(-1), place(step + 1));
        co_await team.start_send(team.neighbour(1), is_input ? team.input() : place(step));
        if (is_input) {
            co_await copy_own_block(team, team.input(), place(0));
        }
        co_await team.wait(1, 0);
    }
    co_await team.wait();
}

// With all receives posted, no order of sends can deadlock. A few sends come first, so that their
// messages travel meanwhile.
Schedule exchange_blocks(Team& team) {
    const BlockList sends = team.sends();
    const size_t early = std::min<size_t>(sends.size(), Team::kMostInFlight);
    for (size_t index = 0; index < early; ++index) {
        co_await team.start_send(sends[index].rank, to_buffer(sends[index].buffer));
    }
    // A single short block is awaited last, and then needs no posting.
    const BlockList receives = team.receives();
    const bool is_single =
        receives.size() == 1 && early == sends.size() && receives[0].buffer.size <= kSlotPayload;
    for (size_t index = 0; !is_single && index < receives.size(); ++index) {
        const ib_rma_coll_block& block = receives[index];
        co_await team.start_receive(block.rank, to_buffer(block.buffer), Team::kAll);
    }
    for (size_t index = early; index < sends.size(); ++index) {
        co_await team.start_send(sends[index].rank, to_buffer(sends[index].buffer));
    }
    if (team.input().layout == nullptr && team.input().size == team.output().size) {
        co_await team.unpack(bytes_of(team.input()), team.output());
    } else if (team.input().size != 0) {
        co_await copy_own_block(team, team.input(), team.output());
    }
    if (is_single) {
        co_await team.start_receive(receives[0].rank, to_buffer(receives[0].buffer), 0);
    }
    co_await team.wait();
}

}  // namespace ib_rma::coll
