// The libibverbs calls that make, change and destroy objects, and those that deliver events.

#include <infiniband/verbs.h>

#include "softhca/entry_point.hpp"
#include "softhca/memory_region.hpp"
#include "softhca/queue_pair.hpp"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

using namespace softhca;

namespace {

template <typename Object, typename... Arguments>
Object* create(const char* call, ibv_context* context, Arguments&&... arguments) {
    Object* object = nullptr;
    status_of(call, [&] {
        Context::of(context).faults().require_working();
        object = new Object(std::forward<Arguments>(arguments)...);
        ++Context::of(context).counters().objects;
        ++live_objects;
    });
    return object;
}

template <typename Object, typename Handle>
int destroy(const char* call, Handle* handle) {
    Context& owner = Context::of(handle->context);
    if (owner.inherited()) {
        return 0;
    }
    return status_of(call, [&] {
        auto* object = static_cast<Object*>(handle);
        object->close();
        delete object;
        --owner.counters().objects;
        --live_objects;
    });
}

int unsupported(const char* call) {
    return refuse(call, EOPNOTSUPP, "softhca does not support this");
}

}  // namespace

extern "C" {

ibv_pd* ibv_alloc_pd(ibv_context* context) {
    return create<ProtectionDomain>(__func__, context, Context::of(context));
}

int ibv_dealloc_pd(ibv_pd* pd) {
    return destroy<ProtectionDomain>(__func__, pd);
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
    return create<MemoryRegion>("ibv_reg_mr", pd->context, pd, addr, length, iova, access);
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, size_t length, uint64_t iova, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
    return ibv_reg_mr_iova2(pd, addr, length, reinterpret_cast<uintptr_t>(addr), access);
}

int ibv_dereg_mr(ibv_mr* mr) {
    return destroy<MemoryRegion>(__func__, mr);
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
    return create<CompletionChannel>(__func__, context, Context::of(context));
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
    return destroy<CompletionChannel>(__func__, channel);
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
    return create<CompletionQueue>(__func__, context, Context::of(context), cqe, cq_context,
                                   channel, comp_vector);
}

int ibv_destroy_cq(ibv_cq* cq) {
    return destroy<CompletionQueue>(__func__, cq);
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
    const auto event = next_event(__func__, CompletionChannel::of(channel).events);
    if (!event) {
        return -1;
    }
    *cq = static_cast<ibv_cq*>(event->object);
    *cq_context = (*cq)->cq_context;
    return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
    if (cq->channel != nullptr) {
        CompletionChannel::of(cq->channel).events.acknowledge(cq, nevents);
    }
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
    return create<Srq>(__func__, pd->context, pd, *srq_init_attr);
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* srq_attr, int srq_attr_mask) {
    return status_of(__func__, [&] { Srq::of(srq).modify(*srq_attr, srq_attr_mask); });
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* srq_attr) {
    return status_of(__func__, [&] { *srq_attr = Srq::of(srq).attributes(); });
}

int ibv_destroy_srq(ibv_srq* srq) {
    return destroy<Srq>(__func__, srq);
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
    return create<QueuePair>(__func__, pd->context, pd, *qp_init_attr);
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
    if (Context::of(qp->context).inherited()) {
        return refuse(__func__, EACCES, "the queue pair belongs to the parent process");
    }
    return status_of(__func__, [&] { QueuePair::of(qp).modify(*attr, attr_mask); });
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int /*attr_mask*/, ibv_qp_init_attr* init_attr) {
    return status_of(__func__, [&] { QueuePair::of(qp).query(*attr, *init_attr); });
}

int ibv_query_qp_data_in_order(ibv_qp* qp, ibv_wr_opcode op, uint32_t flags) {
    return flags == 0 && op == IBV_WR_RDMA_WRITE && QueuePair::of(qp).writes_land_in_order() ? 1
                                                                                             : 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
    return destroy<QueuePair>(__func__, qp);
}

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
    return create<AddressHandle>(__func__, pd->context, pd, *attr);
}

int ibv_init_ah_from_wc(ibv_context* context, uint8_t port_num, ibv_wc* wc, ibv_grh* grh,
                        ibv_ah_attr* ah_attr) {
    return minus_one_on_failure(
        __func__, [&] { *ah_attr = Context::of(context).port(port_num).reply_address(*wc, grh); });
}

ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, uint8_t port_num) {
    ibv_ah_attr address{};
    if (ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &address) != 0) {
        return nullptr;
    }
    return ibv_create_ah(pd, &address);
}

int ibv_destroy_ah(ibv_ah* ah) {
    return destroy<AddressHandle>(__func__, ah);
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
    const auto next = next_event(__func__, Context::of(context).async_events());
    if (!next) {
        return -1;
    }
    event->event_type = static_cast<ibv_event_type>(next->type);
    if (next->type == IBV_EVENT_PORT_ERR) {
        event->element.port_num = static_cast<Port*>(next->object)->number();
    } else if (next->type == IBV_EVENT_CQ_ERR) {
        event->element.cq = static_cast<ibv_cq*>(next->object);
    } else if (next->type == IBV_EVENT_SRQ_LIMIT_REACHED) {
        event->element.srq = static_cast<ibv_srq*>(next->object);
    } else {
        event->element.qp = static_cast<ibv_qp*>(next->object);
    }
    return 0;
}

void ibv_ack_async_event(ibv_async_event* event) {
    const auto acknowledge = [](auto* object) {
        Context::of(object->context).async_events().acknowledge(object, 1);
    };
    if (event->event_type == IBV_EVENT_CQ_ERR) {
        acknowledge(event->element.cq);
    } else if (event->event_type == IBV_EVENT_SRQ_LIMIT_REACHED) {
        acknowledge(event->element.srq);
    } else if (event->event_type != IBV_EVENT_PORT_ERR &&
               event->event_type != IBV_EVENT_DEVICE_FATAL) {
        acknowledge(event->element.qp);
    }
}

// The real library would take softhca's objects for a provider's and crash, so the rest of the
// calls are refused here.

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* /*qp*/) {
    unsupported(__func__);
    return nullptr;
}

int ibv_rereg_mr(ibv_mr* /*mr*/, int /*flags*/, ibv_pd* /*pd*/, void* /*addr*/, size_t /*length*/,
                 int /*access*/) {
    unsupported(__func__);
    return IBV_REREG_MR_ERR_INPUT;
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* /*pd*/, uint64_t /*offset*/, size_t /*length*/, uint64_t /*iova*/,
                          int /*fd*/, int /*access*/) {
    unsupported(__func__);
    return nullptr;
}

int ibv_resize_cq(ibv_cq* /*cq*/, int /*cqe*/) {
    return unsupported(__func__);
}

int ibv_attach_mcast(ibv_qp* /*qp*/, const ibv_gid* /*gid*/, uint16_t /*lid*/) {
    return unsupported(__func__);
}

int ibv_detach_mcast(ibv_qp* /*qp*/, const ibv_gid* /*gid*/, uint16_t /*lid*/) {
    return unsupported(__func__);
}

int ibv_query_ece(ibv_qp* /*qp*/, ibv_ece* /*ece*/) {
    return unsupported(__func__);
}

int ibv_set_ece(ibv_qp* /*qp*/, ibv_ece* /*ece*/) {
    return unsupported(__func__);
}

}  // extern "C"
