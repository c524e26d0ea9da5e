#include "ib_rma/summary.h"

#include <cstdio>
#include <fstream>

#include "api/boundary.hpp"
#include "diagnosis/summary.hpp"

using namespace ib_rma;  // NOLINT(google-build-using-namespace)

namespace {

static_assert(std::is_trivially_copyable_v<RankRecord>);

RankRecord record_of(ib_rma_process& process) {
    using Seconds = std::chrono::duration<double>;
    constexpr int kNextSocket = 20;
    Fabric& fabric = process.fabric;
    RankRecord own{.counters = fabric.counters(), .sent = {}};
    own.counters.idle_yields = read_counters(nullptr).idle_yields;
    own.shares_core = own.counters.idle_yields != 0 && fabric.settings().yield == Yield::kAuto;
    own.seconds = Seconds(Clock::system().now() - process.opened_at).count();
    for (const auto& vci : process.vcis) {
        const EngineGuard guard(vci->handover());
        const SentTally& sent = *vci->engine.resources.tally;
        std::ranges::transform(own.sent.by_size, sent.by_size, own.sent.by_size.begin(),
                               std::plus());
        std::ranges::transform(own.sent.bytes_to, sent.bytes_to, own.sent.bytes_to.begin(),
                               std::plus());
        own.sent.of_small_collectives += sent.of_small_collectives;
        own.waited = std::max(own.waited, Seconds(vci->engine.wait_meter->waited()).count());
    }
    if (fabric.has_adapter()) {
        own.is_far_from_adapter = fabric.adapter().choice().port.distance >= kNextSocket;
        own.is_uncached = !fabric.cache().caching();
        own.has_fallen_back = !fabric.fallback_reason().empty();
    }
    host_name().copy(own.host.data(), own.host.size() - 1);
    return own;
}

// One message of records. The host's communicators are gone by now.
class Shipment final : SendListener, CoreReceive {
public:
    Shipment(ib_rma_vci& vci, const ProcessAddress& address, int rank,
             std::span<RankRecord> records, bool sends) {
        constexpr uint32_t kContext = 1 << 22;  // above those of MPICH
        const Buffer bytes{address_of(records.data()), records.size_bytes()};
        const EngineGuard guard(vci.handover());
        if (sends) {
            vci.sender.send(vci.engine.connect(address, rank, 0), bytes,
                            {kContext, vci.fabric.job().rank, 0}, *this, false);
        } else {
            start(bytes, [](CoreReceive& own, const ib_rma_status&, const Endpoint* lost) {
                static_cast<Shipment&>(own).sent(lost);
            });
            vci.receiver.post(*this, {kContext, rank, 0});
        }
        guard.leave();
    }

    void await(Fabric& fabric) const {
        while (!is_over_) {
            fabric.poll_all(std::chrono::microseconds(100));
        }
        if (lost_ != nullptr) {
            lost_->throw_failure();
        }
    }

private:
    void sent(const Endpoint* lost) override {
        lost_ = lost;
        is_over_ = true;
    }

    const Endpoint* lost_ = nullptr;
    std::atomic<bool> is_over_{false};
};

void write_files(std::span<const RankRecord> records, std::string stem, const char* suffix) {
    stem += concat(stem.ends_with('/') ? "ib-rma-summary" : "", suffix);
    const std::string page = summary_page(records);
    for (const auto& [ending, text] : {std::pair{".txt", page},
                                       {".json", summary_json(records)},
                                       {".svg", summary_picture(records)}}) {
        if (std::ofstream file(stem + ending); !(file << text << std::flush)) {
            fail("the summary cannot be written to ", stem, ending, " on ", host_name(), ": ",
                 errno_text(errno),
                 ". Let SUMMARY name a file in a directory that exists. Here is its page:\n", page);
        }
    }
}

}  // namespace

bool ib_rma_summary_is_wanted() {
    return !current_settings().summary.empty();
}

void ib_rma_summary_follow(bool is_wanted) {
    current_settings().summary.assign(is_wanted ? 1 : 0, '-');
}

void ib_rma_summary_count_rma(ib_rma_vci* vci, int rank, size_t bytes) {
    const EngineGuard guard(vci->handover());
    vci->engine.resources.tally->add_bytes(rank, bytes);
}

int ib_rma_summarize(ib_rma_process* process, const ib_rma_address* addresses, size_t stride,
                     const char* suffix) {
    return guarded([&] {
        const Job& job = process->fabric.job();
        const auto ship = [&](int rank, std::span<RankRecord> records) {
            ProcessAddress address{};
            std::memcpy(&address, to_pointer(address_of(addresses) + rank * stride),
                        sizeof(address));
            Shipment shipment(*process->vcis[0], address, rank, records, rank < job.rank);
            shipment.await(process->fabric);
        };
        // Up a binomial tree.
        std::vector records{record_of(*process)};
        int width = 1;
        for (; (job.rank & width) == 0 && width < job.size; width *= 2) {
            if (const int child = job.rank + width; child < job.size) {
                records.resize(width + std::min(width, job.size - child));
                ship(child, std::span(records).subspan(width));
            }
        }
        if (job.rank != 0) {
            ship(job.rank - width, records);
        } else if (guarded([&] { write_files(records, current_settings().summary, suffix); }) !=
                   0) {
            // The job has done its work, and should not fail for this.
            static_cast<void>(std::fprintf(stderr, "ib-rma: warning: %s\n", ib_rma_error()));
        }
    });
}
