#pragma once

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "softhca/connectx/doorbells.hpp"
#include "softhca/memory_region.hpp"
#include "softhca/report.hpp"

namespace softhca::connectx {

// A uverbs command. It and its answer each have a part for all adapters and a part for mlx5, whose
// lengths depend on the version of rdma-core.
class Command {
public:
    explicit Command(ib_uverbs_ioctl_hdr& request)
        : attributes_(request.attrs, request.num_attrs) {}

    template <typename Part>
    Part get(uint16_t id) const {
        Part part{};
        copy_in(id, &part, sizeof part);
        return part;
    }
    template <typename Part>
    void put(uint16_t id, const Part& part) const {
        copy_out(id, &part, sizeof part);
    }
    ib_uverbs_attr* find(uint16_t id) const;
    size_t size_of(uint16_t id) const { return find(id) != nullptr ? find(id)->len : 0; }

    uint32_t code() const {
        return get<uint64_t>(UVERBS_ATTR_WRITE_CMD) & IB_USER_VERBS_CMD_COMMAND_MASK;
    }
    bool extended() const {
        return (get<uint64_t>(UVERBS_ATTR_WRITE_CMD) & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0;
    }

private:
    void copy_in(uint16_t id, void* part, size_t size) const;
    void copy_out(uint16_t id, const void* part, size_t size) const;

    std::span<ib_uverbs_attr> attributes_;
};

// What the kernel's mlx5 driver is to one open device node. It keeps softhca's objects by handle.
class Driver {
public:
    Driver(const AdapterConfig& adapter, int fd);
    ~Driver();

    // The driver behind a device node, or one of its event files. Safe in a signal handler.
    static Driver* of(int fd);

    // These stand in for the system calls.
    int ioctl(ib_uverbs_ioctl_hdr& request);
    ssize_t read(int fd, void* buffer, size_t size);
    static void close(int fd);

    // Doorbells::hold, for every device that this process has open.
    static long hold_all(bool held);

    const AdapterConfig& config() const { return device_.config; }

private:
    // What events say of their object, and how many of them were read.
    struct Events {
        uint64_t user_handle = 0;
        std::atomic<uint32_t> asynchronous{0};
        std::atomic<uint32_t> completions{0};
    };

    template <typename Object>
    struct Entry {
        std::unique_ptr<Object> object;
        Events events;
    };

    struct QpEntry : Entry<QueuePair> {
        SendRing ring;
        ibv_qp_cap capacity{};               // as libmlx5 stated it
        std::optional<uint32_t> doorbell{};  // its register, if that is one of the context's own
    };

    template <typename Object>
    using Table = std::map<uint32_t, Entry<Object>>;

    template <typename Entries, typename Make>
    typename Entries::value_type& create(Entries& table, Make make);
    template <typename Entries>
    std::pair<uint32_t, uint32_t> destroy(Entries& table, uint32_t handle);

    int share(int fd);
    void get_context(const Command& command);
    int invoke(const Command& command);
    void query_device(const Command& command);
    void query_port(const Command& command);
    void alloc_pd(const Command& command);
    void dealloc_pd(const Command& command);
    void reg_mr(const Command& command);
    void dereg_mr(const Command& command);
    void create_ah(const Command& command);
    void destroy_ah(const Command& command);
    void create_comp_channel(const Command& command);
    void create_cq(const Command& command);
    void destroy_cq(const Command& command);
    void create_srq(const Command& command);
    void modify_srq(const Command& command);
    void query_srq(const Command& command);
    void destroy_srq(const Command& command);
    void create_qp(const Command& command);
    void create_dc_target(const Command& command);
    void modify_qp(const Command& command);
    void query_qp(const Command& command);
    void destroy_qp(const Command& command);
    uint32_t choose_register() const;

    Device device_;
    int fd_;
    std::atomic<int> async_fd_{-1};
    std::optional<Context> context_;
    std::optional<Doorbells> doorbells_;

    std::mutex mutex_;  // held for a whole command; the context's thread never takes it
    uint32_t handles_ = 0;
    Table<ProtectionDomain> domains_;
    Table<MemoryRegion> regions_;
    Table<AddressHandle> addresses_;
    Table<CompletionChannel> channels_;
    Table<CompletionQueue> cqs_;
    Table<Srq> srqs_;
    std::map<uint32_t, QpEntry> qps_;
    std::map<int, uint32_t> channel_handles_;  // by the program's descriptor
    std::vector<uint32_t> register_users_;
    uint32_t shared_registers_ = 0;  // those from here on serve one queue pair, which takes no lock
};

template <typename Entries, typename Make>
typename Entries::value_type& Driver::create(Entries& table, Make make) {
    context_->faults().require_working();
    const auto entry = table.try_emplace(++handles_).first;
    try {
        entry->second.object = make(entry->second.events);
    } catch (...) {
        table.erase(entry);
        throw;
    }
    ++context_->counters().objects;
    ++live_objects;
    return *entry;
}

template <typename Entries>
auto& entry_of(Entries& table, uint32_t handle) {
    const auto found = table.find(handle);
    if (found == table.end()) {
        throw Refusal(EINVAL, "no object of this context has the handle");
    }
    return found->second;
}

// Returns how many asynchronous and completion events libibverbs must see acknowledged.
template <typename Entries>
std::pair<uint32_t, uint32_t> Driver::destroy(Entries& table, uint32_t handle) {
    auto& entry = entry_of(table, handle);
    entry.object->close();
    const std::pair<uint32_t, uint32_t> read{entry.events.asynchronous, entry.events.completions};
    table.erase(handle);
    --context_->counters().objects;
    --live_objects;
    return read;
}

}  // namespace softhca::connectx
