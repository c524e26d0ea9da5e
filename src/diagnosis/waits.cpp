#include "diagnosis/waits.hpp"

#include <map>

#include "coll/algorithms.hpp"
#include "rma/window.hpp"

namespace ib_rma {
namespace {

constexpr size_t kMostShown = 20;

// The entries of one kind. `text` is called only for those that are shown.
class Listing {
public:
    explicit Listing(std::string& out) : out_(out) {}
    Listing(const Listing&) = delete;
    Listing& operator=(const Listing&) = delete;
    ~Listing() {
        out_ +=
            count_ > kMostShown ? concat("  and ", count_ - kMostShown, " more of those\n") : "";
    }

    void add(auto text) { out_ += ++count_ <= kMostShown ? concat("  ", text(), "\n") : ""; }

private:
    std::string& out_;
    size_t count_ = 0;
};

class Description {
public:
    explicit Description(const Protocols& protocols) : own_(protocols) {}

    std::string text() {
        collectives();
        receives();
        probe();
        sends();
        windows();
        if (out_.empty()) {
            out_ = own_.otherwise;
        }
        unexpected();
        peers();
        return out_;
    }

private:
    std::optional<std::string> look_up(uint32_t context, bool sends, int& rank) const {
        std::array<char, 200> name{};
        return own_.host.name_context != nullptr &&
                       own_.host.name_context(context, sends, name.data(), name.size(), &rank)
                   ? std::optional<std::string>(name.data())
                   : std::nullopt;
    }
    std::string communicator(uint32_t context, bool sends) const {
        int none = -1;
        return look_up(context, sends, none).value_or(concat("context ", context));
    }
    std::string match(uint32_t context, int32_t tag, bool sends) const {
        const std::string kind =
            own_.receiver.is_collective(context) ? "of a collective"
            : tag == kAnyTag
                ? "any tag"
                : concat("tag ", tag & static_cast<int32_t>(own_.host.matched_tag_bits));
        return concat(kind, ", ", communicator(context, sends));
    }
    // A send knows its peer only by its rank in the job.
    std::string awaited(const Endpoint& peer) {
        peers_[peer.rank()] = &peer;
        return concat("world rank ", peer.rank());
    }

    void collectives() {
        Listing listing(out_);
        if (own_.collectives == nullptr) {
            return;
        }
        own_.collectives->for_each_call(
            [&](const ib_rma_coll_call& call, bool is_blocking, const Endpoint* peer) {
                listing.add([&] {
                    const std::string_view name =
                        call.collective == IB_RMA_BLOCKS
                            ? "v, w or neighbourhood collective"
                            : name_of(static_cast<Collective>(call.collective));
                    return concat(is_blocking ? "" : "non-blocking ", name, " on ",
                                  communicator(call.context, true),
                                  peer != nullptr ? ", held up by " + awaited(*peer) : "");
                });
            });
    }

    void receives() {
        Listing listing(out_);
        own_.receiver.fetcher().for_each_awaited(
            [&](const Endpoint& from, const ib_rma_status& status) {
                listing.add([&] {
                    return concat("data of a matched message from ", awaited(from), ", ",
                                  status.size, " bytes");
                });
            });
        own_.receiver.for_each_posted([&](const Receive& receive) {
            listing.add([&] {
                return concat("receive from ", wanted(receive.envelope), ", up to ",
                              receive.buffer.size, " bytes");
            });
        });
    }

    void probe() {
        // After more polls than a loop of probes makes between two, the program has moved on.
        constexpr uint64_t kRecent = 1000;
        if (const auto& last = own_.receiver.failed_probe;
            last && own_.engine.polls() - last->second < kRecent) {
            out_ += concat("  probe for a message from ", wanted(last->first), "\n");
        }
    }

    std::string wanted(const Envelope& pattern) {
        note_source(pattern);
        return concat(pattern.source == kAnySource ? "any rank" : concat("rank ", pattern.source),
                      ", ", match(pattern.context, pattern.tag, false));
    }

    void note_source(const Envelope& pattern) {
        int rank = pattern.source;
        if (look_up(pattern.context, false, rank) && rank >= 0) {
            const Endpoint*& known = peers_[rank];
            for (const Endpoint& peer : own_.engine.endpoints()) {
                known = peer.rank() == rank && peer.remote_vci() != kServiceVci ? &peer : known;
            }
        }
    }

    void sends() {
        Listing listing(out_);
        own_.sender.for_each_pending([&](const Endpoint& to, const ib_rma_envelope& envelope,
                                         size_t size, bool is_announced) {
            listing.add([&] {
                return concat("send to ", awaited(to), ", ",
                              match(envelope.context, envelope.tag, true), ", ", size,
                              " bytes: ", is_announced ? "awaits its receive" : "has not left yet");
            });
        });
    }

    void unexpected() {
        Listing listing(out_);
        own_.receiver.for_each_unexpected([&](const UnexpectedMessage& message) {
            listing.add([&] {
                return concat("unexpected message from rank ", message.status.source, ", ",
                              match(message.envelope.context, message.status.tag, false), ", ",
                              message.status.size, " bytes");
            });
        });
    }

    std::string words_for(const ib_rma_epoch& epoch) const {
        constexpr std::array kStates{"",
                                     "is in an active-target epoch with ",
                                     "holds a shared lock of ",
                                     "holds the exclusive lock of ",
                                     "awaits the lock of ",
                                     "is in MPI_Win_start, and awaits MPI_Win_post of ",
                                     "is exposed by MPI_Win_post, and awaits MPI_Win_complete of ",
                                     "is in MPI_Win_fence, and awaits that of "};
        const bool is_of_locks =
            epoch.state >= IB_RMA_HOLDS_SHARED_LOCK && epoch.state <= IB_RMA_AWAITS_LOCK;
        return concat(communicator(epoch.context, true), ", ", epoch.window_size,
                      " bytes: ", kStates.at(epoch.state),
                      epoch.rank >= 0 ? concat("rank ", epoch.rank)
                      : is_of_locks   ? "all ranks"
                                      : "its group");
    }

    void windows() {
        Listing listing(out_);
        if (own_.rma != nullptr) {
            for (const auto& entry : own_.rma->windows()) {
                epochs_of(*entry.second, listing);
            }
        }
        std::array<ib_rma_epoch, kMostShown> hosts{};
        const size_t count =
            own_.host.list_epochs != nullptr
                ? own_.host.list_epochs(own_.engine.config().vci, hosts.data(), hosts.size())
                : 0;
        for (size_t index = 0; index < count; ++index) {
            listing.add([&] { return words_for(hosts.at(index)); });
        }
    }

    void epochs_of(const rma::Window& window, Listing& listing) const {
        static_assert(static_cast<int>(rma::Epoch::kExclusive) == IB_RMA_HOLDS_EXCLUSIVE_LOCK);
        const auto add = [&](auto state, int rank) {
            listing.add([&] {
                return words_for({window.spec().size, window.spec().context,
                                  static_cast<ib_rma_epoch_state>(state), rank});
            });
        };
        if (window.awaited_lock) {
            add(IB_RMA_AWAITS_LOCK, *window.awaited_lock);
        }
        if (const std::optional<int> rank = window.awaited_post()) {
            add(IB_RMA_AWAITS_POST, *rank);
        }
        if (window.awaits_fence()) {
            add(IB_RMA_AWAITS_FENCE, 1 - window.spec().rank);
        } else if (window.epoch_of_all() != rma::Epoch::kNone) {
            add(window.epoch_of_all(), IB_RMA_ALL_RANKS);
        }
        for (int rank = 0; rank < window.spec().ranks; ++rank) {
            if (const rma::Target* target = window.find(rank);
                target != nullptr && target->epoch() != window.epoch_of_all()) {
                add(target->epoch(), rank);
            }
        }
        if (!window.has_exposure_ended()) {
            add(IB_RMA_IS_EXPOSED, IB_RMA_ALL_RANKS);
        }
    }

    void peers() {
        for (const Endpoint& peer : own_.engine.endpoints()) {
            if (peer.has_failed() || !peer.is_clear() || peer.state() == PeerState::kConnecting) {
                peers_[peer.rank()] = &peer;
            }
        }
        Listing listing(out_);
        for (const auto& entry : peers_) {
            listing.add([&] {
                return concat("world rank ", entry.first, ": ",
                              entry.second != nullptr ? state_of(*entry.second)
                                                      : "no message has passed yet");
            });
        }
    }

    static std::string state_of(const Endpoint& peer) {
        if (peer.has_failed()) {
            return peer.reason();
        }
        constexpr std::array kStates{"has no queue pair",
                                     "awaits room for a queue pair",
                                     "has not answered the handshake",
                                     "connected",
                                     "closing",
                                     "failed"};
        const bool uses_dc = peer.state() == PeerState::kUnknown && peer.reaches_by_dc();
        return concat(peer.is_local() ? "on this node"
                      : uses_dc       ? "reached by DC"
                                      : kStates.at(static_cast<size_t>(peer.state())),
                      peer.connection().is_stalled ? "; has no room for more packets" : "",
                      peer.peer_is_finalizing ? "; is in MPI_Finalize" : "");
    }

    const Protocols& own_;
    std::map<int, const Endpoint*> peers_;
    std::string out_;
};

}  // namespace

std::string describe_waits(const Protocols& protocols) {
    return Description(protocols).text();
}

}  // namespace ib_rma
