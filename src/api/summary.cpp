#include "ib_rma/summary.h"

#include <cstdio>
#include <fstream>

#include "api/boundary.hpp"
#include "diagnosis/summary.hpp"

using namespace ib_rma;  // NOLINT(google-build-using-namespace)

static_assert(std::is_trivially_copyable_v<RankRecord>);

bool ib_rma_summary_is_wanted() {
    return !current_settings().summary.empty();
}

void ib_rma_summary_follow(bool is_wanted) {
    current_settings().summary.assign(is_wanted ? 1 : 0, '-');
}

size_t ib_rma_summary_record_size() {
    return sizeof(RankRecord);
}

int ib_rma_summary_record(ib_rma_process* process, void* record) {
    return guarded([&] {
        using Seconds = std::chrono::duration<double>;
        constexpr int kNextSocket = 20;
        Fabric& fabric = process->fabric;
        RankRecord& own = *new (record) RankRecord{.counters = read_counters(process), .sent = {}};
        own.seconds = Seconds(Clock::system().now() - process->opened_at).count();
        for (const auto& vci : process->vcis) {
            const EngineGuard guard(vci->handover());
            const SentTally& sent = *vci->engine.resources.tally;
            std::ranges::transform(own.sent.by_size, sent.by_size, own.sent.by_size.begin(),
                                   std::plus());
            std::ranges::transform(own.sent.bytes_to, sent.bytes_to, own.sent.bytes_to.begin(),
                                   std::plus());
            own.waited = std::max(own.waited, Seconds(vci->engine.wait_meter->waited()).count());
        }
        if (fabric.has_adapter()) {
            const int distance = fabric.adapter().choice().port.distance;
            own.is_far_from_adapter = distance >= kNextSocket;
            own.is_uncached = !fabric.cache().caching();
            own.has_fallen_back = !fabric.fallback_reason().empty();
        }
        host_name().copy(own.host.data(), own.host.size() - 1);
    });
}

int ib_rma_summary_write(const void* records, int count, const char* suffix) {
    return guarded([&] {
        const std::span all(static_cast<const RankRecord*>(records), count);
        const std::string page = summary_page(all);
        for (const auto& [ending, text] : {std::pair{".txt", page},
                                           {".json", summary_json(all)},
                                           {".svg", summary_picture(all)}}) {
            const std::string path = concat(current_settings().summary, suffix, ending);
            if (std::ofstream file(path); !(file << text << std::flush)) {
                fail("the summary cannot be written to ", path, " on ", host_name(), ": ",
                     errno_text(errno),
                     ". Let SUMMARY name a file in a directory that exists. Here is its page:\n",
                     page);
            }
        }
    });
}
