#include "transport/mlx5_transport.hpp"

#include "memory/locked_memory.hpp"
#include "transport/mlx5_dc_initiator.hpp"

namespace ib_rma {
namespace {

// A control segment, a target's address, a remote address and the most inline data, in whole
// blocks.
constexpr size_t longest_wqe(size_t address_bytes, size_t max_inline) {
    return round_up(address_bytes + std::max<size_t>(36 + max_inline, 48 + 16 * kMaxSge),
                    Mlx5QueuePair::kBlock);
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
                             ibv_comp_channel* channel, Mlx5InitObject init_object)
    : VerbsInterface(adapter, config, channel, Implementation::kMlx5), init_object_(init_object) {
    if (!has_thread_domain()) {
        fail("the driver has no thread domain, and so no doorbell register, to spare");
    }
    mlx5dv_cq queue{};
    mlx5dv_obj object{};
    object.cq = {cq().get(), &queue};
    this->init_object(object, MLX5DV_OBJ_CQ);
    // Of a 128-byte CQE, the second half is the one that matters.
    cqe_stride_ = queue.cqe_size / sizeof(mlx5_cqe64);
    auto* first = static_cast<mlx5_cqe64*>(queue.buf) + cqe_stride_ - 1;
    cqe_ = cqes_ = first;
    cqes_end_ = first + queue.cqe_cnt * cqe_stride_;
    cq_record_ = queue.dbrec;
    cq_doorbell_ = static_cast<uint64_t*>(queue.cq_uar) + MLX5_CQ_DOORBELL / sizeof(uint64_t);
    cq_number_ = queue.cqn;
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
    expect(list.stride == sizeof(ReceiveWqe) && list.head == 0 &&
               list.tail + 1 >= this->config().most_receive_buffers,
           "a receive queue of an unknown shape");
    last_receive_ = receives_ = static_cast<ReceiveWqe*>(list.buf);
    srq_record_ = list.dbrec;
    add_slab({adapter, size_t{count} * config.buffer_size}, count);
}

bool Mlx5Interface::add_receive_buffers(uint32_t count) {
    count = std::min(count, config().most_receive_buffers - entries_);
    PinnedBuffer slab = try_pin(adapter(), size_t{count} * config().buffer_size);
    if (!slab) {
        return false;
    }
    add_slab(std::move(slab), count);
    return true;
}

void Mlx5Interface::add_slab(PinnedBuffer slab, uint32_t count) {
    const PinnedBuffer& memory = slabs_.emplace_back(std::move(slab));
    const uint32_t size = config().buffer_size;
    for (size_t buffer = 0; buffer < count; ++buffer, ++entries_) {
        receives_[entries_].buffer = {htobe32(size), htobe32(memory.lkey()),
                                      htobe64(address_of(memory.data()) + buffer * size)};
        if (entries_ != 0) {
            repost_entry(entries_);
        }
    }
    receive_buffers_ = entries_ - 1;
}

// The adapter ignores an arming whose two-bit sequence number has already had its event, and raises
// one at once if a completion of the kind lies beyond the index.
void Mlx5Interface::arm(Arming wanted) {
    if (!cq().begin_arming(wanted)) {
        return;
    }
    const uint32_t command =
        (cq().events_taken() & 3) << 28 | (consumed_ & kMost24Bits) |
        (wanted == Arming::kSolicited ? MLX5_CQ_DB_REQ_NOT_SOL : MLX5_CQ_DB_REQ_NOT);
    cq_record_[1] = htobe32(command);
    flush_write_combining();
    *cq_doorbell_ = htobe64(uint64_t{command} << 32 | cq_number_);
    flush_write_combining();
}

void Mlx5Interface::disown_completions(uint32_t qpn) {
    const auto start = std::pair(cqe_, lap_);
    for (; next_cqe() != nullptr; advance_cqe()) {
        if ((be32toh(cqe_->sop_drop_qpn) & kMost24Bits) == qpn) {
            cqe_->sop_drop_qpn |= htobe32(kNoQueuePair);
        }
    }
    std::tie(cqe_, lap_) = start;
}

void Mlx5Interface::init_object(mlx5dv_obj object, uint64_t type) const {
    if (const int error = init_object_(&object, type); error != 0) {
        fail("mlx5dv_init_obj failed: ", errno_text(std::abs(error)));
    }
}

std::unique_ptr<QueuePair> Mlx5Interface::create_queue_pair(const PortAddress& /*peer*/) {
    return std::make_unique<Mlx5QueuePair>(*this);
}

void Mlx5Interface::open_dc(Mlx5CreateQp create_qp, AddressHandles& routes) {
    if (srq() == nullptr) {
        empty_srq_ = adapter().create_srq(1);
    }
    dct_ = adapter().create_dc_target(create_qp, cq().get(), empty_srq_ ? empty_srq_.get() : srq(),
                                      config().dc_key);
    dc_target_ = dct_->qp_num;
    create_qp_ = create_qp;
    routes_ = &routes;
}

std::unique_ptr<QueuePair> Mlx5Interface::create_dc_initiator() {
    return dct_ ? std::make_unique<Mlx5DcInitiator>(*this) : nullptr;
}

CreatedQueuePair Mlx5Interface::create_dci() const {
    return adapter().create_dc_initiator(create_qp_, queue_pair_config(),
                                         timeout_code(config().peer_timeout));
}

const mlx5_wqe_av& Mlx5Interface::address_vector_of(const PortAddress& port) const {
    if (!dc_reaches(adapter().address(), port)) {
        fail("DC was tried from ", adapter().describe(), " to a port of another MTU or subnet (",
             to_string(port), "). Report this.");
    }
    mlx5dv_ah route{};
    mlx5dv_obj object{};
    object.ah = {routes_->to(port), &route};
    init_object(object, MLX5DV_OBJ_AH);
    return *route.av;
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
        if (completion.is_receive) {
            return completion;
        }
    }
    if (last_signalling_ == nullptr || last_signalling_->address().qpn != completion.qpn) {
        const auto known = signalling_.find(completion.qpn);
        if (known == signalling_.end()) [[unlikely]] {
            return completion;  // it never signalled, or has gone
        }
        last_signalling_ = known->second;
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
    take_over_queue(0);
}

Mlx5QueuePair::Mlx5QueuePair(Mlx5Interface& interface, CreatedQueuePair created,
                             size_t address_bytes)
    : VerbsQueuePair(interface, std::move(created)),
      doorbell_(interface.doorbell_),
      interface_(interface) {
    take_over_queue(address_bytes);
}

void Mlx5QueuePair::take_over_queue(size_t address_bytes) {
    mlx5dv_qp queues{};
    mlx5dv_obj object{};
    object.qp = {handle(), &queues};
    interface_.init_object(object, MLX5DV_OBJ_QP);
    if (interface_.register_ == nullptr) {
        interface_.register_ = queues.bf.reg;
        doorbell_ = {address_of(queues.bf.reg), queues.bf.size};
    }
    expect(
        queues.bf.reg == interface_.register_ && (address_of(queues.bf.reg) & queues.bf.size) == 0,
        "a queue pair with a doorbell register that is not its thread domain's");
    // So a full send queue needs no check of its own.
    const size_t longest = longest_wqe(address_bytes, max_inline_);
    expect(queues.sq.stride == kBlock &&
               queues.sq.wqe_cnt * kBlock >= longest * interface_.send_depth(),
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

// Not in the constructor, since many a queue pair never needs it.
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
