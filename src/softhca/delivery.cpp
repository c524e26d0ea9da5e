#include "softhca/delivery.hpp"

#include <sched.h>

#include <algorithm>
#include <cinttypes>
#include <utility>

#include "softhca/completion_queue.hpp"
#include "softhca/memory_region.hpp"
#include "softhca/receive_queue.hpp"
#include "softhca/report.hpp"

namespace softhca {
namespace {

using Direction = Transfer::Direction;

bool pkeys_match(uint16_t left, uint16_t right) {
    constexpr uint16_t kFullMember = 0x8000;
    return ((left ^ right) & ~kFullMember) == 0 && ((left | right) & kFullMember) != 0;
}

unsigned remote_access(const Request& request) {
    if (request.is_atomic()) {
        return IBV_ACCESS_REMOTE_ATOMIC;
    }
    return request.is_read() ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
}

void explain_denied_access(pid_t peer, int error) {
    static std::atomic<bool> explained{false};
    if (!explained.exchange(true)) {
        errno = error;
        report(
            "%s. softhca needs process_vm_readv and process_vm_writev: run all processes as one "
            "user, from one softhca command, with kernel.yama.ptrace_scope at most 1, and in a "
            "container allow these calls (--cap-add SYS_PTRACE)",
            system_failure("cannot reach the memory of process " + std::to_string(peer)).what());
    }
}

}  // namespace

void set_failure(const Connection& connection, Request& request, ibv_wc_status status,
                 const char* reason) {
    request.status = status;
    if (verbose()) {
        report("QP %#x, wr_id %#" PRIx64 ", opcode %d, %" PRIu64 " bytes: %s: %s",
               connection.qp_number, request.wr_id, request.opcode, request.length,
               ibv_wc_status_str(status), reason);
    }
}

Delivery::Delivery(Context& context, Connection& connection, Random& random, uint32_t qp_number,
                   Window& window)
    : context_(context),
      connection_(connection),
      random_(random),
      qp_number_(qp_number),
      window_(window),
      slot_(context.fabric().slot(slot_of(qp_number))),
      gate_(slot_.gate),
      alive_(slot_.has_tenant()),
      qp_(window.tables().qps[qp_number % kMaxQps]),
      transfer_(context, slot_.pid) {}

Delivery::Outcome Delivery::submit(Request& request) {
    if (pending_count_ == pending_.size() && !finish()) {
        return Outcome::Failed;
    }
    if (request.is_nop()) {
        return request.defect == nullptr ? Outcome::Taken
                                         : fail(request, IBV_WC_LOC_QP_OP_ERR, request.defect);
    }
    Buffers local;
    if (!gather(request, local)) {
        return Outcome::Failed;
    }
    silence_ = reason_for_silence(request);
    if (silence_ != nullptr) {
        return Outcome::NoAnswer;
    }
    if (connection_.reliable) {
        const ibv_mtu mtu = connection_.attributes.path_mtu;
        if (mtu != qp_.mtu && request.length > mtu_bytes(std::min(mtu, qp_.mtu))) {
            return reject(request, IBV_WC_REM_INV_REQ_ERR, "the two ends differ in path_mtu");
        }
        if (!connection_.dynamic && qp_.state == IBV_QPS_RTR &&
            !std::exchange(qp_.established, true)) {
            raise(IBV_EVENT_COMM_EST);
        }
    }
    const Fetch receive = request.takes_receive() ? find_receive() : Fetch::Done;
    if (receive == Fetch::Empty) {
        silence_ = "no receive is posted";
        return Outcome::NoReceive;
    }
    if (receive == Fetch::Corrupt) {
        return reject_receive(request, IBV_WC_LOC_QP_OP_ERR, "the receive queue is corrupt");
    }
    return request.is_send() ? deliver_message(request, local) : access_memory(request, local);
}

void Delivery::serve_overdue(Request& request) {
    request.overdue = false;
    Buffers local;
    if (!alive_ || link_is_cut() || qp_.state == IBV_QPS_RESET) {
        fail(request, IBV_WC_RETRY_EXC_ERR, "the responder went away during the read");
    } else if (gather(request, local)) {
        access_memory(request, local);
        finish();
    }
}

bool Delivery::place_early(Request& request, bool relaxed_only) {
    if (slot_.data_in_order || reason_for_silence(request) != nullptr ||
        (qp_.access & IBV_ACCESS_REMOTE_WRITE) == 0 || qp_.mtu != connection_.attributes.path_mtu) {
        return false;
    }
    if (relaxed_only && (window_.tables().regions[request.rkey >> kKeyTagBits].access &
                         IBV_ACCESS_RELAXED_ORDERING) == 0) {
        return false;
    }
    const Translation target =
        translate(window_.tables(), qp_.pd, request.rkey, request.remote_address, request.length,
                  IBV_ACCESS_REMOTE_WRITE);
    Buffers local;
    if (target.fault != nullptr || !gather(request, local)) {
        request.status = IBV_WC_SUCCESS;
        return false;
    }
    transfer_.add_scattered(local.all(), target.address, request.length, random_);
    return finish();
}

const char* Delivery::reason_for_silence(const Request& request) {
    if (!alive_) {
        return "the destination's process has ended or closed its device";
    }
    if (link_is_cut()) {
        return "a fault has cut the link";
    }
    if (qp_.state != IBV_QPS_RTR && qp_.state != IBV_QPS_RTS) {
        return "the destination QP does not exist, or is not in RTR or RTS";
    }
    const Route& route = route_of(request);
    if (route.destination != qp_.port) {
        return "the LID or GID does not lead to the destination QP's port";
    }
    if (qp_.type != (connection_.dynamic    ? kDcTarget
                     : connection_.reliable ? IBV_QPT_RC
                                            : IBV_QPT_UD)) {
        return "the destination QP is of another type";
    }
    if (!pkeys_match(connection_.pkey, qp_.pkey)) {
        return "the partition keys do not match";
    }
    if (!connection_.reliable) {
        if (request.qkey != qp_.qkey) {
            return "the Q_Key is wrong";
        }
        return request.length > mtu_bytes(qp_.mtu) ? "the destination's MTU is too small" : nullptr;
    }
    if (qp_.gid_type != route.gid_type) {
        return "the two ends use different RoCE versions";
    }
    if (connection_.dynamic) {
        return request.dc_key != qp_.dc_key ? "the DC key is wrong" : nullptr;
    }
    if (qp_.peer_qp != connection_.qp_number || qp_.peer_port != route.source) {
        return "the destination QP is connected to another";
    }
    return qp_.expected_psn != connection_.psn ? "sq_psn is not the destination's rq_psn" : nullptr;
}

bool Delivery::gather(Request& request, Buffers& local) {
    const PortConfig& port = connection_.port->config();
    if (request.length > (connection_.reliable ? port.max_msg_size : mtu_bytes(port.mtu))) {
        fail(request, IBV_WC_LOC_LEN_ERR, "longer than max_msg_sz, or a datagram than the MTU");
        return false;
    }
    if (request.is_atomic() && request.length != sizeof(uint64_t)) {
        fail(request, IBV_WC_LOC_LEN_ERR, "an atomic operation needs a buffer of 8 bytes");
        return false;
    }
    if (!connection_.reliable && request.route.global) {
        header_ = routing_header(request.route, request.length);
        local.add(reinterpret_cast<uintptr_t>(&header_), kGrhBytes);
    }
    uint32_t inline_sges = request.inline_sges;
    for (const ibv_sge& sge : request.sges()) {
        Translation buffer{sge.addr, nullptr};
        if ((inline_sges & 1) == 0 && sge.length > 0) {
            buffer = translate(context_.window().tables(), connection_.pd, sge.lkey, sge.addr,
                               sge.length, request.fetches() ? IBV_ACCESS_LOCAL_WRITE : 0);
        }
        if (buffer.fault != nullptr) {
            fail(request, IBV_WC_LOC_PROT_ERR, buffer.fault);
            return false;
        }
        local.add(buffer.address, sge.length);
        inline_sges >>= 1;
    }
    return true;
}

Fetch Delivery::find_receive() {
    SharedReceiveQueue& queue = receives();
    const auto look = [&] {
        if (queue.tail - queue.head > receives_taken_) {
            return Fetch::Done;
        }
        return queue.mlx5 ? fetch_receive(slot_.pid, queue) : Fetch::Empty;
    };
    if (const Fetch found = look(); found != Fetch::Empty || !connection_.reliable) {
        return found;
    }
    const uint32_t own_slot = context_.engine().slot_number();
    slot_.waiting_senders[own_slot / 64] |= uint64_t{1} << own_slot % 64;
    queue.starved = true;
    return look();  // the owner may have posted before it could see the flag
}

Delivery::Outcome Delivery::deliver_message(Request& request, Buffers& local) {
    // A datagram's payload starts after the room for a routing header, whether or not it has one.
    const uint64_t end = request.length + (connection_.reliable ? 0 : kGrhBytes);
    const uint64_t start = connection_.reliable || request.route.global ? 0 : kGrhBytes;
    SharedReceiveQueue& queue = receives();
    Receive& receive = queue.entry(queue.head + receives_taken_);
    Buffers remote;
    uint64_t covered = 0;
    for (const ibv_sge& sge : std::span(receive.sges(), receive.num_sge)) {
        const uint64_t used = std::min<uint64_t>(sge.length, end - covered);
        if (used == 0) {
            continue;
        }
        const Translation buffer =
            translate(window_.tables(), queue.pd, sge.lkey, sge.addr, used, IBV_ACCESS_LOCAL_WRITE);
        if (buffer.fault != nullptr) {
            return reject_receive(request, IBV_WC_LOC_PROT_ERR, buffer.fault);
        }
        const uint64_t skipped = std::min(used, start - std::min(start, covered));
        remote.add(buffer.address + skipped, used - skipped);
        covered += used;
    }
    if (covered < end) {
        return reject_receive(request, IBV_WC_LOC_LEN_ERR, "the receive buffer is too short");
    }
    if (request.length > 0 && request.length <= qp_.bytes_in_cqe &&
        read_own_memory(local.all(), {pending_[pending_count_].data.data(), request.length})) {
        return take(request, true);
    }
    size_t offset = 0;
    for (const iovec& range : remote.all()) {
        transfer_.add(Direction::Out, local.all(), offset,
                      reinterpret_cast<uintptr_t>(range.iov_base), range.iov_len);
        offset += range.iov_len;
    }
    return take(request);
}

Delivery::Outcome Delivery::access_memory(Request& request, Buffers& local) {
    const unsigned access = remote_access(request);
    if ((qp_.access & access) == 0) {
        return reject(request, IBV_WC_REM_INV_REQ_ERR, "the responder's qp_access_flags forbid it");
    }
    if (request.fetches() &&
        std::min<uint32_t>(++reads_, connection_.attributes.max_rd_atomic) > qp_.read_depth) {
        return reject(request, IBV_WC_REM_INV_REQ_ERR,
                      "more reads and atomics at once than the responder's max_dest_rd_atomic");
    }
    if (request.length == 0 || request.placed) {
        return take(request);  // neither key nor address is looked at
    }
    if (request.is_atomic() && request.remote_address % sizeof(uint64_t) != 0) {
        return reject(request, IBV_WC_REM_INV_REQ_ERR, "the address is not a multiple of 8");
    }
    const Translation target = translate(window_.tables(), qp_.pd, request.rkey,
                                         request.remote_address, request.length, access);
    if (target.fault != nullptr) {
        return reject(request, IBV_WC_REM_ACCESS_ERR, target.fault);
    }
    if (request.is_atomic()) {
        return apply_atomic(request, local, target.address);
    }
    if (request.is_read()) {
        transfer_.add_words(Direction::In, local.all(), 0, target.address,
                            request.overdue ? 0 : request.length);
    } else if (slot_.data_in_order) {
        transfer_.add_in_order(local.all(), target.address, request.length);
    } else if (slot_.adversarial || context_.config().adversarial) {
        transfer_.add_scattered(local.all(), target.address, request.length, random_);
    } else {
        transfer_.add_words(Direction::Out, local.all(), 0, target.address, request.length);
    }
    return take(request);
}

// A read and then a write, as over PCIe: only the same adapter's atomics are kept out in between.
Delivery::Outcome Delivery::apply_atomic(Request& request, Buffers& local, uint64_t address) {
    if (!finish()) {
        return Outcome::Failed;
    }
    uint64_t before = 0;
    uint64_t after = 0;
    {
        auto& units = context_.fabric().directory().atomic_units;
        const std::lock_guard unit(units[slot_.adapter % units.size()]);
        transfer_.add_words(Direction::In, std::array{iovec{&before, sizeof before}}, 0, address,
                            sizeof before);
        transfer_.run();
        if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
            after = before + request.compare_add;
        } else {
            after = before == request.compare_add ? request.swap : before;
        }
        const bool adversarial = context_.config().adversarial;
        if (adversarial && random_.chance(0.125)) {
            sched_yield();
        }
        if (after != before || adversarial) {
            transfer_.add_words(Direction::Out, std::array{iovec{&after, sizeof after}}, 0, address,
                                sizeof after);
            transfer_.run();
        }
    }
    if (transfer_.error() == 0) {
        // Volatile keeps this from becoming a call that sanitizers intercept.
        const auto* result = reinterpret_cast<const char*>(&before);
        for (const iovec& range : local.all()) {
            std::copy_n(result, range.iov_len, static_cast<volatile char*>(range.iov_base));
            result += range.iov_len;
        }
    }
    return take(request);
}

Delivery::Outcome Delivery::take(Request& request, bool in_cqe) {
    Pending& pending = pending_[pending_count_++];
    pending.request = &request;
    pending.end = transfer_.bytes_added();
    pending.in_cqe = in_cqe;
    receives_taken_ += request.takes_receive() ? 1 : 0;
    if (connection_.has_one_peer()) {
        qp_.expected_psn = connection_.psn = (connection_.psn + 1) & k24Bits;
    }
    return Outcome::Taken;
}

bool Delivery::finish() {
    transfer_.run();
    receives_taken_ = 0;
    const bool delivers = pending_count_ > 0;
    for (const Pending& pending : std::span(pending_.data(), std::exchange(pending_count_, 0))) {
        if (pending.end > transfer_.bytes_copied()) {
            fail_transfer(*pending.request);
            break;
        }
        if (context_.config().stats && !pending.request->overdue) {
            context_.counters().bytes += pending.request->length;
        }
        if (pending.request->takes_receive()) {
            complete_receive(*pending.request, IBV_WC_SUCCESS,
                             {pending.data.data(), pending.in_cqe ? pending.request->length : 0});
        }
    }
    if (delivers) {
        slot_.prompt();
    }
    return transfer_.error() == 0;
}

void Delivery::complete_receive(const Request& request, ibv_wc_status status,
                                std::span<const char> data) {
    SharedReceiveQueue& queue = receives();
    const uint64_t wr_id = queue.entry(queue.head++).wr_id;
    ibv_wc wc = failed_completion(wr_id, status, qp_number_);
    if (status == IBV_WC_SUCCESS) {
        const Route& route = route_of(request);
        wc.opcode = request.is_send() ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM;
        wc.byte_len = request.length + (connection_.reliable ? 0 : kGrhBytes);
        wc.src_qp = connection_.qp_number;
        wc.slid = lid_of(route.source);
        wc.sl = route.service_level;
        wc.wc_flags = !connection_.reliable && route.global ? IBV_WC_GRH : 0;
        if (request.has_immediate()) {
            wc.wc_flags |= IBV_WC_WITH_IMM;
            wc.imm_data = request.immediate;
        }
    }
    complete(slot_, window_.at<SharedCq>(qp_.receive_cq), {wc, queue.freed, 1},
             request.has(IBV_SEND_SOLICITED), {qp_.user_index, true, data});
    if (const uint32_t limit = queue.limit;
        limit != 0 && queue.tail - queue.head + queue.unfetched < limit) {
        queue.limit = 0;
        queue.limit_reached = true;
        slot_.announce_async_event();
    }
}

Delivery::Outcome Delivery::fail(Request& request, ibv_wc_status status, const char* reason) {
    set_failure(connection_, request, status, reason);
    return Outcome::Failed;
}

// False for a DC target, which only drops the connection, and goes on serving other initiators.
bool Delivery::break_responder() {
    if (!connection_.dynamic) {
        qp_.state = IBV_QPS_ERR;
    }
    return !connection_.dynamic;
}

// The responder refuses a request.
Delivery::Outcome Delivery::reject(Request& request, ibv_wc_status status, const char* reason) {
    if (!finish()) {
        return Outcome::Failed;
    }
    if (break_responder()) {
        raise(status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR);
    }
    return fail(request, status, reason);
}

// The responder's receive is at fault, and completes with `status`. A corrupt queue has none.
Delivery::Outcome Delivery::reject_receive(Request& request, ibv_wc_status status,
                                           const char* reason) {
    if (!finish()) {
        return Outcome::Failed;
    }
    const bool is_broken = break_responder();
    if (receives().head != receives().tail) {
        complete_receive(request, status);
    } else if (is_broken) {
        raise(IBV_EVENT_QP_FATAL);
    }
    slot_.announce_async_event();
    if (!connection_.reliable) {
        silence_ = reason;
        return Outcome::NoAnswer;
    }
    return fail(request, status == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR,
                reason);
}

void Delivery::fail_transfer(Request& request) {
    if (transfer_.error() == ESRCH) {
        if (connection_.reliable) {
            fail(request, IBV_WC_RETRY_EXC_ERR, "the destination's process has ended");
        }
        return;
    }
    if (transfer_.error() != EFAULT) {
        explain_denied_access(slot_.pid, transfer_.error());
        fail(request, IBV_WC_GENERAL_ERR, "the kernel refused the copy");
        return;
    }
    // Hardware would go on using the pinned pages, unnoticed, so this is worth a word.
    Buffers local;
    const bool local_is_sound = !transfer_.failed_locally() && gather(request, local) &&
                                std::ranges::all_of(local.all(), [&](const iovec& range) {
                                    return can_pin(reinterpret_cast<uintptr_t>(range.iov_base),
                                                   range.iov_len, request.fetches());
                                });
    report("QP %#x: registered memory of process %d has been unmapped or protected",
           connection_.qp_number, local_is_sound ? slot_.pid : getpid());
    if (!local_is_sound) {
        fail(request, IBV_WC_LOC_PROT_ERR, "the buffer is gone");
        return;
    }
    if (break_responder()) {
        raise(IBV_EVENT_QP_ACCESS_ERR);
    }
    if (connection_.reliable) {
        fail(request, IBV_WC_REM_ACCESS_ERR, "the responder's buffer is gone");
    }
}

void Delivery::raise(ibv_event_type event) {
    qp_.events |= 1U << event;
    slot_.announce_async_event();
}

}  // namespace softhca
