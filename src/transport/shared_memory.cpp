#include "transport/shared_memory.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>

#include "base/assert.hpp"

namespace ib_rma {
namespace {

size_t bytes_of_residents(int ranks) {
    return round_up(ranks * sizeof(SharedMemory::Resident), alignof(Inbox));
}

// In the abstract namespace, which leaves no file behind.
sockaddr_un socket_name(uint64_t key) {
    sockaddr_un name{AF_UNIX, {}};
    // Any user can list these names, and the whole key is a secret.
    concat("ib-rma-", key >> 24).copy(name.sun_path + 1, sizeof(name.sun_path) - 1);
    return name;
}

uint64_t own_pid_namespace() {
    struct stat link {};
    return stat("/proc/self/ns/pid", &link) == 0 ? link.st_ino : 0;
}

}  // namespace

std::byte* InboxWriter::claim(uint32_t length) {
    const bool is_short = length <= sizeof(Inbox::Descriptor::packet);
    const uint32_t bytes = is_short ? 0 : round_up(length, sizeof(Inbox::Descriptor));
    Inbox::Position tail = inbox_->tail.load(std::memory_order_relaxed);
    Inbox::Position end{};
    const auto fits = [&] {
        return end.descriptors - head_.descriptors <= Inbox::kDescriptors &&
               end.bytes - head_.bytes <= Inbox::kDataBytes;
    };
    // What was seen may be whole rounds old, unless nobody else has written since.
    if (tail.descriptors != number_ + 1) {
        head_ = inbox_->head.load(std::memory_order_acquire);
    }
    for (;;) {
        const uint32_t left = Inbox::kDataBytes - tail.bytes % Inbox::kDataBytes;
        end = {tail.descriptors + 1, tail.bytes + bytes + (bytes > left ? left : 0)};
        if (!fits() && (head_ = inbox_->head.load(std::memory_order_acquire), !fits())) {
            const uint32_t seen = tail.descriptors;
            tail = inbox_->tail.load(std::memory_order_relaxed);
            if (tail.descriptors == seen) {
                return nullptr;
            }
        } else if (inbox_->tail.compare_exchange_weak(tail, end, std::memory_order_relaxed)) {
            break;
        }
    }
    number_ = tail.descriptors;
    Inbox::Descriptor& descriptor = inbox_->descriptors[number_ % Inbox::kDescriptors];
    descriptor.writer_index = own_.index;
    descriptor.writer_vci = own_.vci;
    descriptor.short_length = is_short ? length : 0;
    descriptor.in_data = {end.bytes - bytes, length};
    descriptor.stamp.store(Inbox::Descriptor::claimed(number_), std::memory_order_release);
    return is_short ? descriptor.packet.data()
                    : &inbox_->data[(end.bytes - bytes) % Inbox::kDataBytes];
}

std::span<const std::byte> InboxReader::take() {
    const Inbox::Descriptor& descriptor = *next_;
    next_ = &inbox_->descriptors[++head_.descriptors % Inbox::kDescriptors];
    awaited_ = Inbox::Descriptor::published(head_.descriptors);
    if (descriptor.short_length != 0) {
        return {descriptor.packet.data(), descriptor.short_length};
    }
    const auto [position, length] = descriptor.in_data;
    head_.bytes = position + round_up(length, sizeof(Inbox::Descriptor));
    return {&inbox_->data[position % Inbox::kDataBytes], length};
}

size_t SharedMemory::bytes_for(int ranks, int vcis) {
    return bytes_of_residents(ranks) + sizeof(Inbox) * ranks * vcis;
}

SharedMemory::SharedMemory(const Config& config, uint64_t key, int rank, bool takes_eager)
    : config_(config),
      residents_(static_cast<Resident*>(config.memory)),
      inboxes_(reinterpret_cast<Inbox*>(static_cast<std::byte*>(config.memory) +
                                        bytes_of_residents(config.ranks))),
      is_out_of_reach_(config.ranks),
      socket_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
    IB_RMA_ASSERT(address_of(config.memory) % alignof(Inbox) == 0);
    const sockaddr_un name = socket_name(key);
    if (!socket_ || bind(descriptor(), reinterpret_cast<const sockaddr*>(&name), sizeof(name))) {
        fail("cannot open a local socket on ", host_name(), ": ", errno_text(errno),
             ". Raise the limit on open files (ulimit -n).");
    }
    new (&residents_[own_index()])
        Resident{key, rank, takes_eager, false, getpid(), own_pid_namespace()};
    // Under Yama, only what descends from this rank's launcher may then reach its memory.
    if (ranks() > 1) {
        prctl(PR_SET_PTRACER, getppid());
    }
}

std::optional<int> SharedMemory::find(uint64_t key) const {
    const Resident* found =
        std::ranges::find(residents_, residents_ + ranks(), key, &Resident::key);
    return found != residents_ + ranks() ? std::optional<int>(found - residents_) : std::nullopt;
}

bool SharedMemory::shares_pids_with(int index) const {
    const uint64_t own = resident(own_index()).pid_namespace;
    return own != 0 && resident(index).pid_namespace == own;
}

bool SharedMemory::is_dead(int index) const {
    return shares_pids_with(index) && kill(resident(index).pid, 0) != 0 && errno == ESRCH &&
           !resident(index).has_left;
}

bool SharedMemory::copy(int index, const Buffer& here, uintptr_t there, bool writes) {
    // The kernel moves less than 2 GiB in one call.
    constexpr size_t kMostBytes = size_t{1} << 30;
    if (!shares_pids_with(index)) {
        is_out_of_reach_[index] = true;
    }
    std::array<iovec, 256> pieces;  // NOLINT(*-member-init)
    for (Cursor cursor(here); cursor.remaining() != 0;) {
        size_t count = 0;
        size_t bytes = 0;
        for (; count < pieces.size() && cursor.remaining() != 0 && bytes < kMostBytes; ++count) {
            const size_t length = std::min(cursor.peek().length, kMostBytes - bytes);
            pieces[count] = {to_pointer(cursor.peek().address), length};
            cursor.advance(length);
            bytes += length;
        }
        const iovec remote{to_pointer(there), bytes};
        const auto call = writes ? process_vm_writev : process_vm_readv;
        const ssize_t moved =
            may_copy(index) ? call(resident(index).pid, pieces.data(), count, &remote, 1, 0) : 0;
        if (moved != static_cast<ssize_t>(bytes)) {
            // A fault is that of one buffer, such as a device's memory.
            if (moved < 0 && errno != EFAULT && errno != ENOMEM) {
                is_out_of_reach_[index] = true;
            }
            return false;
        }
        there += bytes;
    }
    return true;
}

bool SharedMemory::read(int index, const Buffer& here, uintptr_t there) {
    if (index == own_index()) {
        unpack(to_pointer(there), here);
        return true;
    }
    return copy(index, here, there, false);
}

bool SharedMemory::write(int index, Block here, uintptr_t there) {
    return copy(index, {here.address, here.length}, there, true);
}

// If it fails, either datagrams await that process already, or it is gone.
void SharedMemory::signal(int index) const {
    const sockaddr_un name = socket_name(resident(index).key);
    sendto(descriptor(), "", 1, MSG_NOSIGNAL, reinterpret_cast<const sockaddr*>(&name),
           sizeof(name));
}

void SharedMemory::clear() const {
    for (char byte = 0; recv(descriptor(), &byte, 1, 0) >= 0;) {
    }
}

}  // namespace ib_rma
