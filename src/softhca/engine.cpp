#include "softhca/engine.hpp"

#include <sys/prctl.h>

#include <csignal>

#include "softhca/port.hpp"
#include "softhca/report.hpp"

namespace softhca {
namespace {

// A thread started in this scope takes none of the program's signals.
class SignalsBlocked {
public:
    SignalsBlocked() {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &previous_);
    }
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

private:
    sigset_t previous_{};
};

}  // namespace

Engine::Engine(Fabric& fabric, const AdapterConfig& adapter) : fabric_(fabric) {
    {
        const SignalsBlocked blocked;
        thread_ = std::thread([this, &adapter] {
            prctl(PR_SET_NAME, "softhca");
            prctl(PR_SET_TIMERSLACK, 1);
            const uint32_t number = claim_slot(adapter);
            {
                const std::lock_guard lock(schedule_mutex_);
                slot_number_ = number;
            }
            started_.notify_one();
            if (number != kNoSlot) {
                serve();
            }
        });
    }
    std::unique_lock lock(schedule_mutex_);
    started_.wait(lock, [this] { return slot_number_ != 0; });
    lock.unlock();
    if (slot_number_ == kNoSlot) {
        thread_.join();
        throw Refusal(ENOMEM, "the fabric is full: it holds 1022 open devices");
    }
}

Engine::~Engine() {
    stopping_ = true;
    fabric_.slot(slot_number_).doorbell.ring();
    thread_.join();
}

void Engine::watch(Client& client, Interest interest) {
    const std::lock_guard lock(clients_mutex_);
    (interest == Interest::EveryWakeUp ? always_ : on_async_events_).insert(&client);
}

void Engine::forget(Client& client) {
    const std::lock_guard clients_lock(clients_mutex_);
    const std::lock_guard schedule_lock(schedule_mutex_);
    always_.erase(&client);
    on_async_events_.erase(&client);
    scheduled_.erase(&client);
}

void Engine::schedule(Client& client, Nanos deadline) {
    bool must_wake = false;
    {
        const std::lock_guard lock(schedule_mutex_);
        // A newcomer may have missed the wake-up that it is waiting for.
        must_wake = scheduled_.insert(&client).second || deadline < deadline_;
        deadline_ = std::min(deadline_, deadline);
    }
    if (must_wake && std::this_thread::get_id() != thread_.get_id()) {
        fabric_.slot(slot_number_).doorbell.ring();
    }
}

uint32_t Engine::claim_slot(const AdapterConfig& adapter) {
    for (uint32_t number = 1; number < kSlots; ++number) {
        Slot& slot = fabric_.slot(number);
        const std::unique_lock gate(slot.gate, std::try_to_lock);
        if (gate && slot.tenancy.try_lock()) {
            fabric_.window(number).wipe();  // the last tenant may have been killed
            slot.pid = getpid();
            ++slot.tenants;
            slot.adapter = adapter_number(adapter);
            slot.data_in_order = adapter.data_in_order;
            slot.adversarial = adapter.adversarial;
            slot.cut = false;
            slot.polling = Polling::Never;
            if (slot.tenants == 1) {
                ++fabric_.directory().most_open;
            }
            return number;
        }
    }
    return kNoSlot;
}

void Engine::serve() {
    Slot& slot = fabric_.slot(slot_number_);
    for (uint32_t seen = slot.doorbell.rings(); !stopping_; seen = slot.doorbell.rings()) {
        attend_to_clients();
        std::unique_lock lock(schedule_mutex_);
        const Nanos deadline = deadline_;
        lock.unlock();
        slot.doorbell.wait(seen, deadline);
    }
    const std::lock_guard gate(slot.gate);
    fabric_.window(slot_number_).wipe();
    slot.tenancy.unlock();
}

void Engine::attend_to_clients() {
    const std::lock_guard clients_lock(clients_mutex_);
    {
        const std::lock_guard schedule_lock(schedule_mutex_);
        due_.assign(scheduled_.begin(), scheduled_.end());
        scheduled_.clear();
        deadline_ = kNever;
    }
    if (fabric_.slot(slot_number_).async_events_pending.exchange(false)) {
        due_.insert(due_.end(), on_async_events_.begin(), on_async_events_.end());
    }
    due_.insert(due_.end(), always_.begin(), always_.end());
    for (Client* client : due_) {
        client->attend();
    }
}

}  // namespace softhca
