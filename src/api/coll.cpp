#include "ib_rma/coll.h"

#include <optional>

#include "api/boundary.hpp"
#include "coll/run.hpp"

using namespace ib_rma;  // NOLINT(google-build-using-namespace)

namespace {

std::optional<Choice> choice;

uint32_t digest_of(const ib_rma_card* cards, size_t index, size_t stride) {
    Card card{};
    std::memcpy(&card, to_pointer(address_of(cards) + index * stride), sizeof(card));
    return card.coll_digest;
}

}  // namespace

int ib_rma_coll_open(ib_rma_process* process, int job_size, uint32_t context_bits,
                     ib_rma_card* card) {
    return guarded([&] {
        const Settings& settings = current_settings();
        const uint32_t digest = choice.emplace(settings).digest();
        if (process == nullptr) {
            return;
        }
        for (const auto& lane : process->lanes) {
            lane->mailboxes.emplace(lane->engine, settings.coll_slot_peers);
            lane->receiver.match_apart(context_bits, CollectiveMatcher::queue_limit_for(
                                                         job_size, settings.coll_queue_factor));
        }
        std::memcpy(to_pointer(address_of(card) + offsetof(Card, coll_digest)), &digest,
                    sizeof(digest));
    });
}

int ib_rma_coll_agree(const ib_rma_card* cards, int count, size_t stride) {
    return guarded([&] {
        for (int rank = 1; rank < count && choice; ++rank) {
            if (digest_of(cards, rank, stride) != digest_of(cards, 0, stride)) {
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

int ib_rma_coll_run(ib_rma_lane* lane, ib_rma_coll_call* call) {
    return guarded<int>(IB_RMA_ERROR, [&]() -> int {
        if (!choice || !lane->mailboxes) [[unlikely]] {
            return IB_RMA_COLL_HOSTS_CHOICE;
        }
        return run_collective(*call, *choice, *lane->mailboxes, lane->engine.counters());
    });
}
