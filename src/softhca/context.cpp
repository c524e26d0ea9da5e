#include "softhca/context.hpp"

#include <sys/prctl.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <limits>

#include "softhca/report.hpp"

namespace softhca {
namespace {

// By adapter, over all the contexts of this process.
std::array<std::atomic<long>, size_t{kMaxHosts} * kMaxAdapters> queue_pairs_held{};

std::vector<Port> make_ports(const AdapterConfig& adapter) {
    std::vector<Port> ports;
    for (size_t number = 1; number <= adapter.ports.size(); ++number) {
        ports.emplace_back(adapter, number);
    }
    return ports;
}

}  // namespace

Device::Device(AdapterConfig adapter) : ibv_device{}, config(std::move(adapter)) {
    node_type = IBV_NODE_CA;
    transport_type = IBV_TRANSPORT_IB;
    std::snprintf(name, sizeof name, "softhca%u", config.index);
    std::snprintf(dev_name, sizeof dev_name, "uverbs_softhca%u", config.index);
    std::snprintf(dev_path, sizeof dev_path, "/sys/class/infiniband_verbs/uverbs_softhca%u",
                  config.index);
    std::snprintf(ibdev_path, sizeof ibdev_path, "%s/softhca%u", config.sysfs.c_str(),
                  config.index);
}

void Device::release() {
    if (--references == 0) {
        delete this;
    }
}

ibv_device_attr Device::attributes() const {
    constexpr int kUnlimited = std::numeric_limits<int>::max();
    ibv_device_attr result{};
    std::snprintf(result.fw_ver, sizeof result.fw_ver, "1.0.0");
    result.node_guid = result.sys_image_guid = adapter_guid(config);
    result.max_mr_size = std::numeric_limits<uint64_t>::max();
    result.page_size_cap = ~uint64_t{0xfff};
    result.max_qp = static_cast<int>(config.max_qp);
    result.max_qp_wr = kMaxQueueDepth;
    result.device_cap_flags = IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SYS_IMAGE_GUID;
    result.max_sge = result.max_sge_rd = kMaxSge;
    result.max_cq = kMaxQps;
    result.max_cqe = kMaxCqDepth;
    result.max_mr = kMaxRegions - 1;
    result.max_pd = result.max_ah = kUnlimited;
    result.max_qp_rd_atom = result.max_qp_init_rd_atom = kMaxReadDepth;
    result.max_res_rd_atom = kMaxReadDepth * kMaxQps;
    result.atomic_cap = config.atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
    if (config.srq) {
        result.max_srq = kMaxQps;
        result.max_srq_wr = kMaxQueueDepth;
        result.max_srq_sge = kMaxSge;
    }
    result.max_pkeys = config.ports[0].pkeys.size();
    result.phys_port_cnt = config.ports.size();
    return result;
}

Context::Context(Device& device)
    : verbs_context{},
      device_(device),
      ports_(make_ports(device.config)),
      engine_(fabric_, device.config),
      window_(fabric_.window(engine_.slot_number())) {
    // Yama then admits the launcher's descendants and nobody else. Without Yama this fails,
    // harmlessly.
    prctl(PR_SET_PTRACER, fabric_.launcher());
    sz = sizeof(verbs_context);
    context.device = &device;
    context.cmd_fd = -1;
    context.async_fd = async_events_.fd();
    context.num_comp_vectors = 1;
    context.abi_compat = __VERBS_ABI_IS_EXTENDED;
    ++device.references;
}

Context::~Context() {
    queue_pairs_held[adapter_number(config())] -= std::ranges::count(qp_index_used_, true);
    if (config().stats) {
        report("%s: doorbells=%" PRIu64 " requests=%" PRIu64 " copies=%" PRIu64
               " rnr_waits=%" PRIu64 " registrations=%" PRIu64 " objects_left=%" PRIu64
               " bytes=%" PRIu64,
               device_.name, counters_.doorbells.load(), counters_.requests.load(),
               counters_.copies.load(), counters_.rnr_waits.load(), counters_.registrations.load(),
               counters_.objects.load(), counters_.bytes.load());
    }
}

const Port& Context::port(unsigned number) const {
    require(number >= 1 && number <= ports_.size(), EINVAL, "no such port");
    return ports_[number - 1];
}

Offset Context::allocate(size_t bytes) {
    const std::lock_guard lock(allocation_mutex_);
    if (const auto block = free_blocks_.find(bytes); block != free_blocks_.end()) {
        return free_blocks_.extract(block).mapped();
    }
    uint64_t start = window_used_;
    if (start % kChunkSize + bytes > kChunkSize) {
        start += kChunkSize - start % kChunkSize;
    }
    require(start + bytes <= kWindowSize, ENOMEM, "the context's queues would exceed 4 GiB");
    window_used_ = (start + bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
    return start;
}

void Context::release(Offset offset, size_t bytes) {
    const std::lock_guard lock(allocation_mutex_);
    free_blocks_.emplace(bytes, offset);
}

uint32_t Context::allocate_qp_number() {
    const std::lock_guard lock(allocation_mutex_);
    std::atomic<long>& held = queue_pairs_held[adapter_number(config())];
    long before = held;
    do {
        require(before < config().max_qp, ENOMEM, "the process holds max_qp queue pairs");
    } while (!held.compare_exchange_weak(before, before + 1));
    for (long peak = 0;
         peak <= before && !peak_queue_pairs.compare_exchange_weak(peak, before + 1);) {
    }
    for (;;) {
        const uint32_t index = slot().next_qp_index++ % kMaxQps;
        if (!qp_index_used_[index]) {
            qp_index_used_[index] = true;
            return engine_.slot_number() << kQpIndexBits | index;
        }
    }
}

void Context::release_qp_number(uint32_t number) {
    const std::lock_guard lock(allocation_mutex_);
    qp_index_used_[number % kMaxQps] = false;
    --queue_pairs_held[adapter_number(config())];
}

uint32_t Context::allocate_lkey() {
    constexpr uint32_t kTagMask = (1U << kKeyTagBits) - 1;
    constexpr size_t kQuarantine = 256;  // with the tag, a key returns after millions of others
    const std::lock_guard lock(allocation_mutex_);
    if (retired_lkeys_.size() < kQuarantine && regions_used_ < kMaxRegions) {
        // Tags differ between contexts, so that one peer's key does not open another's region.
        const uint32_t tag = 2 * (engine_.slot_number() + slot().tenants * kSlots);
        return regions_used_++ << kKeyTagBits | (tag & kTagMask);
    }
    require(!retired_lkeys_.empty(), ENOMEM, "max_mr regions exist");
    const uint32_t retired = retired_lkeys_.front();
    retired_lkeys_.pop_front();
    return (retired & ~kTagMask) | ((retired + 2) & kTagMask);
}

void Context::release_lkey(uint32_t lkey) {
    const std::lock_guard lock(allocation_mutex_);
    retired_lkeys_.push_back(lkey);
}

void UseCount::require_unused() const {
    require(count_ == 0, EBUSY, "other objects still use this one");
}

AddressHandle::AddressHandle(ibv_pd* domain, const ibv_ah_attr& address)
    : ibv_ah{domain->context, domain, Context::of(domain->context).new_handle()},
      route(Context::of(domain->context).port(address.port_num).resolve(address)) {
    ProtectionDomain::of(pd).users.add();
}

}  // namespace softhca
