#include "endpoint/connector.hpp"

#include <cstdio>
#include <random>

#include "endpoint/connection_manager.hpp"

namespace ib_rma {

Connector::Connector(const Clock& clock, const Wakeup& wakeup, const ConnectorConfig& config)
    : clock_(clock), wakeup_(wakeup), config_(config) {
    std::random_device source;
    address_.key = uint64_t{source()} << 32 | source() | 1;
    address_.frame_units = config.max_frame / ProcessAddress::kFrameUnit;
    address_.takes_eager = config.takes_eager ? 1 : 0;
}

void Connector::attach(Transport& transport, uint32_t connections) {
    adapter_ = &transport.adapter();
    budget_.plan(connections);
    port_ = transport.open_datagram_port();
    address_.ud_qpn = port_->qpn();
    address_.port = adapter_->address();
}

void Connector::add_engine(uint8_t rail, uint8_t vci, ConnectionManager& manager,
                           uint32_t dc_target) {
    const std::lock_guard lock(mutex_);
    engines_[{rail, vci}] = &manager;
    if (rail == 0 && (vci == 0 || vci == kServiceVci)) {
        (vci == 0 ? address_.dc_target : address_.service_dc_target) = dc_target;
    }
}

bool Connector::send(const ProcessAddress& peer, Handshake message) {
    message.magic = Handshake::kMagic;
    message.target_key = peer.key;
    message.source_rank = config_.rank;
    host_name().copy(message.host.data(), message.host.size() - 1);
    bool had_buffer = true;
    attempt_route(peer.port, [&] {
        had_buffer = port_->send(peer.port, peer.ud_qpn, std::as_bytes(std::span(&message, 1)));
    });
    return had_buffer;
}

bool Connector::progress_locked() {
    if (!port_) {
        return false;
    }
    bool arrived = false;
    for (auto packet = port_->receive(); !packet.empty(); packet = port_->receive()) {
        arrived = true;
        const std::optional<Handshake> message = parse_handshake(packet, address_.key);
        const auto engine =
            message ? engines_.find({uint8_t{message->rail}, message->target_vci}) : engines_.end();
        if (engine == engines_.end()) {
            ++counters_.handshake_ignored;
            continue;
        }
        hosts_.try_emplace(message->source.port, message->host.data());
        engine->second->post(*message);
    }
    return arrived;
}

bool Connector::progress() {
    const std::lock_guard lock(mutex_);
    return progress_locked();
}

// The engines that they are for may be unattended.
bool Connector::try_progress() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    const bool arrived = lock && progress_locked();
    if (arrived) {
        wakeup_.signal();
    }
    return arrived;
}

std::string Connector::why_no_route(const PortAddress& port) {
    const std::lock_guard lock(mutex_);
    const std::string* reason = missing_routes_.reason_of(port);
    return reason != nullptr ? *reason : "";
}

std::string Connector::describe(const Adapter& adapter, const ProcessAddress& peer, int rank,
                                const PortAddress& port) {
    const std::lock_guard lock(mutex_);
    const auto host = hosts_.find(peer.port);
    return concat("rank ", config_.rank, " on ", host_name(), ", ", adapter.describe(),
                  ", to rank ", rank, host != hosts_.end() ? " on " + host->second : "", " (",
                  to_string(port), ")");
}

void Connector::tell_of_wait(const ProcessAddress& peer, int rank) {
    const std::lock_guard lock(mutex_);
    if (told_of_.insert(peer.key).second) {
        ++counters_.peers_silent;
        const std::string line = concat(
            "ib-rma: rank ", config_.rank, ": still waiting for rank ", rank, " (",
            to_string(peer.port), "), which has not answered for ", config_.peer_timeout.count(),
            " s. It may be stopped, as by a debugger. To limit such waits, set "
            "MPIR_CVAR_CH4_IB_RMA_CONNECT_TIMEOUT.\n");
        static_cast<void>(std::fputs(line.c_str(), stderr));
    }
}

void Connector::declare_lost(const ProcessAddress& peer, int rank, std::string_view cause) {
    lost_peers_.add({peer, rank,
                     concat("the connection from ", describe(*adapter_, peer, rank, peer.port),
                            " is lost: ", cause),
                     false});
}

Counters Connector::counters() {
    const std::lock_guard lock(mutex_);
    return counters_;
}

}  // namespace ib_rma
