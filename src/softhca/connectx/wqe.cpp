#include "softhca/connectx/wqe.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "softhca/report.hpp"

namespace softhca::connectx {
namespace {

constexpr size_t kSegment = 16;

// Reads a WQE's segments in their order. A Refusal says what is wrong with them.
class Segments {
public:
    explicit Segments(const Wqe& wqe)
        : rest_(reinterpret_cast<const char*>(wqe.words().data()), wqe.head().bytes) {}

    bool empty() const { return rest_.empty(); }

    template <typename Segment>
    Segment peek(size_t bytes = sizeof(Segment)) const {
        Segment segment{};
        std::memcpy(&segment, first(bytes), bytes);
        return segment;
    }

    template <typename Segment>
    Segment take(size_t bytes = sizeof(Segment)) {
        const auto segment = peek<Segment>(bytes);
        skip(bytes);
        return segment;
    }

    // Returns the bytes that it skips.
    const char* skip(size_t bytes) {
        const char* start = first(bytes);
        rest_ = rest_.subspan((bytes + kSegment - 1) / kSegment * kSegment);
        return start;
    }

private:
    const char* first(size_t bytes) const {
        require(bytes <= rest_.size(), EINVAL, "its segments exceed the size that it states");
        return rest_.data();
    }

    std::span<const char> rest_;
};

ibv_wr_opcode verb_of(uint8_t opcode) {
    switch (opcode) {
        case MLX5_OPCODE_NOP:
            return kNop;
        case MLX5_OPCODE_SEND:
            return IBV_WR_SEND;
        case MLX5_OPCODE_SEND_IMM:
            return IBV_WR_SEND_WITH_IMM;
        case MLX5_OPCODE_RDMA_WRITE:
            return IBV_WR_RDMA_WRITE;
        case MLX5_OPCODE_RDMA_WRITE_IMM:
            return IBV_WR_RDMA_WRITE_WITH_IMM;
        case MLX5_OPCODE_RDMA_READ:
            return IBV_WR_RDMA_READ;
        case MLX5_OPCODE_ATOMIC_CS:
            return IBV_WR_ATOMIC_CMP_AND_SWP;
        case MLX5_OPCODE_ATOMIC_FA:
            return IBV_WR_ATOMIC_FETCH_AND_ADD;
        default:
            throw Refusal(EINVAL, "the model does not have its opcode");
    }
}

void read_control(Segments& segments, Request& request) {
    constexpr unsigned kFenceShift = 5;
    constexpr unsigned kFirstFullFence = 2;  // 1 waits only for changes to memory keys
    const auto control = segments.take<mlx5_wqe_ctrl_seg>();
    request.immediate = control.imm;
    request.flags = ((control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) != 0 ? IBV_SEND_SIGNALED : 0) |
                    ((control.fm_ce_se & MLX5_WQE_CTRL_SOLICITED) != 0 ? IBV_SEND_SOLICITED : 0) |
                    (control.fm_ce_se >> kFenceShift >= kFirstFullFence ? IBV_SEND_FENCE : 0);
}

void read_address_vector(Segments& segments, Request& request, const Connection& connection) {
    constexpr uint32_t kUseOwnQkey = 1U << 31;
    const bool extended =
        (be32toh(segments.peek<mlx5_wqe_av>(kSegment).dqp_dct) & MLX5_EXTENDED_UD_AV) != 0;
    const auto vector = segments.take<mlx5_wqe_av>(extended ? sizeof(mlx5_wqe_av) : kSegment);
    const bool roce = connection.port->config().link_layer == LinkLayer::Roce;
    const uint32_t routing = be32toh(vector.grh_gid_fl);
    ibv_ah_attr address{};
    address.dlid = be16toh(vector.rlid);
    address.sl = (vector.stat_rate_sl & 0xf) >> (roce ? 1 : 0);
    address.is_global = extended && (roce || (routing >> 30 & 1) != 0) ? 1 : 0;
    address.grh.sgid_index = routing >> 20;
    address.grh.hop_limit = vector.hop_limit;
    address.grh.traffic_class = vector.tclass;
    std::ranges::copy(vector.rgid, address.grh.dgid.raw);
    request.route = connection.port->resolve(address);
    request.remote_qp = be32toh(vector.dqp_dct) & k24Bits;
    const uint32_t qkey = be32toh(vector.key.qkey.qkey);
    request.qkey = (qkey & kUseOwnQkey) != 0 ? connection.attributes.qkey : qkey;
    request.dc_key = be64toh(vector.key.dc_key);
}

void read_remote_operands(Segments& segments, Request& request) {
    const auto remote = segments.take<mlx5_wqe_raddr_seg>();
    request.remote_address = be64toh(remote.raddr);
    request.rkey = be32toh(remote.rkey);
    if (request.is_atomic()) {
        const auto operands = segments.take<mlx5_wqe_atomic_seg>();
        const bool adds = request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
        request.compare_add = be64toh(adds ? operands.swap_add : operands.compare);
        request.swap = be64toh(operands.swap_add);
    }
}

// Inline segments and pointers may be mixed.
void read_data(Segments& segments, Request& request, char* inline_data) {
    while (!segments.empty()) {
        require(request.num_sge < kMaxSge, EINVAL, "it has more data segments than max_sge");
        ibv_sge sge{};
        const uint32_t count = be32toh(segments.peek<__be32>());
        if ((count & MLX5_INLINE_SEG) != 0) {
            require(!request.fetches(), EINVAL, "only sends and writes can have inline data");
            sge = {reinterpret_cast<uintptr_t>(inline_data), count & ~MLX5_INLINE_SEG, 0};
            const char* data = segments.skip(sizeof count + sge.length) + sizeof count;
            inline_data = std::copy_n(data, sge.length, inline_data);
            request.inline_sges |= 1U << request.num_sge;
        } else {
            const auto pointer = segments.take<mlx5_wqe_data_seg>();
            sge = {be64toh(pointer.addr), segment_length(pointer.byte_count),
                   be32toh(pointer.lkey)};
        }
        ++request.num_sge;
        request.sges().back() = sge;
        request.length += sge.length;
    }
}

}  // namespace

WqeHead::WqeHead(uint64_t word) {
    const uint64_t fields = be64toh(word);
    modifier = fields >> 56;
    index = fields >> 40;
    opcode = fields >> 32;
    qp_number = fields >> 8 & k24Bits;
    bytes = (fields & 0x3f) * kSegment;
}

Wqe::Wqe(const Mlx5Buffer& queue, uint16_t index) : index_(index) {
    // Volatile keeps this from becoming a call that sanitizers intercept.
    const auto* source = reinterpret_cast<const volatile uint64_t*>(queue.address);
    const size_t words_in_block = MLX5_SEND_WQE_BB / sizeof(uint64_t);
    const size_t mask = queue.entries * words_in_block - 1;
    words_[0] = source[index * words_in_block & mask];
    for (size_t word = 1, count = words().size(); word < count; ++word) {
        words_[word] = source[(index * words_in_block + word) & mask];
    }
}

void Wqe::decode(SendQueue& queue, const Connection& connection, Context& context,
                 uint32_t bytes_in_cqe) const {
    const WqeHead stated = head();
    Request& request = queue.vacant();
    request = {};
    request.wr_id = wqe_id(index_, stated.opcode);
    request.slots = stated.blocks();
    try {
        Segments segments(*this);
        read_control(segments, request);
        require(stated.index == index_, EINVAL, "it states another index");
        require(stated.qp_number == connection.qp_number, EINVAL, "it names another queue pair");
        require(stated.modifier == 0, EINVAL, "the model has no opcode modifiers");
        request.opcode = verb_of(stated.opcode);
        if (!request.is_nop()) {
            require(connection.reliable || request.is_send(), EINVAL, "UD can only send");
            require(!request.is_atomic() || context.config().atomics, EINVAL,
                    "the adapter has no atomic operations");
            if (!connection.has_one_peer()) {
                read_address_vector(segments, request, connection);
            }
            if (!request.is_send()) {
                read_remote_operands(segments, request);
            }
            read_data(segments, request, queue.inline_data(request));
        }
    } catch (const Refusal& refusal) {
        report("QP %#x: WQE %u is malformed: %s", connection.qp_number, index_, refusal.what());
        request.opcode = kNop;
        request.defect = "the WQE is malformed";
    }
    if (request.fetches() && request.has(IBV_SEND_SIGNALED) && request.length > 0 &&
        request.length <= bytes_in_cqe) {
        request.num_sge = request.inline_sges = 1;
        request.sges()[0] = {reinterpret_cast<uintptr_t>(queue.inline_data(request)),
                             static_cast<uint32_t>(request.length), 0};
    }
    queue.enqueue();
}

}  // namespace softhca::connectx
