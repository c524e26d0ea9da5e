// The libibverbs calls that find, open and describe devices.

#include <endian.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "softhca/context.hpp"
#include "softhca/device_node.hpp"
#include "softhca/entry_point.hpp"
#include "softhca/queue_pair.hpp"

#undef ibv_query_port

using namespace softhca;

namespace {

Device& device_of(ibv_device* device) {
    return *static_cast<Device*>(device);
}

// Callers may have been built with a shorter or a longer structure than ours.
template <typename Value>
void copy_out(void* destination, size_t size, const Value& value) {
    std::memset(destination, 0, size);
    std::memcpy(destination, &value, std::min(size, sizeof value));
}

int query_port(ibv_context* context, uint8_t port, ibv_port_attr* attributes, size_t size) {
    return status_of("ibv_query_port", [&] {
        Context& opened = Context::of(context);
        const bool link_lost = opened.faults().ports_down() || opened.faults().fatal();
        copy_out(attributes, size, opened.port(port).attributes(link_lost));
        // The headers that we build against may lack this field.
        constexpr size_t kActiveSpeedEx = 52;
        if (size > kActiveSpeedEx) {
            copy_out(reinterpret_cast<char*>(attributes) + kActiveSpeedEx, size - kActiveSpeedEx,
                     opened.port(port).config().speed.lane_code);
        }
    });
}

int query_device(ibv_context* context, const ibv_query_device_ex_input* /*input*/,
                 ibv_device_attr_ex* attributes, size_t size) {
    ibv_device_attr_ex result{};
    result.orig_attr = device_of(context->device).attributes();
    result.device_cap_flags_ex = result.orig_attr.device_cap_flags;
    result.phys_port_cnt_ex = result.orig_attr.phys_port_cnt;
    return status_of("ibv_query_device_ex", [&] { copy_out(attributes, size, result); });
}

// Null for an empty entry.
const ibv_gid_entry* find_gid(ibv_context* context, unsigned port, unsigned index) {
    const std::vector<ibv_gid_entry>& gids = Context::of(context).port(port).gids();
    require(index < kGidTableLength, EINVAL, "the index is beyond the GID table");
    return index < gids.size() ? &gids[index] : nullptr;
}

// A post that is to fail refuses its first request.
template <typename Work>
int injected_refusal(const char* call, Work* work, Work** bad_work) {
    const int error = injected_failure(call);
    if (error != 0) {
        *bad_work = work;
    }
    return error;
}

// Out of line, so that an idle poll needs no stack frame.
[[gnu::noinline]] int poll_or_fail(CompletionQueue& queue, int most, ibv_wc* results) {
    const int error = count_call("ibv_poll_cq", queue.empty());
    return error != 0 ? -error : queue.poll(most, results);
}

// verbs.h reaches these through the context and not through symbols.
void install_operations(Context& opened) {
    opened.query_port = query_port;
    opened.query_device_ex = query_device;
    ibv_context_ops& operations = opened.context.ops;
    operations.poll_cq = [](ibv_cq* cq, int most, ibv_wc* results) {
        CompletionQueue& queue = CompletionQueue::of(cq);
        return failure_is_planned() ? poll_or_fail(queue, most, results)
                                    : queue.poll(most, results);
    };
    operations.req_notify_cq = [](ibv_cq* cq, int solicited_only) {
        return status_of("ibv_req_notify_cq",
                         [&] { CompletionQueue::of(cq).arm(solicited_only != 0); });
    };
    operations.post_send = [](ibv_qp* qp, ibv_send_wr* work, ibv_send_wr** bad_work) {
        const int error = injected_refusal("ibv_post_send", work, bad_work);
        return error != 0 ? error : QueuePair::of(qp).post_send(work, bad_work);
    };
    operations.post_recv = [](ibv_qp* qp, ibv_recv_wr* work, ibv_recv_wr** bad_work) {
        const int error = injected_refusal("ibv_post_recv", work, bad_work);
        return error != 0 ? error : QueuePair::of(qp).post_receive(work, bad_work);
    };
    operations.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* work, ibv_recv_wr** bad_work) {
        const int error = injected_refusal("ibv_post_srq_recv", work, bad_work);
        return error != 0 ? error : Srq::of(srq).queue().post(work, bad_work);
    };
}

}  // namespace

// The device list names only the adapters that exist.
bool softhca::has_device_node(unsigned /*index*/) {
    return true;
}

extern "C" {

ibv_device** ibv_get_device_list(int* num_devices) {
    ibv_device** list = nullptr;
    size_t count = 0;
    adopt_failure_plan();
    report_failure(__func__, [&] {
        const std::vector<AdapterConfig> adapters = configured_adapters();
        list = new ibv_device* [adapters.size() + 1] {};
        for (; count < adapters.size(); ++count) {
            list[count] = new Device(adapters[count]);
        }
    });
    if (num_devices != nullptr) {
        *num_devices = static_cast<int>(count);
    }
    return list;
}

void ibv_free_device_list(ibv_device** list) {
    for (ibv_device** device = list; device != nullptr && *device != nullptr; ++device) {
        device_of(*device).release();
    }
    delete[] list;
}

const char* ibv_get_device_name(ibv_device* device) {
    return device->name;
}

__be64 ibv_get_device_guid(ibv_device* device) {
    return adapter_guid(device_of(device).config);
}

int ibv_get_device_index(ibv_device* device) {
    return static_cast<int>(device_of(device).config.index);
}

ibv_context* ibv_open_device(ibv_device* device) {
    ibv_context* context = nullptr;
    report_failure(__func__, [&] {
        auto* opened = new Context(device_of(device));
        install_operations(*opened);
        context = &opened->context;
        ++live_objects;
    });
    return context;
}

int ibv_close_device(ibv_context* context) {
    if (injected_failure(__func__) != 0) {
        return -1;
    }
    Device& device = device_of(context->device);
    if (!Context::of(context).inherited()) {
        delete &Context::of(context);
        device.release();
        --live_objects;
    }
    return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
    return status_of(__func__, [&] { *device_attr = device_of(context->device).attributes(); });
}

int ibv_query_port(ibv_context* context, uint8_t port_num, _compat_ibv_port_attr* port_attr) {
    return query_port(context, port_num, reinterpret_cast<ibv_port_attr*>(port_attr),
                      offsetof(ibv_port_attr, port_cap_flags2));
}

// Newer than the libibverbs that we build against. The unit is 100 Mbit/s.
int ibv_query_port_speed(ibv_context* context, uint32_t port_num, uint64_t* port_speed) {
    return status_of(__func__, [&] {
        *port_speed = Context::of(context).port(port_num).config().speed.megabits / 100;
    });
}

int ibv_query_gid(ibv_context* context, uint8_t port_num, int index, ibv_gid* gid) {
    return minus_one_on_failure(__func__, [&] {
        const ibv_gid_entry* entry = find_gid(context, port_num, index);
        *gid = entry != nullptr ? entry->gid : ibv_gid{};
    });
}

int _ibv_query_gid_ex(ibv_context* context, uint32_t port_num, uint32_t gid_index,
                      ibv_gid_entry* entry, uint32_t flags, size_t entry_size) {
    const ibv_gid_entry* found = nullptr;
    const int error = status_of(__func__, [&] {
        require(flags == 0, EINVAL, "unknown flags");
        found = find_gid(context, port_num, gid_index);
    });
    if (found == nullptr) {
        return error != 0 ? error : ENODATA;
    }
    copy_out(entry, entry_size, *found);
    return 0;
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t max_entries,
                             uint32_t flags, size_t entry_size) {
    const Context& opened = Context::of(context);
    size_t count = 0;
    const int error = status_of(__func__, [&] {
        require(flags == 0, EINVAL, "unknown flags");
        for (size_t port = 1; port <= opened.config().ports.size(); ++port) {
            for (const ibv_gid_entry& entry : opened.port(port).gids()) {
                require(count < max_entries, EINVAL, "the array is too short");
                copy_out(reinterpret_cast<char*>(entries) + entry_size * count++, entry_size,
                         entry);
            }
        }
    });
    return error != 0 ? -error : static_cast<ssize_t>(count);
}

// Private to rdma-core, whose ibv_devinfo calls it. The type is 1 for RoCE v2 and otherwise 0.
int ibv_query_gid_type(ibv_context* context, uint8_t port_num, unsigned index, unsigned* type) {
    return minus_one_on_failure(__func__, [&] {
        const ibv_gid_entry* entry = find_gid(context, port_num, index);
        *type = entry != nullptr && entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? 1 : 0;
    });
}

int ibv_query_pkey(ibv_context* context, uint8_t port_num, int index, __be16* pkey) {
    return minus_one_on_failure(__func__, [&] {
        const std::vector<uint16_t>& pkeys = Context::of(context).port(port_num).config().pkeys;
        require(static_cast<size_t>(index) < pkeys.size(), EINVAL, "no such pkey index");
        *pkey = htobe16(pkeys[index]);
    });
}

int ibv_get_pkey_index(ibv_context* context, uint8_t port_num, __be16 pkey) {
    int index = -1;
    status_of(__func__, [&] {
        const std::vector<uint16_t>& pkeys = Context::of(context).port(port_num).config().pkeys;
        const auto found = std::ranges::find(pkeys, be16toh(pkey));
        require(found != pkeys.end(), ENOENT, "the port does not have this pkey");
        index = static_cast<int>(found - pkeys.begin());
    });
    return index;
}

// Transfers follow the parent's addresses, so a fork needs no preparation.
int ibv_fork_init() {
    adopt_failure_plan();
    return injected_failure(__func__);
}

}  // extern "C"
