#include "softhca/mlx5_queues.hpp"

#include <infiniband/mlx5dv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "softhca/report.hpp"

namespace softhca {
namespace {

iovec range_at(uint64_t address, size_t bytes) {
    return {reinterpret_cast<void*>(address), bytes};
}

// The kernel finishes each remote range before it starts on the next.
bool copy(long call, pid_t process, iovec local, std::span<const iovec> remote) {
    return syscall(call, process, &local, 1UL, remote.data(), remote.size(), 0UL) ==
           static_cast<long>(local.iov_len);
}

uint8_t syndrome(ibv_wc_status status) {
    switch (status) {
        case IBV_WC_LOC_LEN_ERR:
            return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
        case IBV_WC_LOC_QP_OP_ERR:
            return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
        case IBV_WC_LOC_PROT_ERR:
            return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
        case IBV_WC_WR_FLUSH_ERR:
            return MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
        case IBV_WC_REM_INV_REQ_ERR:
            return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
        case IBV_WC_REM_ACCESS_ERR:
            return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
        case IBV_WC_REM_OP_ERR:
            return MLX5_CQE_SYNDROME_REMOTE_OP_ERR;
        case IBV_WC_RETRY_EXC_ERR:
            return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
        case IBV_WC_RNR_RETRY_EXC_ERR:
            return MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
        default:
            return 0xff;  // libmlx5 calls what it does not know a general error
    }
}

uint8_t cqe_opcode(const ibv_wc& wc, bool receive) {
    if (wc.status != IBV_WC_SUCCESS) {
        return receive ? MLX5_CQE_RESP_ERR : MLX5_CQE_REQ_ERR;
    }
    if (!receive) {
        return MLX5_CQE_REQ;
    }
    if (wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
        return MLX5_CQE_RESP_WR_IMM;
    }
    return (wc.wc_flags & IBV_WC_WITH_IMM) != 0 ? MLX5_CQE_RESP_SEND_IMM : MLX5_CQE_RESP_SEND;
}

mlx5_cqe64 encode(const ibv_wc& wc, const CqeExtras& extras) {
    mlx5_cqe64 cqe{};
    cqe.srqn_uidx = htobe32(extras.user_index);
    cqe.sop_drop_qpn = htobe32(static_cast<uint32_t>(wc.wr_id >> 16) << 24 | wc.qp_num);
    cqe.wqe_counter = htobe16(static_cast<uint16_t>(wc.wr_id));
    cqe.op_own = cqe_opcode(wc, extras.receive) << 4;
    cqe.byte_cnt = htobe32(wc.byte_len);
    if (wc.status != IBV_WC_SUCCESS) {
        reinterpret_cast<uint8_t*>(&cqe)[offsetof(mlx5_err_cqe, syndrome)] = syndrome(wc.status);
    } else if (extras.receive) {
        const uint32_t has_grh = (wc.wc_flags & IBV_WC_GRH) != 0 ? 1 : 0;
        cqe.slid = htobe16(wc.slid);
        cqe.flags_rqpn = htobe32(has_grh << 28 | uint32_t{wc.sl} << 24 | wc.src_qp);
        cqe.imm_inval_pkey = wc.imm_data;
    }
    return cqe;
}

}  // namespace

bool has_room_for_cqe(pid_t owner, SharedCq& queue) {
    const auto has_room = [&] { return queue.tail - queue.head < queue.mlx5.entries; };
    if (queue.ignores_overrun || has_room()) {
        return true;
    }
    __be32 index = 0;
    if (copy(SYS_process_vm_readv, owner, {&index, sizeof index},
             std::array{range_at(queue.mlx5.record, sizeof index)})) {
        queue.head = queue.tail - ((queue.tail - be32toh(index)) & kCqIndexMask);
    }
    return has_room();
}

void write_cqe(pid_t owner, const Mlx5Buffer& buffer, uint32_t position, const ibv_wc& wc,
               const CqeExtras& extras) {
    constexpr size_t kMostInShortCqe = 32;
    // A long CQE is a short one with room for data before it.
    struct {
        std::array<char, kMostInCqe> data;
        mlx5_cqe64 cqe;
    } entry{{}, encode(wc, extras)};
    entry.cqe.op_own |= position / buffer.entries & MLX5_CQE_OWNER_MASK;
    if (extras.data.size() > kMostInShortCqe) {
        std::ranges::copy(extras.data, entry.data.begin());
        entry.cqe.op_own |= MLX5_INLINE_SCATTER_64;
    } else if (!extras.data.empty()) {
        std::ranges::copy(extras.data, reinterpret_cast<char*>(&entry.cqe));
        entry.cqe.op_own |= MLX5_INLINE_SCATTER_32;
    }
    // The last byte hands the entry to the program.
    const uint64_t address = buffer.address + uint64_t{position % buffer.entries} * buffer.stride;
    copy(
        SYS_process_vm_writev, owner,
        {reinterpret_cast<char*>(&entry + 1) - buffer.stride, buffer.stride},
        std::array{range_at(address, buffer.stride - 1), range_at(address + buffer.stride - 1, 1)});
}

Fetch fetch_receive(pid_t owner, SharedReceiveQueue& queue) {
    const Mlx5Buffer& buffer = queue.mlx5;
    if (buffer.entries == 0) {
        return Fetch::Empty;
    }
    // The record first: the WQE is valid only if the record had announced it.
    struct {
        std::array<__be32, 2> record;
        std::array<mlx5_wqe_data_seg, kMaxSge + 1> segments;
    } read{};
    const uint32_t index = queue.next % buffer.entries;
    const size_t bytes = std::min<size_t>(buffer.stride, sizeof read.segments);
    if (!copy(SYS_process_vm_readv, owner, {&read, sizeof read.record + bytes},
              std::array{range_at(buffer.record, sizeof read.record),
                         range_at(buffer.address + uint64_t{index} * buffer.stride, bytes)})) {
        return Fetch::Empty;
    }
    const auto unfetched = static_cast<uint16_t>(be32toh(read.record[MLX5_RCV_DBR]) - queue.tail);
    if (unfetched == 0) {
        return Fetch::Empty;
    }
    if (unfetched + (queue.tail - queue.head) > buffer.entries) {
        report(
            "process %d overran a receive queue: its doorbell record announces %u WQEs for %u "
            "entries",
            owner, unfetched, buffer.entries);
        return Fetch::Corrupt;
    }
    if (queue.linked && queue.next != index) {
        report("process %d linked WQE %u into an SRQ of %u entries", owner, queue.next,
               buffer.entries);
        return Fetch::Corrupt;
    }

    Receive& receive = queue.entry(queue.tail);
    receive.wr_id = wqe_id(queue.next++);
    receive.num_sge = 0;
    std::span segments(read.segments.data(), bytes / sizeof(mlx5_wqe_data_seg));
    if (queue.linked) {
        queue.next = be16toh(std::bit_cast<mlx5_wqe_srq_next_seg>(segments[0]).next_wqe_index);
        segments = segments.subspan(1);
    }
    const size_t most = (queue.stride - sizeof(Receive)) / sizeof(ibv_sge);
    for (const mlx5_wqe_data_seg& segment : segments.first(std::min(most, segments.size()))) {
        if (be32toh(segment.lkey) == MLX5_INVALID_LKEY) {
            break;
        }
        receive.sges()[receive.num_sge++] = {
            be64toh(segment.addr), segment_length(segment.byte_count), be32toh(segment.lkey)};
    }
    queue.unfetched = unfetched - 1;
    ++queue.tail;
    return Fetch::Done;
}

bool read_own_memory(std::span<const iovec> ranges, std::span<char> bytes) {
    return copy(SYS_process_vm_readv, getpid(), {bytes.data(), bytes.size()}, ranges);
}

}  // namespace softhca
