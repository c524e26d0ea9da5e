// The driver's files: the device node and the descriptors that deliver events.

#include "softhca/connectx/driver.hpp"

#include <fcntl.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/mlx5-abi.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "softhca/entry_point.hpp"

namespace softhca::connectx {
namespace {

constinit std::array<std::atomic<Driver*>, 65536> drivers{};  // by descriptor
constinit std::atomic<int> highest_fd{0};

void adopt(int fd, Driver* driver) {
    require(static_cast<size_t>(fd) < drivers.size(), EMFILE, "too many files are open");
    drivers[fd] = driver;
    for (int highest = highest_fd;
         highest < fd && !highest_fd.compare_exchange_weak(highest, fd);) {
    }
}

// The send queues hold decoded WQEs, whose inline data only the size of a WQE limits.
AdapterConfig with_largest_wqes(AdapterConfig adapter) {
    adapter.max_inline = kLargestWqe;
    return adapter;
}

template <typename Description>
ssize_t deliver(const Description& description, void* buffer) {
    std::memcpy(buffer, &description, sizeof description);
    return sizeof description;
}

}  // namespace

ib_uverbs_attr* Command::find(uint16_t id) const {
    const auto found = std::ranges::find(attributes_, id, &ib_uverbs_attr::attr_id);
    return found != attributes_.end() ? &*found : nullptr;
}

void Command::copy_in(uint16_t id, void* part, size_t size) const {
    if (const ib_uverbs_attr* attribute = find(id)) {
        const bool in_place = attribute->len <= sizeof attribute->data;
        std::memcpy(part, in_place ? &attribute->data : reinterpret_cast<void*>(attribute->data),
                    std::min<size_t>(size, attribute->len));
    }
}

void Command::copy_out(uint16_t id, const void* part, size_t size) const {
    if (ib_uverbs_attr* attribute = find(id)) {
        std::memset(reinterpret_cast<void*>(attribute->data), 0, attribute->len);
        std::memcpy(reinterpret_cast<void*>(attribute->data), part,
                    std::min<size_t>(size, attribute->len));
        attribute->flags |= UVERBS_ATTR_F_VALID_OUTPUT;
    }
}

Driver::Driver(const AdapterConfig& adapter, int fd)
    : device_(with_largest_wqes(adapter)), fd_(fd) {
    std::snprintf(device_.name, sizeof device_.name, "mlx5_%u", adapter.index);
    adopt(fd, this);
}

// As the kernel does, this destroys what the program has left.
Driver::~Driver() {
    for (const int fd : {fd_, async_fd_.load()}) {
        if (of(fd) == this) {
            drivers[fd] = nullptr;
        }
    }
    for (const auto& [fd, handle] : channel_handles_) {
        drivers[fd] = nullptr;
    }
    if (!context_) {
        return;
    }
    doorbells_.reset();
    const auto clear = [](auto&... tables) {
        ((std::ranges::for_each(tables, [](auto& entry) { entry.second.object->close(); }),
          tables.clear()),
         ...);
    };
    clear(qps_, srqs_, cqs_, channels_, addresses_, regions_, domains_);
    --live_objects;
}

Driver* Driver::of(int fd) {
    return static_cast<size_t>(fd) < drivers.size() ? drivers[fd].load() : nullptr;
}

void Driver::close(int fd) {
    Driver* driver = drivers[fd].exchange(nullptr);
    if (driver == nullptr || (driver->context_ && driver->context_->inherited())) {
        return;
    }
    if (fd == driver->fd_) {
        delete driver;
        return;
    }
    const std::lock_guard lock(driver->mutex_);
    if (fd == driver->async_fd_) {
        driver->async_fd_ = -1;
    } else if (const auto channel = driver->channel_handles_.extract(fd)) {
        status_of("close", [&] { driver->destroy(driver->channels_, channel.mapped()); });
    }
}

long Driver::hold_all(bool held) {
    long executed = 0;
    for (int fd = 0; fd <= highest_fd; ++fd) {
        Driver* driver = of(fd);
        if (driver != nullptr && driver->fd_ == fd && driver->doorbells_ &&
            !driver->context_->inherited()) {
            executed += driver->doorbells_->hold(held);
        }
    }
    return executed;
}

// A descriptor for the program to read and close.
int Driver::share(int fd) {
    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) {
        throw system_failure("cannot open an event file");
    }
    adopt(copy, this);
    return copy;
}

// Of the newer methods, it has only those without which libibverbs would drop relaxed ordering.
// For the others, libibverbs falls back on the older commands.
int Driver::ioctl(ib_uverbs_ioctl_hdr& request) {
    const Command command(request);
    const auto is = [&](uint16_t object, uint16_t method) {
        return request.object_id == object && request.method_id == method;
    };
    if (is(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE)) {
        return context_ ? invoke(command)
                        : ENOSPC;  // which tells libibverbs that the method exists
    }
    if (is(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT)) {
        // libmlx5 asks for DEVX first, and then does without.
        if (command.get<mlx5_ib_alloc_ucontext_req_v2>(UVERBS_ATTR_UHW_IN).flags != 0) {
            return EPERM;
        }
        adopt_failure_plan();
        return report_failure("ibv_open_device", [&] { get_context(command); });
    }
    if (is(UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC) && context_) {
        return status_of("opening the event file", [&] {
            async_fd_ = share(context_->async_events().fd());
            command.find(UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE)->data = async_fd_;
        });
    }
    return EPROTONOSUPPORT;
}

void Driver::get_context(const Command& command) {
    const auto wanted = command.get<mlx5_ib_alloc_ucontext_req_v2>(UVERBS_ATTR_UHW_IN);
    require(!context_, EINVAL, "the file has a context");
    require(wanted.num_low_latency_bfregs < wanted.total_num_bfregs &&
                wanted.total_num_bfregs <= kDynamicRegisters,
            EINVAL, "MLX5_TOTAL_UUARS or MLX5_NUM_LOW_LAT_UUARS is out of range");
    context_.emplace(device_);
    ++live_objects;
    doorbells_.emplace(*context_);
    // From now on the node is the file of doorbells, so mmap needs no stand-in. One would not do:
    // UCX's memory hooks go round it.
    if (dup3(doorbells_->file(), fd_, O_CLOEXEC) < 0) {
        throw system_failure("cannot open the doorbell pages");
    }
    register_users_.resize(wanted.total_num_bfregs);
    shared_registers_ = wanted.total_num_bfregs - wanted.num_low_latency_bfregs;

    mlx5_ib_alloc_ucontext_resp granted{};
    granted.response_length = sizeof granted;
    granted.qp_tab_size = kMaxQps;
    granted.bf_reg_size = kRegisterBytes;
    granted.tot_bfregs = wanted.total_num_bfregs;
    granted.num_dyn_bfregs = kDynamicRegisters;
    granted.log_uar_size = std::countr_zero(static_cast<unsigned>(getpagesize()));
    granted.num_uars_per_page = 1;
    granted.cache_line_size = kCacheLine;
    granted.max_sq_desc_sz = kLargestWqe;
    granted.max_rq_desc_sz = kMaxSge * sizeof(mlx5_wqe_data_seg);
    granted.max_send_wqebb = granted.max_recv_wr = granted.max_srq_recv_wr = kMaxQueueDepth;
    granted.num_ports = config().ports.size();
    granted.cqe_version = 1;
    granted.cmds_supp_uhw =
        MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | MLX5_USER_CMDS_SUPP_UHW_CREATE_AH;
    command.put(UVERBS_ATTR_UHW_OUT, granted);
    command.put(UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, uint32_t{1});
    command.put(UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT,
                uint64_t{IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS});
}

ssize_t Driver::read(int fd, void* buffer, size_t size) {
    EventQueue* queue = nullptr;
    if (fd == async_fd_) {
        queue = size >= sizeof(ib_uverbs_async_event_desc) ? &context_->async_events() : nullptr;
    } else if (const std::lock_guard lock(mutex_);
               channel_handles_.contains(fd) && size >= sizeof(ib_uverbs_comp_event_desc)) {
        queue = &channels_[channel_handles_[fd]].object->events;
    }
    if (queue == nullptr) {
        errno = EINVAL;
        return -1;
    }
    const auto event =
        next_event(fd == async_fd_ ? "ibv_get_async_event" : "ibv_get_cq_event", *queue);
    if (!event) {
        return -1;
    }
    // The object cannot be destroyed before we acknowledge; after that, libibverbs keeps it.
    const auto note = [&](void* events, std::atomic<uint32_t> Events::*counter) {
        const uint64_t handle = static_cast<Events*>(events)->user_handle;
        ++(static_cast<Events*>(events)->*counter);
        queue->acknowledge(event->object, 1);
        return handle;
    };
    if (fd != async_fd_) {
        return deliver(ib_uverbs_comp_event_desc{note(
                           static_cast<ibv_cq*>(event->object)->cq_context, &Events::completions)},
                       buffer);
    }
    ib_uverbs_async_event_desc description{0, static_cast<uint32_t>(event->type), 0};
    if (event->type == IBV_EVENT_PORT_ERR) {
        description.element = static_cast<Port*>(event->object)->number();
    } else if (event->type == IBV_EVENT_CQ_ERR) {
        description.element =
            note(static_cast<ibv_cq*>(event->object)->cq_context, &Events::asynchronous);
    } else if (event->type == IBV_EVENT_SRQ_LIMIT_REACHED) {
        description.element =
            note(static_cast<ibv_srq*>(event->object)->srq_context, &Events::asynchronous);
    } else if (event->type != IBV_EVENT_DEVICE_FATAL) {
        description.element =
            note(static_cast<ibv_qp*>(event->object)->qp_context, &Events::asynchronous);
    }
    return deliver(description, buffer);
}

}  // namespace softhca::connectx
