#include "transport/mlx5_transport.hpp"

namespace ib_rma {
namespace {

// A control segment, a remote address and the most inline data, in whole blocks.
constexpr size_t longest_wqe(size_t max_inline) {
    return round_up(std::max<size_t>(36 + max_inline, 48 + 16 * kMaxSge), Mlx5QueuePair::kBlock);
}

ibv_wc_status status_of(uint8_t syndrome) {
    constexpr std::array<std::pair<uint8_t, ibv_wc_status>, 12> kStatuses{{
        {MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, IBV_WC_LOC_LEN_ERR},
        {MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, IBV_WC_LOC_QP_OP_ERR},
        {MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, IBV_WC_LOC_PROT_ERR},
        {MLX5_CQE_SYNDROME_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR},
        {MLX5_CQE_SYNDROME_BAD_RESP_ERR, IBV_WC_BAD_RESP_ERR},
        {MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR},
        {MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR, IBV_WC_REM_INV_REQ_ERR},
        {MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR},
        {MLX5_CQE_SYNDROME_REMOTE_OP_ERR, IBV_WC_REM_OP_ERR},
        {MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR, IBV_WC_RETRY_EXC_ERR},
        {MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR},
        {MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR, IBV_WC_REM_ABORT_ERR},
    }};
    for (const auto& [known, status] : kStatuses) {
        if (known == syndrome) {
            return status;
        }
    }
    return IBV_WC_GENERAL_ERR;
}

void expect(bool holds, const char* what) {
    if (!holds) {
        fail("libmlx5 made ", what);
    }
}

}  // namespace

Mlx5Interface::Mlx5Interface(const Adapter& adapter, const InterfaceConfig& config,
                             Mlx5InitObject init_object)
    : VerbsInterface(adapter, config, nullptr, Implementation::kMlx5), init_object_(init_object) {
    IB_RMA_ASSERT(!config.has_events);
    if (!has_thread_domain()) {
        fail("the driver has no thread domain, and so no doorbell register, to spare");
    }
    mlx5dv_cq queue{};
    mlx5dv_obj object{};
    object.cq = {cq(), &queue};
    this->init_object(object, MLX5DV_OBJ_CQ);
    // Of a 128-byte CQE, the second half is the one that matters.
    cqe_stride_ = queue.cqe_size / sizeof(mlx5_cqe64);
    auto* first = static_cast<mlx5_cqe64*>(queue.buf) + cqe_stride_ - 1;
    cqe_ = cqes_ = first;
    cqes_end_ = first + queue.cqe_cnt * cqe_stride_;
    cq_record_ = queue.dbrec;
    for (size_t entry = 0; entry < queue.cqe_cnt; ++entry) {
        first[entry * cqe_stride_].op_own |= MLX5_CQE_OWNER_MASK;
    }

    const uint32_t count = this->config().receive_buffers;
    if (count == 0) {
        return;
    }
    expect(srq() != nullptr, "no shared receive queue");
    mlx5dv_srq list{};
    object.srq = {srq(), &list};
    this->init_object(object, MLX5DV_OBJ_SRQ);
    expect(list.stride == sizeof(ReceiveWqe) && list.head == 0 && list.tail + 1 >= count,
           "a receive queue of an unknown shape");
    buffers_ = PinnedBuffer(adapter, size_t{count} * config.buffer_size);
    last_receive_ = receives_ = static_cast<ReceiveWqe*>(list.buf);
    srq_record_ = list.dbrec;
    for (uint32_t entry = 0; entry < count; ++entry) {
        receives_[entry].buffer = {htobe32(config.buffer_size), htobe32(buffers_.lkey()),
                                   htobe64(address_of(buffer_of(entry)))};
        if (entry != 0) {
            repost_entry(entry);
        }
    }
}

void Mlx5Interface::init_object(mlx5dv_obj object, uint64_t type) const {
    if (const int error = init_object_(&object, type); error != 0) {
        fail("mlx5dv_init_obj failed: ", errno_text(std::abs(error)));
    }
}

std::unique_ptr<QueuePair> Mlx5Interface::create_queue_pair(const PortAddress& /*peer*/) {
    return std::make_unique<Mlx5QueuePair>(*this);
}

// Anything but a receive that succeeded.
WorkCompletion Mlx5Interface::translate(const mlx5_cqe64& cqe) {
    const int opcode = cqe.op_own >> 4;
    WorkCompletion completion;
    completion.qpn = be32toh(cqe.sop_drop_qpn) & kMost24Bits;
    const uint16_t entry = be16toh(cqe.wqe_counter);
    if (opcode != MLX5_CQE_REQ) [[unlikely]] {
        if (opcode != MLX5_CQE_REQ_ERR && opcode != MLX5_CQE_RESP_ERR) {
            fail("an mlx5 adapter of ", host_name(), " wrote a completion of the unknown kind ",
                 opcode, ". Set MPIR_CVAR_CH4_IB_RMA_TRANSPORT=verbs, and report this.");
        }
        const auto* bytes = reinterpret_cast<const uint8_t*>(&cqe);
        completion.status = status_of(bytes[offsetof(mlx5_err_cqe, syndrome)]);
        completion.is_receive = opcode == MLX5_CQE_RESP_ERR;
        completion.buffer = entry;
        if (completion.is_receive || !signalling_.contains(completion.qpn)) {
            return completion;
        }
    }
    if (last_signalling_ == nullptr || last_signalling_->address().qpn != completion.qpn) {
        last_signalling_ = signalling_.at(completion.qpn);
    }
    const Mlx5QueuePair& qp = *last_signalling_;
    const size_t block = entry & (qp.sequences_.size() - 1);
    const auto flags = static_cast<uint8_t>(
        qp.begin_[block * Mlx5QueuePair::kBlock + offsetof(mlx5_wqe_ctrl_seg, fm_ce_se)]);
    if ((flags & MLX5_WQE_CTRL_CQ_UPDATE) != 0) {
        completion.is_signalled = true;
        completion.sequence =
            qp.newest_sequence_ - static_cast<uint16_t>(qp.newest_sequence_ - qp.sequences_[block]);
    }
    return completion;
}

bool Mlx5Interface::poll_one(WorkCompletion& completion) {
    const mlx5_cqe64* cqe = next_cqe();
    if (cqe == nullptr) {
        return false;
    }
    if (cqe->op_own >> 4 == MLX5_CQE_RESP_SEND) {
        completion = receive_of(*cqe);
        // The packet must outlive its CQE.
        if (std::byte* buffer = buffer_of(completion.buffer); completion.packet.data() != buffer) {
            completion.packet = {buffer, put_bytes(buffer, completion.packet)};
        }
    } else {
        completion = translate(*cqe);
    }
    consume_cqe();
    return true;
}

Mlx5QueuePair::Mlx5QueuePair(Mlx5Interface& interface)
    : VerbsQueuePair(interface), doorbell_(interface.doorbell_), interface_(interface) {
    mlx5dv_qp queues{};
    mlx5dv_obj object{};
    object.qp = {handle(), &queues};
    interface.init_object(object, MLX5DV_OBJ_QP);
    if (interface.register_ == nullptr) {
        interface.register_ = queues.bf.reg;
        doorbell_ = {address_of(queues.bf.reg), queues.bf.size};
    }
    expect(
        queues.bf.reg == interface.register_ && (address_of(queues.bf.reg) & queues.bf.size) == 0,
        "a queue pair with a doorbell register that is not its thread domain's");
    // So a full send queue needs no check of its own.
    const size_t longest = longest_wqe(max_inline_);
    expect(queues.sq.stride == kBlock &&
               queues.sq.wqe_cnt * kBlock >= longest * interface.send_depth(),
           "a send queue that is too short");
    implementation_ = Implementation::kMlx5;
    number_ = htobe32(address_.qpn << 8);
    record_ = &queues.dbrec[MLX5_SND_DBR];
    wqe_ = begin_ = static_cast<std::byte*>(queues.sq.buf);
    end_ = begin_ + queues.sq.wqe_cnt * kBlock;
    last_roomy_ = end_ - longest;
}

Mlx5QueuePair::~Mlx5QueuePair() {
    if (!sequences_.empty()) {
        interface_.signalling_.erase(address_.qpn);
        interface_.last_signalling_ = nullptr;
    }
}

// Not in the constructor, which may run on another thread.
void Mlx5QueuePair::begin_signalling() {
    interface_.signalling_[address_.qpn] = this;
    sequences_.resize((end_ - begin_) / kBlock);
}

int Mlx5QueuePair::post_chain(std::span<const WorkRequest> chain, uint32_t sequence,
                              bool signalled) {
    return post(static_cast<uint32_t>(chain.size()), sequence, signalled,
                [next = chain.data()]() mutable { return *next++; });
}

int Mlx5QueuePair::post_longer(Opcode opcode, std::span<const std::byte> data,
                               RemoteAddress remote) {
    const Sge piece{address_of(data.data()), static_cast<uint32_t>(data.size()), 0};
    return post(1, 0, false, [&] {
        return WorkRequest{
            opcode == Opcode::kSend ? opcode : Opcode::kWrite, true, {&piece, 1}, remote};
    });
}

void Mlx5QueuePair::copy_spilled(size_t blocks) {
    const std::span<const std::byte> wqe(spill(), blocks * kBlock);
    const size_t before_end = std::min<size_t>(wqe.size(), end_ - wqe_);
    put_bytes(wqe_, wqe.first(before_end));
    put_bytes(begin_, wqe.subspan(before_end));
}

}  // namespace ib_rma
