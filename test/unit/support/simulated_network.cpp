#include "support/simulated_network.hpp"

#include <deque>
#include <numeric>

namespace ib_rma {
namespace {

using Bytes = std::vector<std::byte>;

void insist(bool holds, const char* rule) {
    if (!holds) {
        throw std::logic_error(rule);
    }
}

bool fetches(Opcode opcode) {
    return opcode >= Opcode::kRead;
}

}  // namespace

class SimulatedNetwork::Queues final : public Interface {
public:
    Queues(SimulatedNetwork& network, int port, const InterfaceConfig& config)
        : network(network), port(port), config(config) {
        send_depth_ = config.send_depth;
        send_completions_ = config.send_completions;
        add_buffers(config.receive_buffers);
        if (network.config.has_dc && config.dc_key != 0) {
            dc_target_ = network.new_number(port);
            network.dc_targets_[dc_target_] = this;
        }
    }
    Queues(const Queues&) = delete;
    Queues& operator=(const Queues&) = delete;
    ~Queues() override { network.dc_targets_.erase(dc_target_); }

    bool add_receive_buffers(uint32_t count) override {
        const bool has_room = receive_buffers_ < config.most_receive_buffers;
        add_buffers(has_room ? std::min(count, config.most_receive_buffers - receive_buffers_) : 0);
        return has_room;
    }
    std::unique_ptr<QueuePair> create_queue_pair(const PortAddress& peer) override;
    std::unique_ptr<QueuePair> create_dc_initiator() override;
    void arm(Arming wanted) override { arming_ = std::max(arming(), wanted); }
    bool poll_one(WorkCompletion& completion) override;
    void repost(const WorkCompletion& receive) override { free_buffers.push_back(receive.buffer); }

    struct Entry {
        WorkCompletion completion;
        uint32_t slots;  // that polling it frees
    };

    void add_buffers(uint32_t count) {
        for (; count != 0; --count) {
            free_buffers.push_back(receive_buffers_++);
            buffers.emplace_back();
        }
    }
    void add(const Entry& entry, bool is_solicited) {
        entries.push_back(entry);
        if (arming() >=
            (is_solicited || entry.completion.status != 0 ? Arming::kSolicited : Arming::kAll)) {
            arming_ = Arming::kNone;
            has_event = true;
        }
    }
    bool receive(uint32_t qpn, const Bytes& data, bool is_solicited) {
        insist(data.size() <= config.buffer_size, "a packet fits a receive buffer");
        if (free_buffers.empty()) {
            ++network.rnr_events;
            return false;
        }
        const uint64_t buffer = free_buffers.back();
        free_buffers.pop_back();
        buffers[buffer] = data;
        ++network.packets;
        add({{true, false, 0, qpn, 0, buffers[buffer], buffer}, 0}, is_solicited);
        return true;
    }

    SimulatedNetwork& network;
    int port;
    InterfaceConfig config;
    std::deque<Bytes> buffers;
    std::vector<uint64_t> free_buffers;
    std::deque<Entry> entries;
    uint32_t slots_in_use = 0;
};

class SimulatedNetwork::Pair final : public QueuePair {
public:
    Pair(Queues& queues, bool is_initiator)
        : network_(queues.network), queues_(queues), is_initiator_(is_initiator) {
        address_.qpn = network_.new_number(queues.port);
        max_inline_ = std::min(queues.config.inline_limit, network_.config.max_inline);
        network_.queue_pairs_[address_.qpn] = this;
    }
    Pair(const Pair&) = delete;
    Pair& operator=(const Pair&) = delete;
    ~Pair() override {
        network_.queue_pairs_.erase(address_.qpn);
        --network_.held_[queues_.port].now;
        queues_.slots_in_use -= requests_.size() + unreported_;
    }

    void connect(const PortAddress& /*port*/, const QueuePairAddress& remote) override {
        insist(std::exchange(remote_, remote.qpn) == 0, "a queue pair is connected once");
    }
    void aim(const PortAddress& /*port*/, uint32_t dc_target, uint64_t key) override {
        insist(is_initiator_ && slots_in_use == 0 && !has_failed_,
               "only an idle initiator is aimed");
        remote_ = dc_target;
        key_ = key;
    }
    void disconnect() override { has_failed_ = true; }
    bool places_in_order() const override { return network_.config.places_in_order; }
    bool retries_for_ever() const override {
        return network_.config.retries_for_ever && !is_initiator_;
    }
    bool probe_on_keepalive_qp() override { return !has_failed_ && !has_timed_out(); }

    int post_chain(std::span<const WorkRequest> chain, uint32_t sequence, bool signalled) override {
        insist(remote_ != 0, "a queue pair is connected before it sends");
        slots_in_use += chain.size();
        queues_.slots_in_use += chain.size();
        insist(slots_in_use <= queues_.send_depth(), "a send queue does not overrun");
        insist(queues_.slots_in_use <= queues_.send_completions(),
               "a completion queue cannot overrun");
        for (const WorkRequest& work : chain) {
            Request& request = requests_.emplace_back(
                Request{work, {work.local.begin(), work.local.end()}, sequence});
            if (work.is_inline) {
                request.data = gather(request);
                insist(request.data.size() <= max_inline_ && !fetches(work.opcode),
                       "inline data fits");
            }
        }
        requests_.back().is_signalled = signalled;
        return 0;
    }

    void step() {
        if (requests_.empty() || network_.is_cut(queues_.port)) {
            return;
        }
        if (has_failed_) {
            complete(IBV_WC_WR_FLUSH_ERR);
        } else if (const Request& first = requests_.front();
                   first.is_done && (!first.needs_second_acknowledgement || peer() != nullptr) &&
                   network_.draw(2) == 0) {
            complete(IBV_WC_SUCCESS);
        } else if (Queues* to = peer()) {
            silent_since_.reset();
            if (Request* next = choose()) {
                execute(*next, *to);
            }
        } else if ((!first.is_done || first.needs_second_acknowledgement) && has_timed_out() &&
                   !retries_for_ever()) {
            complete(IBV_WC_RETRY_EXC_ERR);
        }
    }

    uint32_t slots_in_use = 0;

private:
    struct Request {
        WorkRequest work;
        std::vector<Sge> local;
        uint32_t sequence;
        Bytes data{};
        bool is_signalled = false;
        bool is_done = false;
        bool needs_second_acknowledgement = false;
        std::vector<size_t> unplaced{};  // words of a write that has begun to land
    };

    static Bytes gather(const Request& request) {
        Bytes data;
        for (const Sge& piece : request.local) {
            data.insert(data.end(), to_pointer(piece.address),
                        to_pointer(piece.address) + piece.length);
        }
        return data;
    }

    Queues* peer() const {
        Queues* peer = nullptr;
        if (const auto target = network_.dc_targets_.find(remote_);
            target != network_.dc_targets_.end()) {
            peer =
                is_initiator_ && target->second->config.dc_key == key_ ? target->second : nullptr;
        } else if (const auto pair = network_.queue_pairs_.find(remote_);
                   pair != network_.queue_pairs_.end()) {
            peer = pair->second->remote_ == address_.qpn && !pair->second->has_failed_
                       ? &pair->second->queues_
                       : nullptr;
        }
        return peer != nullptr && !network_.is_cut(peer->port) ? peer : nullptr;
    }

    bool has_timed_out() {
        const Clock::time_point now = network_.clock.now();
        silent_since_ =
            peer() == nullptr ? std::optional(silent_since_.value_or(now)) : std::nullopt;
        return now - silent_since_.value_or(now) > queues_.config.peer_timeout;
    }

    Request* choose() {
        Request* passed = nullptr;
        for (Request& request : requests_) {
            if (request.is_done) {
                continue;
            }
            if (!fetches(request.work.opcode)) {
                network_.overtakings += passed != nullptr ? 1 : 0;
                return &request;
            }
            passed = passed != nullptr ? passed : &request;
            if (network_.draw(2) == 0) {
                break;
            }
        }
        return passed;
    }

    void execute(Request& request, Queues& to) {
        const WorkRequest& work = request.work;
        if (!work.is_inline && request.unplaced.empty()) {
            request.data = gather(request);
        }
        std::byte* remote = to_pointer(work.remote.address);
        request.is_done = work.opcode == Opcode::kSend
                              ? to.receive(remote_, request.data, work.is_solicited)
                          : work.opcode == Opcode::kWrite ? place(request, remote)
                                                          : fetch(request, remote);
        request.needs_second_acknowledgement = !network_.config.is_orderly && network_.draw(4) == 0;
    }

    bool place(Request& write, std::byte* remote) {
        constexpr size_t kWord = sizeof(uint64_t);
        std::vector<size_t>& words = write.unplaced;
        if (words.empty()) {
            words.resize((write.data.size() + kWord - 1) / kWord);
            std::iota(words.rbegin(), words.rend(), 0);
        }
        for (size_t count = network_.draw(2) == 0 ? words.size() : (words.size() + 1) / 2;
             count != 0; --count) {
            std::swap(words.back(),
                      words[places_in_order() ? words.size() - 1 : network_.draw(words.size())]);
            const size_t at = words.back() * kWord;
            std::memcpy(remote + at, &write.data[at], std::min(kWord, write.data.size() - at));
            words.pop_back();
        }
        return words.empty();
    }

    static bool fetch(const Request& request, std::byte* remote) {
        const std::byte* next = remote;
        for (const Sge& piece : request.local) {
            std::memcpy(to_pointer(piece.address), next, piece.length);
            next += piece.length;
        }
        if (const WorkRequest& work = request.work; work.opcode != Opcode::kRead) {
            insist(work.remote.address % sizeof(uint64_t) == 0, "an atomic is aligned");
            uint64_t& word = *reinterpret_cast<uint64_t*>(remote);
            word = work.opcode == Opcode::kFetchAdd ? word + work.compare_or_add
                   : word == work.compare_or_add    ? work.swap
                                                    : word;
        }
        return true;
    }

    void complete(ibv_wc_status status) {
        const Request& request = requests_.front();
        has_failed_ = status != IBV_WC_SUCCESS;
        network_.lost_acknowledgements += request.is_done && has_failed_ ? 1 : 0;
        ++unreported_;
        if (request.is_signalled || has_failed_) {
            queues_.add({{false,
                          request.is_signalled,
                          static_cast<uint8_t>(status),
                          address_.qpn,
                          request.sequence,
                          {}},
                         std::exchange(unreported_, 0)},
                        false);
        }
        requests_.pop_front();
    }

    SimulatedNetwork& network_;
    Queues& queues_;
    bool is_initiator_;
    uint32_t remote_ = 0;
    uint64_t key_ = 0;
    bool has_failed_ = false;
    std::optional<Clock::time_point> silent_since_;
    std::deque<Request> requests_;
    uint32_t unreported_ = 0;
};

std::unique_ptr<QueuePair> SimulatedNetwork::Queues::create_queue_pair(
    const PortAddress& /*peer*/) {
    return std::make_unique<Pair>(*this, false);
}

std::unique_ptr<QueuePair> SimulatedNetwork::Queues::create_dc_initiator() {
    return std::make_unique<Pair>(*this, true);
}

bool SimulatedNetwork::Queues::poll_one(WorkCompletion& completion) {
    if (entries.empty()) {
        return false;
    }
    const Entry entry = entries.front();
    entries.pop_front();
    completion = entry.completion;
    if (const auto pair = network.queue_pairs_.find(completion.qpn);
        pair != network.queue_pairs_.end()) {
        pair->second->slots_in_use -= entry.slots;
    }
    slots_in_use -= entry.slots;
    return true;
}

class SimulatedNetwork::Datagrams final : public DatagramPort {
public:
    Datagrams(SimulatedNetwork& network, int port)
        : port(port), network_(network), qpn_(network.new_number(port)) {
        network.datagram_ports_[qpn_] = this;
    }
    Datagrams(const Datagrams&) = delete;
    Datagrams& operator=(const Datagrams&) = delete;
    ~Datagrams() override { network_.datagram_ports_.erase(qpn_); }

    uint32_t qpn() const override { return qpn_; }
    void arm() override {}
    bool send(const PortAddress& /*port*/, uint32_t qpn,
              std::span<const std::byte> datagram) override {
        if (!network_.is_cut(port) && network_.draw(100) >= network_.config.datagram_loss) {
            network_.datagrams_.push_back({qpn, {datagram.begin(), datagram.end()}});
        }
        return true;
    }
    std::span<const std::byte> receive() override {
        lent_.clear();
        if (!arrived.empty()) {
            lent_ = std::move(arrived.front());
            arrived.pop_front();
        }
        return lent_;
    }

    int port;
    std::deque<Bytes> arrived;

private:
    SimulatedNetwork& network_;
    uint32_t qpn_;
    Bytes lent_;
};

class SimulatedNetwork::Port final : public Transport {
public:
    Port(SimulatedNetwork& network, const Adapter& adapter)
        : Transport(adapter), network_(network), number_(network.ports_++) {}
    Port(const Port&) = delete;
    Port& operator=(const Port&) = delete;
    ~Port() override { network_.held_.erase(number_); }

    bool has_dc() const override { return network_.config.has_dc; }
    std::unique_ptr<Interface> open_interface(const InterfaceConfig& config) override {
        return std::make_unique<Queues>(network_, number_, config);
    }
    std::unique_ptr<DatagramPort> open_datagram_port() override {
        return std::make_unique<Datagrams>(network_, number_);
    }
    std::array<int, 2> event_descriptors() const override { return {-1, -1}; }
    void take_events(int /*descriptor*/) override {}

private:
    SimulatedNetwork& network_;
    int number_;
};

std::unique_ptr<Transport> SimulatedNetwork::attach(const Adapter& adapter) {
    auto& limits = const_cast<DeviceLimits&>(adapter.limits());
    limits.counts_rnr_as_retry = config.retries_for_ever;
    limits.max_qp = config.max_qp;
    return std::make_unique<Port>(*this, adapter);
}

uint32_t SimulatedNetwork::new_number(int port) {
    Held& held = held_[port];
    if (held.now >= config.max_qp) {
        throw OutOfQueuePairs("the adapter has no more queue pairs");
    }
    held.peak = std::max(held.peak, ++held.now);
    return ++numbers_;
}

void SimulatedNetwork::move_datagram() {
    const auto datagram = datagrams_.begin() + draw(datagrams_.size());
    if (const auto to = datagram_ports_.find(datagram->to);
        to != datagram_ports_.end() && !is_cut(to->second->port)) {
        to->second->arrived.push_back(datagram->bytes);
    }
    // One that stays comes again, perhaps after its connection has closed.
    if (config.is_orderly || draw(4) != 0) {
        datagrams_.erase(datagram);
    }
}

void SimulatedNetwork::step() {
    for (size_t count = datagrams_.size(); count != 0; --count) {
        if (draw(8) == 0) {
            move_datagram();
        }
    }
    for (const auto& [number, pair] : queue_pairs_) {
        if (draw(2) == 0) {
            pair->step();
        }
    }
}

}  // namespace ib_rma
