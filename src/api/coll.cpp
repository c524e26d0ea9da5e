#include "ib_rma/coll.h"

#include <optional>

#include "api/boundary.hpp"
#include "ib_rma/process.h"

using namespace ib_rma;  // NOLINT(google-build-using-namespace)

namespace {

std::optional<Choice> choice;

template <class Body>
int with_scheduler(ib_rma_vci* vci, Body body) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a request needs ib_rma_coll_open
    return guarded(*vci, int{IB_RMA_ERROR}, [&] { return body(*vci->collectives); });
}

uint32_t digest_of(const ib_rma_address* addresses, size_t index, size_t stride) {
    ProcessAddress address{};
    std::memcpy(&address, to_pointer(address_of(addresses) + index * stride), sizeof(address));
    return address.coll_digest;
}

}  // namespace

int ib_rma_coll_open(ib_rma_process* process, int job_size, uint32_t context_bits,
                     ib_rma_address* address) {
    return guarded([&] {
        const Settings& settings = current_settings();
        const uint32_t digest = choice.emplace(settings).digest();
        std::memcpy(to_pointer(address_of(address) + offsetof(ProcessAddress, coll_digest)),
                    &digest, sizeof(digest));
        const coll::Scheduler::Config config{
            .most_rings = static_cast<uint32_t>(settings.coll_slot_peers),
            .context_bits = context_bits,
            .failure_bits = ~process->host.matched_tag_bits};
        for (const auto& vci : process->vcis) {
            const EngineGuard guard(vci->handover());
            vci->collectives.emplace(vci->engine, vci->sender, vci->receiver, config);
            vci->receiver.match_apart(context_bits, CollectiveMatcher::queue_limit_for(
                                                        job_size, settings.coll_queue_factor));
        }
    });
}

int ib_rma_coll_agree(const ib_rma_address* addresses, int count, size_t stride) {
    return guarded([&] {
        for (int rank = 1; rank < count && choice; ++rank) {
            if (digest_of(addresses, rank, stride) != digest_of(addresses, 0, stride)) {
                choice->leave_all_to_mpich();
                fail("ranks 0 and ", rank,
                     " would choose different algorithms for collectives, so all ranks use "
                     "MPICH's own. Give every rank the same tuning file and the same ",
                     kSettingPrefix, "* settings.");
            }
        }
    });
}

void ib_rma_coll_close() {
    choice.reset();
}

int ib_rma_coll_set_hint(ib_rma_coll_state* state, const char* key, const char* value) {
    return guarded([&] { Choice::set_hint(*state, key, value); });
}

int ib_rma_coll_start(ib_rma_vci* vci, ib_rma_coll_call* call) {
    return guarded<int>(*vci, IB_RMA_ERROR, [&]() -> int {
        if (!choice || !vci->collectives) [[unlikely]] {
            return IB_RMA_COLL_HOSTS_CHOICE;
        }
        const int next = vci->collectives->start(*call, *choice);
        if (next != IB_RMA_COLL_DONE && next != IB_RMA_COLL_HOSTS_CHOICE) {
            vci->handover().begin_wait();  // before the guard would set the service thread's alarm
        }
        return next;
    });
}

int ib_rma_coll_resume(ib_rma_vci* vci, ib_rma_coll_call* call, int step) {
    return guarded<int>(*vci, IB_RMA_ERROR, [&] {
        // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the call has started
        const int next = vci->collectives->resume(*call, step);
        if (next == IB_RMA_COLL_DONE) {
            vci->handover().end_wait();
        }
        return next;
    });
}

int ib_rma_coll_prepare(ib_rma_vci* vci, ib_rma_coll_request* request) {
    return with_scheduler(vci, [&](coll::Scheduler& scheduler) {
        return scheduler.prepare(*request, choice.value());
    });
}

int ib_rma_coll_submit(ib_rma_vci* vci, ib_rma_coll_request* request) {
    return with_scheduler(vci, [&](coll::Scheduler& scheduler) {
        return scheduler.submit(*request, choice.value());
    });
}

int ib_rma_coll_resume_request(ib_rma_vci* vci, ib_rma_coll_request* request) {
    return with_scheduler(vci,
                          [&](coll::Scheduler& scheduler) { return scheduler.resume(*request); });
}
