// One rank of a large job does an alltoall with all the others, over the simulated network, and
// then takes an incast. Prints what that has cost it, and fails if a goal is missed.
// test/unit/endpoint/scale runs it under callgrind, which adds the instructions.
#include <malloc.h>
#include <sys/resource.h>

#include <bit>
#include <cstdio>
#include <fstream>
#include <list>

#include "api/boundary.hpp"
#include "ib_rma/process.h"
#include "p2p/stream.hpp"
#include "support/simulated_network.hpp"

#if __has_include(<valgrind/callgrind.h>)
#include <valgrind/callgrind.h>
#else
#define CALLGRIND_START_INSTRUMENTATION
#define CALLGRIND_STOP_INSTRUMENTATION
#define CALLGRIND_ZERO_STATS
#define CALLGRIND_DUMP_STATS_AT(name) static_cast<void>(name)
#endif

// The linker puts this in getrlimit's place: the nodes of a cluster have no limit on locked memory.
// NOLINTNEXTLINE(*-reserved-identifier,cert-dcl*,readability-identifier-naming)
extern "C" int __wrap_getrlimit(int /*resource*/, rlimit* limit) {
    *limit = {RLIM_INFINITY, RLIM_INFINITY};
    return 0;
}

namespace {

using namespace ib_rma;  // NOLINT(google-build-using-namespace)
using namespace std::chrono_literals;

constexpr int kMostRanks = 131072;
constexpr int kRanksOnNode = 128;
constexpr uint32_t kAdapterQueuePairs = 131072;
constexpr size_t kBlock = 1024;
constexpr size_t kExchangesAtOnce = 32;
// Every pool of the rank has stopped growing in a job of this size.
constexpr int kBaseRanks = 2048;

constexpr uint32_t kGoalQueuePairs = 256;
constexpr double kGoalMebibytes = 64;
constexpr double kGoalPeerBytes = 128;

void check(int result) {
    if (result == IB_RMA_ERROR) {
        throw Error(ib_rma_error());
    }
}

// A request of the host's, with its buffer.
struct Message {
    explicit Message(int filling = -1) { data.fill(filling); }
    ib_rma_buffer buffer(size_t size) { return {address_of(data.data()), size, nullptr}; }

    ib_rma_receive storage{};  // first, so that its address is the request's
    bool is_done = false;
    std::array<int, kBlock / sizeof(int)> data{};
};

ib_rma_host make_host() {
    ib_rma_host host{};
    host.send_done = [](void* request) { static_cast<Message*>(request)->is_done = true; };
    host.receive_done = [](ib_rma_receive* storage, const ib_rma_status*, size_t) {
        reinterpret_cast<Message*>(storage)->is_done = true;
    };
    host.matched_tag_bits = INT32_MAX;
    return host;
}

// What all peers have in common.
struct Surroundings {
    explicit Surroundings(const Settings& settings) : settings(settings) {
        zero_copy.attach(cache, adapter);
    }

    Settings settings;
    ib_rma_host host = make_host();
    Adapter adapter{adapter_config(settings)};
    RegistrationCache cache{adapter, CacheConfig{.enabled = false}};
    ZeroCopy zero_copy{settings};
    Wakeup wakeup;
};

// Another rank: one engine with the layers for tagged messages, and fewer buffers than a real one.
class Peer {
public:
    Peer(SimulatedNetwork& network, Surroundings& shared, const ProcessAddress& root, int rank)
        : rank(rank),
          transport_(network.attach(shared.adapter)),
          connector_(
              network.clock, shared.wakeup,
              {.rank = rank, .peer_timeout = std::chrono::seconds(shared.settings.peer_timeout)}),
          engine_(connector_,
                  {.eager_limit = static_cast<uint32_t>(shared.settings.eager_limit),
                   .inline_limit = static_cast<uint32_t>(shared.settings.inline_limit),
                   .receive_buffers = 16,
                   .most_receive_buffers = 512,
                   .send_buffers = 8,
                   .send_depth = static_cast<uint32_t>(shared.settings.send_queue_depth),
                   .rings = static_cast<uint32_t>(shared.settings.rings),
                   .ring_size = shared.settings.ring_size,
                   .dc_senders = 1}),
          sender_(engine_, shared.zero_copy, shared.host),
          receiver_(engine_, shared.zero_copy, shared.host),
          root_(attach(network.config.has_dc).connect(root, 0, 0)) {}
    Peer(const Peer&) = delete;
    Peer& operator=(const Peer&) = delete;
    ~Peer() { engine_.abandon(); }

    const ProcessAddress& address() const { return connector_.address(); }
    bool is_idle() const { return root_.is_idle() && endpoint_of(from_root).is_idle(); }
    void send(Message& message, size_t size) {
        sender_.send(root_, message.buffer(size), {0, rank, 0}, false, &message);
    }
    void receive(Message& message) {
        receiver_.post(Receive::start(&message.storage, to_buffer(message.buffer(kBlock))),
                       {0, 0, 0});
    }
    void poll() {
        connector_.progress();
        engine_.keepalive().attend();
        engine_.attend();
        engine_.poll();
    }

    int rank;
    ib_rma_endpoint* from_root = nullptr;

private:
    Engine& attach(bool has_dc) {
        connector_.attach(*transport_, kGoalQueuePairs);
        engine_.attach(*transport_, has_dc ? 1 : 0);
        return engine_;
    }

    std::unique_ptr<Transport> transport_;
    Connector connector_;
    Engine engine_;
    Sender sender_;
    Receiver receiver_;
    Endpoint& root_;
};

size_t heap_bytes() {
    const auto info = mallinfo2();
    return info.uordblks + info.hblkhd;
}

// Only a PinnedBuffer is kept from children, which the flag "dc" shows.
size_t pinned_buffer_bytes() {
    std::ifstream mappings("/proc/self/smaps");
    size_t total = 0;
    size_t kibibytes = 0;
    for (std::string word; mappings >> word;) {
        if (word == "Size:") {
            mappings >> kibibytes;
        }
        total += word == "dc" ? kibibytes * kKiB : 0;
    }
    return total;
}

// callgrind counts what these two do, less what the simulated network does for them.
[[gnu::noinline]] void measured_sends(ib_rma_vci* vci, ib_rma_endpoint* peer, int count) {
    const uint64_t word = 0;
    const ib_rma_buffer data{address_of(&word), sizeof(word), nullptr};
    const ib_rma_envelope envelope{0, 0, 0};
    for (; count != 0; --count) {
        if (ib_rma_send(vci, peer, &data, &envelope, false, nullptr) != IB_RMA_SENT) {
            fail("a send to a busy peer had to wait");
        }
    }
}

[[gnu::noinline]] void measured_polls(ib_rma_vci* vci, int count) {
    for (; count != 0; --count) {
        if (ib_rma_poll(vci) != 0) {
            fail("an idle poll found work");
        }
    }
}

struct Footprint {
    uint32_t peak_queue_pairs;
    size_t heap;
    size_t addresses;
    size_t buffers;
    size_t queues;
};

// Rank 0, which is a whole process with the default settings, and those of its peers that exist.
class LargeJob {
public:
    LargeJob(int size, bool has_dc)
        : size_(size),
          network_(0, {.datagram_loss = 0,
                       .places_in_order = true,
                       .max_inline = kMaxInline,
                       .has_dc = has_dc,
                       .max_qp = kAdapterQueuePairs,
                       .is_orderly = true}),
          heap_before_(heap_bytes()),
          pinned_before_(pinned_buffer_bytes()),
          process_(std::make_unique<ib_rma_process>(
              shared_.settings, shared_.host,
              Job{.size = size,
                  .platform = {&network_.clock,
                               [this](const Adapter& adapter) { return network_.attach(adapter); },
                               false},
                  .ranks_on_node = std::min(size, kRanksOnNode)})),
          vci_(ib_rma_vci_of(process_.get(), 0)) {}

    // In pairs, so that a peer is made when its turn comes, and goes once both ends are idle.
    void alltoall() {
        struct Exchange {
            Peer& peer;
            Message from_root{-peer.rank - 1}, at_peer{}, from_peer{peer.rank}, at_root{};
        };
        const auto has_ended = [this](const Exchange& each) {
            if (!each.from_root.is_done || !each.at_peer.is_done || !each.from_peer.is_done ||
                !each.at_root.is_done) {
                return false;
            }
            if (each.at_peer.data != each.from_root.data ||
                each.at_root.data != each.from_peer.data) {
                fail("the exchange with rank ", each.peer.rank, " delivered wrong data");
            }
            progress_at_ = network_.clock.now();
            return true;
        };
        std::list<Exchange> exchanges;
        for (int next = size_ - 1; next > 0 || !exchanges.empty();) {
            for (; next > 0 && exchanges.size() < kExchangesAtOnce; --next) {
                Exchange& each = exchanges.emplace_back(Exchange{add_peer(next)});
                receive(each.peer.rank, each.at_root);
                send(each.peer, each.from_root, kBlock);
                each.peer.receive(each.at_peer);
                each.peer.send(each.from_peer, kBlock);
            }
            run_round();
            exchanges.remove_if(has_ended);
            // The last stays, to become the busy one.
            peers_.remove_if([&](const Peer& peer) {
                return peer.rank != 1 && peer.is_idle() &&
                       std::ranges::none_of(
                           exchanges, [&](const Exchange& each) { return &each.peer == &peer; });
            });
        }
        settle();
    }

    // Has callgrind write a profile of sends to the last peer, and one of idle polls.
    void count_instructions(const std::string& name) {
        constexpr int kRoundTrips = 300;
        constexpr int kSends = 64;
        constexpr int kPolls = 4096;
        Peer& peer = peers_.back();
        for (int trip = 0; trip < kRoundTrips; ++trip) {
            std::array<Message, 4> messages;
            receive(peer.rank, messages[0]);
            send(peer, messages[1], sizeof(uint64_t));
            peer.receive(messages[2]);
            peer.send(messages[3], sizeof(uint64_t));
            run_until_done(messages);
        }
        settle();
        const uint64_t before = vci_->engine.counters().ring_sent;
        const std::string sends = concat(name, " send ", kSends);
        const std::string polls = concat(name, " poll ", kPolls);
        CALLGRIND_START_INSTRUMENTATION;
        CALLGRIND_ZERO_STATS;
        measured_polls(vci_, kPolls);
        CALLGRIND_DUMP_STATS_AT(polls.c_str());
        measured_sends(vci_, peer.from_root, kSends);
        CALLGRIND_DUMP_STATS_AT(sends.c_str());
        CALLGRIND_STOP_INSTRUMENTATION;
        if (vci_->engine.counters().ring_sent - before != kSends) {
            fail("the busy peer has granted no ring");
        }
    }

    // This ends the job, since the peers must go before the rank's memory can be told from theirs.
    Footprint take_footprint() {
        // As mlx5 has them. The port for datagrams has 256 buffers to receive and 64 to send.
        constexpr size_t kQueuePairBytes = 36 * kKiB;
        constexpr size_t kCompletionBytes = 64;
        constexpr size_t kReceiveRequestBytes = 32;
        constexpr size_t kDatagramBytes = 256 * 320 + 64 * 192;
        peers_.clear();
        const uint32_t queue_pairs = network_.peak_queue_pairs(0);
        Footprint footprint{
            .peak_queue_pairs = queue_pairs,
            .heap = heap_bytes() - heap_before_,
            .addresses = size_ * sizeof(void*) + size_ * sizeof(ib_rma_address) / kRanksOnNode,
            .buffers = pinned_buffer_bytes() - pinned_before_ + kDatagramBytes,
            .queues = queue_pairs * kQueuePairBytes};
        for (Engine* engine : {&vci_->engine, &process_->fabric.service().engine()}) {
            const EngineConfig& config = engine->config();
            const Interface& interface = engine->interface();
            footprint.buffers +=
                size_t{interface.receive_buffers()} * (config.max_frame + kLongestDcTrailer);
            footprint.queues += kReceiveRequestBytes * std::bit_ceil(config.most_receive_buffers) +
                                kCompletionBytes * std::bit_ceil(config.most_receive_buffers +
                                                                 interface.send_completions() + 1);
        }
        return footprint;
    }

    // All senders are new to the rank, and each is faster than it. Returns the RNR events.
    uint64_t incast() {
        constexpr int kEach = 200;
        constexpr int kSenders = kRanksOnNode - 1;
        std::deque<Message> messages;
        for (int rank = 1; rank <= kSenders; ++rank) {
            Peer& peer = add_peer(rank);
            for (int count = 0; count < kEach; ++count) {
                receive(rank, messages.emplace_back());
                peer.send(messages.emplace_back(rank), sizeof(uint64_t));
            }
        }
        polls_per_round_ = 1;
        run_until_done(messages);
        return network_.rnr_events;
    }

    Counters counters() { return process_->fabric.counters(); }

private:
    Peer& add_peer(int rank) {
        Peer& peer = peers_.emplace_back(network_, shared_, process_->fabric.address(), rank);
        const auto address = std::bit_cast<ib_rma_address>(peer.address());
        peer.from_root = ib_rma_connect(vci_, &address, rank, 0);
        check(peer.from_root != nullptr ? 0 : IB_RMA_ERROR);
        return peer;
    }
    void send(const Peer& to, Message& message, size_t size) {
        const ib_rma_buffer data = message.buffer(size);
        const ib_rma_envelope envelope{0, 0, 0};
        check(ib_rma_send(vci_, to.from_root, &data, &envelope, false, &message));
    }
    void receive(int source, Message& message) {
        const ib_rma_buffer place = message.buffer(kBlock);
        check(ib_rma_post_receive(vci_, &message.storage, &place, 0, source, 0));
    }

    void run_round() {
        constexpr int kStepsPerRound = 4;
        network_.clock.advance(50us);
        if (network_.clock.now() - progress_at_ > 1s) {
            fail("the job is stuck");
        }
        for (int step = 0; step < kStepsPerRound; ++step) {
            network_.step();
        }
        process_->fabric.connector().progress();  // as the service thread would
        for (int poll = 0; poll < polls_per_round_; ++poll) {
            check(ib_rma_poll(vci_));
        }
        for (Peer& peer : peers_) {
            peer.poll();
        }
    }
    template <class Messages>
    void run_until_done(const Messages& messages) {
        for (const Message& message : messages) {
            for (progress_at_ = network_.clock.now(); !message.is_done;) {
                run_round();
            }
        }
    }
    // Until every closing and every nudge is over.
    void settle() {
        for (const auto end = network_.clock.now() + 20ms; network_.clock.now() < end;) {
            run_round();
        }
    }

    int size_;
    SimulatedNetwork network_;
    Surroundings shared_{Settings()};
    size_t heap_before_;
    size_t pinned_before_;
    std::unique_ptr<ib_rma_process> process_;
    ib_rma_vci* vci_;
    std::list<Peer> peers_;
    int polls_per_round_ = kPollsPerAssist;
    Clock::time_point progress_at_ = network_.clock.now();
};

Footprint after_alltoall(int size, bool has_dc, const char* name) {
    LargeJob job(size, has_dc);
    job.alltoall();
    const Counters counters = job.counters();
    const uint64_t peers = size - 1;
    if (has_dc ? counters.dc_requests < peers : counters.connections < peers) {
        fail("the alltoall did not go by ", has_dc ? "DC" : "RC");
    }
    job.count_instructions(concat(has_dc ? "dc " : "rc ", name));
    return job.take_footprint();
}

// True if it meets the goals.
bool report(int size, bool has_dc) {
    after_alltoall(2, has_dc, "pair");
    const Footprint base = after_alltoall(kBaseRanks, has_dc, "base");
    const Footprint full = after_alltoall(size, has_dc, "full");
    const uint64_t rnr_events = LargeJob(size, has_dc).incast();

    bool is_met = true;
    const auto row = [&](const char* what, double value, int digits, double goal = -1) {
        std::printf("%s  %-44s %8.*f", has_dc ? "dc" : "rc", what, digits, value);
        if (goal >= 0) {
            std::printf("  at most %.0f: %s", goal, value <= goal ? "ok" : "FAILED");
            is_met &= value <= goal;
        }
        std::puts("");
    };
    const auto mebibytes = [](size_t bytes) { return static_cast<double>(bytes) / kMiB; };
    row("queue pairs, at the peak", full.peak_queue_pairs, 0, kGoalQueuePairs);
    row("MiB after the alltoall",
        mebibytes(full.heap + full.addresses + full.buffers + full.queues), 1, kGoalMebibytes);
    row("  heap", mebibytes(full.heap), 1);
    row("  the netmod's tables of peers", mebibytes(full.addresses), 1);
    row("  pinned buffers", mebibytes(full.buffers), 1);
    row("  the driver's queues", mebibytes(full.queues), 1);
    row("bytes for an idle peer",
        (static_cast<double>(full.heap) - static_cast<double>(base.heap)) / (size - kBaseRanks), 1,
        kGoalPeerBytes);
    row("RNR events in a 127-to-1 incast", static_cast<double>(rnr_events), 0, 0);
    return is_met;
}

}  // namespace

int main(int argc, char** argv) try {
    char* end = nullptr;
    const int64_t size = argc > 1 ? std::strtol(argv[1], &end, 10) : kMostRanks;
    if (argc > 2 || size < 2 * int64_t{kBaseRanks} || size > kMostRanks ||
        (end != nullptr && *end != '\0')) {
        static_cast<void>(std::fputs(
            "Usage: softhca --ignore-memlock scale [RANKS]   (4096 to 131072, the default)\n",
            stderr));
        return 2;
    }
    const bool with_dc = report(static_cast<int>(size), true);
    return report(static_cast<int>(size), false) && with_dc ? 0 : 1;
} catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "scale: %s\n", error.what()));
    return 1;
}
