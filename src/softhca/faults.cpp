#include "softhca/faults.hpp"

#include <algorithm>
#include <cinttypes>
#include <csignal>

#include "softhca/context.hpp"
#include "softhca/random.hpp"
#include "softhca/report.hpp"

namespace softhca {
namespace {

struct OpenDevices {
    std::mutex mutex;
    std::set<Faults*> all;
};

// Never destroyed, since programs close devices while they exit.
OpenDevices& open_devices() {
    static auto* devices = new OpenDevices;
    return *devices;
}

}  // namespace

Faults::Faults(Context& owner) : owner_(owner) {
    const FaultPlan& plan = owner.config().fault;
    if (plan.kind != FaultKind::None) {
        Random random(plan.seed, adapter_number(owner.config()));
        due_ = plan.earliest + random.below(plan.latest - plan.earliest + 1);
        if (plan.kind == FaultKind::CqOverrun) {
            due_ = std::max<uint64_t>(due_, 1);  // a new device has no queue to overrun
        } else if (due_ == 0) {
            strike_as_planned();
        }
    }
    const std::lock_guard lock(open_devices().mutex);
    open_devices().all.insert(this);
}

Faults::~Faults() {
    const std::lock_guard lock(open_devices().mutex);
    open_devices().all.erase(this);
}

bool Faults::strike_all(FaultKind kind) {
    const std::lock_guard lock(open_devices().mutex);
    bool struck = false;
    for (Faults* device : open_devices().all) {
        if (!device->owner_.inherited()) {
            device->strike(kind);
            struck = true;
        }
    }
    return struck;
}

void Faults::strike_as_planned() {
    const AdapterConfig& adapter = owner_.config();
    report("softhca%u: injected fault %s@%" PRIu64, adapter.index, name_of(adapter.fault.kind),
           due_);
    strike(adapter.fault.kind);
}

void Faults::require_working() const {
    require(!fatal(), EIO, "the device has failed");
}

void Faults::add(SharedCq& queue) {
    const std::lock_guard lock(queues_mutex_);
    queues_.insert(&queue);
}

void Faults::remove(SharedCq& queue) {
    const std::lock_guard lock(queues_mutex_);
    queues_.erase(&queue);
}

void Faults::strike(FaultKind kind) {
    switch (kind) {
        case FaultKind::None:
            break;
        case FaultKind::Cut:
            cut_link();
            break;
        case FaultKind::PortDown:
            cut_link();
            if (!ports_down_.exchange(true)) {
                for (Port& port : owner_.ports()) {
                    owner_.async_events().push({&port, IBV_EVENT_PORT_ERR});
                }
            }
            break;
        case FaultKind::DeviceFatal:
            cut_link();
            if (!fatal_.exchange(true)) {
                owner_.async_events().push({nullptr, IBV_EVENT_DEVICE_FATAL});
                owner_.slot().announce_async_event();
            }
            break;
        case FaultKind::CqOverrun: {
            const std::lock_guard lock(queues_mutex_);
            for (SharedCq* queue : queues_) {
                queue->overrun = true;
            }
            owner_.slot().announce_async_event();
            break;
        }
        case FaultKind::Kill:
            kill(getpid(), SIGKILL);
            break;
    }
}

// The gate waits for a transfer that is arriving, so none lands afterwards.
void Faults::cut_link() {
    cut_ = true;
    const std::lock_guard gate(owner_.slot().gate);
    owner_.slot().cut = true;
}

}  // namespace softhca
