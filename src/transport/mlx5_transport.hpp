// The seam on the queues of an mlx5 adapter. libmlx5 makes and connects them, and mlx5dv_init_obj
// tells where they lie. From then on only this code writes work queue entries (WQEs), rings
// doorbells and reads completion queue entries (CQEs). The formats are those of mlx5dv.h.
#pragma once

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include <unordered_map>

#include "base/assert.hpp"
#include "transport/device_barriers.hpp"
#include "transport/verbs_transport.hpp"

namespace ib_rma {

using Mlx5InitObject = decltype(&mlx5dv_init_obj);
class Mlx5QueuePair;

// The doorbell register of a thread domain, which no other thread's queue pairs share. It has two
// halves that must be used in turn. A whole WQE written there (BlueFlame) spares the adapter a
// read.
struct Mlx5Doorbell {
    uintptr_t half = 0;
    uintptr_t half_bytes = 0;  // 0 where the register is not write-combining
};

class Mlx5Interface final : public VerbsInterface {
public:
    // Throws if the driver has no thread domain to spare.
    Mlx5Interface(const Adapter& adapter, const InterfaceConfig& config, ibv_comp_channel* channel,
                  Mlx5InitObject init_object);

    std::unique_ptr<QueuePair> create_queue_pair(const PortAddress& peer) override;
    // Gives it a target, and lets it make initiators. Throws if the adapter has no DC.
    void open_dc(Mlx5CreateQp create_qp, AddressHandles& routes);
    std::unique_ptr<QueuePair> create_dc_initiator() override;
    bool add_receive_buffers(uint32_t count) override;
    void arm(Arming wanted) override;
    bool poll_one(WorkCompletion& completion) override;
    void repost(const WorkCompletion& receive) override { repost_entry(receive.buffer); }

    bool may_have_completions() const { return next_cqe() != nullptr; }
    template <class Take>
    bool poll(Take take) {
        const mlx5_cqe64* cqe = next_cqe();
        if (cqe == nullptr) {
            return false;
        }
        for (int left = kCompletionsPerPoll; cqe != nullptr;
             cqe = --left != 0 ? next_cqe() : nullptr) {
            const Consuming even_if_take_throws{*this};
            if (cqe->op_own >> 4 == MLX5_CQE_RESP_SEND) {
                const WorkCompletion receive = receive_of(*cqe);
                take(receive);
                repost_entry(receive.buffer);
            } else {
                const WorkCompletion other = translate(*cqe);
                take(other);
                if (other.is_receive) {
                    repost_entry(other.buffer);
                }
            }
        }
        return true;
    }

private:
    friend class Mlx5QueuePair;
    friend class Mlx5DcInitiator;
    struct Consuming {  // NOLINT(*-special-member-functions): never copied
        ~Consuming() { interface.consume_cqe(); }
        Mlx5Interface& interface;
    };
    struct ReceiveWqe {
        mlx5_wqe_srq_next_seg link;
        mlx5_wqe_data_seg buffer;
    };

    // The adapter writes a CQE's owner bit last, and inverts it with each lap.
    const mlx5_cqe64* next_cqe() const {
        const uint8_t op_own = __atomic_load_n(&cqe_->op_own, __ATOMIC_RELAXED);
        if (((op_own ^ lap_) & MLX5_CQE_OWNER_MASK) != 0) {
            return nullptr;
        }
        order_loads_from_device();
        return cqe_;
    }
    void advance_cqe() {
        cqe_ += cqe_stride_;
        if (cqe_ == cqes_end_) [[unlikely]] {
            cqe_ = cqes_;
            lap_ ^= MLX5_CQE_OWNER_MASK;
        }
    }
    void consume_cqe() {
        advance_cqe();
        release_to_device();
        *cq_record_ = htobe32(++consumed_ & kMost24Bits);
    }
    // A short packet is in the CQE instead of its buffer, or in the 64 bytes before it.
    WorkCompletion receive_of(const mlx5_cqe64& cqe) const {
        const uint16_t entry = be16toh(cqe.wqe_counter);
        const std::byte* data = (cqe.op_own & MLX5_INLINE_SCATTER_32) != 0
                                    ? reinterpret_cast<const std::byte*>(&cqe)
                                : (cqe.op_own & MLX5_INLINE_SCATTER_64) != 0
                                    ? reinterpret_cast<const std::byte*>(&cqe - 1)
                                    : buffer_of(entry);
        return {true, false,
                0,    be32toh(cqe.sop_drop_qpn) & kMost24Bits,
                0,    {data, be32toh(cqe.byte_cnt)},
                entry};
    }
    WorkCompletion translate(const mlx5_cqe64& cqe);
    std::byte* buffer_of(size_t entry) const {
        return to_pointer(be64toh(receives_[entry].buffer.addr));
    }
    // The receive queue is a linked list whose last entry is never posted. Each entry keeps its own
    // buffer, so the one that was last is posted, and this one takes its place.
    void repost_entry(uint64_t entry) {
        std::exchange(last_receive_, receives_ + entry)->link.next_wqe_index = htobe16(entry);
        release_to_device();
        *srq_record_ = htobe32(++receives_posted_);
    }
    void add_slab(PinnedBuffer slab, uint32_t count);
    void disown_completions(uint32_t qpn) override;
    CreatedQueuePair create_dci() const;
    const mlx5_wqe_av& address_vector_of(const PortAddress& port) const;
    void init_object(mlx5dv_obj object, uint64_t type) const;

    mlx5_cqe64* cqe_ = nullptr;
    uint8_t lap_ = 0;
    uint32_t consumed_ = 0;
    size_t cqe_stride_ = 1;
    mlx5_cqe64* cqes_ = nullptr;
    const mlx5_cqe64* cqes_end_ = nullptr;
    volatile uint32_t* cq_record_ = nullptr;  // the consumer index, and then the last arming
    volatile uint64_t* cq_doorbell_ = nullptr;
    uint32_t cq_number_ = 0;

    std::vector<PinnedBuffer> slabs_;
    uint32_t entries_ = 0;  // of the receive queue that have a buffer
    ReceiveWqe* receives_ = nullptr;
    ReceiveWqe* last_receive_ = nullptr;
    uint16_t receives_posted_ = 0;
    volatile uint32_t* srq_record_ = nullptr;

    Mlx5Doorbell doorbell_;
    void* register_ = nullptr;  // set with the first queue pair
    Mlx5InitObject init_object_;
    std::unordered_map<uint32_t, Mlx5QueuePair*> signalling_;  // by number
    Mlx5QueuePair* last_signalling_ = nullptr;
    std::array<std::byte, kMaxInline + MLX5_SEND_WQE_BB> spill_{};

    Mlx5CreateQp create_qp_ = nullptr;  // these are for DC
    AddressHandles* routes_ = nullptr;
    SharedReceiveQueue empty_srq_;  // a target needs one, even for RDMA alone
    QueuePairHandle dct_;
};

class Mlx5QueuePair : public VerbsQueuePair {
public:
    static constexpr size_t kBlock = MLX5_SEND_WQE_BB;

    explicit Mlx5QueuePair(Mlx5Interface& interface);
    Mlx5QueuePair(const Mlx5QueuePair&) = delete;
    Mlx5QueuePair& operator=(const Mlx5QueuePair&) = delete;
    ~Mlx5QueuePair() override;

    std::span<const std::byte> send_queue() const { return {begin_, end_}; }

    int post_chain(std::span<const WorkRequest> chain, uint32_t sequence, bool signalled) override;

    template <class Next>
    int post(uint32_t count, uint32_t sequence, bool signalled, Next next) {
        const std::byte* wqe = nullptr;
        size_t blocks = 0;
        for (uint32_t left = count; left != 0; --left) {
            const bool signals = signalled && left == 1;
            if (signals) {
                remember(sequence);
            }
            wqe = wqe_;
            blocks = append(next(), signals);
        }
        ring(wqe, blocks, count == 1);
        return 0;
    }
    int post_inline(Opcode opcode, std::span<const std::byte> data, RemoteAddress remote) {
        // A message of up to 8 bytes is the commonest, and always fits one block.
        constexpr size_t kShort = 3 * sizeof(uint64_t);
        if (data.size() != kShort) {
            return post_longer(opcode, data, remote);
        }
        const Sge piece{address_of(data.data()), kShort, 0};
        return post(1, 0, false, [&] { return WorkRequest{opcode, true, {&piece, 1}, remote}; });
    }

protected:
    // Of another type than RC, whose WQEs are longer by so much.
    Mlx5QueuePair(Mlx5Interface& interface, CreatedQueuePair created, size_t address_bytes);

    const Mlx5Interface& interface() const { return interface_; }
    const std::byte* next_wqe() const { return wqe_; }

    [[gnu::always_inline]] size_t append(const WorkRequest& work, bool signals,
                                         const mlx5_wqe_av* target = nullptr) {
        constexpr size_t kMostInlineInBlock = kBlock - 2 * kSegment - sizeof(uint32_t);
        const bool is_one_block = target == nullptr && work.local.size() == 1 &&
                                  (!work.is_inline || work.local[0].length <= kMostInlineInBlock);
        const bool may_wrap = !is_one_block && wqe_ > last_roomy_;
        const size_t blocks = write_wqe(may_wrap ? spill() : wqe_, work, signals, target);
        if (may_wrap) [[unlikely]] {
            copy_spilled(blocks);
        }
        advance(blocks);
        return blocks;
    }
    // `wqe` is the last of those that are new.
    [[gnu::always_inline]] void ring(const std::byte* wqe, size_t blocks, bool is_alone) {
        using Vector [[gnu::vector_size(16), gnu::may_alias]] = uint64_t;
        order_stores_for_device();
        *record_ = htobe32(index_);
        flush_write_combining();
        const Mlx5Doorbell doorbell = doorbell_;
        if (is_alone && blocks * kBlock <= doorbell.half_bytes) [[likely]] {
            // Whole blocks in ascending order, so that each leaves as one write.
            auto* to = reinterpret_cast<volatile Vector*>(to_pointer(doorbell.half));
            for (size_t block = 0; block != blocks; ++block) {
                const auto* from = reinterpret_cast<const Vector*>(wqe);
#pragma GCC unroll 4
                for (size_t part = 0; part != kBlock / sizeof(Vector); ++part) {
                    *to++ = from[part];
                }
                wqe = wqe + kBlock != end_ ? wqe + kBlock : begin_;
            }
        } else {
            uint64_t control = 0;
            std::memcpy(&control, wqe, sizeof(control));
            *reinterpret_cast<volatile uint64_t*>(to_pointer(doorbell.half)) = control;
        }
        flush_write_combining();
        doorbell_.half = doorbell.half ^ doorbell.half_bytes;
    }
    // A CQE tells only where its WQE began.
    void remember(uint32_t sequence) {
        if (sequences_.empty()) [[unlikely]] {
            begin_signalling();
        }
        sequences_[static_cast<size_t>(wqe_ - begin_) / kBlock] = static_cast<uint16_t>(sequence);
        newest_sequence_ = sequence;
    }

private:
    friend class Mlx5Interface;
    static constexpr size_t kSegment = 16;

    void take_over_queue(size_t address_bytes);

    template <class Segment>
    static std::byte* put(std::byte* place, const Segment& segment) {
        std::memcpy(place, &segment, sizeof(segment));
        return place + sizeof(segment);
    }
    static uint32_t code_of(Opcode opcode) {
        switch (opcode) {
            case Opcode::kWrite:
                return MLX5_OPCODE_RDMA_WRITE;
            case Opcode::kSend:
                return MLX5_OPCODE_SEND;
            case Opcode::kRead:
                return MLX5_OPCODE_RDMA_READ;
            case Opcode::kCompareSwap:
                return MLX5_OPCODE_ATOMIC_CS;
            default:
                return MLX5_OPCODE_ATOMIC_FA;
        }
    }

    // Into contiguous memory. Returns its size in blocks.
    [[gnu::always_inline]] size_t write_wqe(std::byte* wqe, const WorkRequest& work, bool signals,
                                            const mlx5_wqe_av* target) const {
        std::byte* next = wqe + sizeof(mlx5_wqe_ctrl_seg);
        if (target != nullptr) {
            next = put(next, *target);
        }
        if (work.opcode != Opcode::kSend) {
            next = put(next, htobe64(work.remote.address));
            next = put(next, htobe64(uint64_t{work.remote.rkey} << 32));
        }
        if (work.opcode >= Opcode::kCompareSwap) {
            const bool adds = work.opcode == Opcode::kFetchAdd;
            next = put(next, htobe64(adds ? work.compare_or_add : work.swap));
            next = put(next, htobe64(adds ? 0 : work.compare_or_add));
        }
        if (work.is_inline) {
            const Sge& piece = work.local.front();
            next = put(next, htobe32(piece.length | MLX5_INLINE_SEG));
            next = put_bytes(next, {to_pointer(piece.address), piece.length});
        } else {
            for (const Sge& piece : work.local) {
                IB_RMA_ASSERT(piece.length != 0);  // which would mean 2 GiB
                next = put(next, htobe32(piece.length & ~MLX5_INLINE_SEG));
                next = put(next, htobe32(piece.lkey));
                next = put(next, htobe64(piece.address));
            }
        }
        const auto segments = static_cast<uint32_t>((next - wqe + kSegment - 1) / kSegment);
        next = put(wqe, htobe32(uint32_t{index_} << 8 | code_of(work.opcode)));
        next = put(next, number_ | htobe32(segments));
        put(next, htobe64(signals ? uint64_t{MLX5_WQE_CTRL_CQ_UPDATE} << 32 : 0) |
                      htobe64(work.is_solicited ? uint64_t{MLX5_WQE_CTRL_SOLICITED} << 32 : 0));
        return (segments * kSegment + kBlock - 1) / kBlock;
    }
    void advance(size_t blocks) {
        index_ += blocks;
        wqe_ += blocks * kBlock;
        if (wqe_ >= end_) [[unlikely]] {
            wqe_ -= end_ - begin_;
        }
    }
    void begin_signalling();
    int post_longer(Opcode opcode, std::span<const std::byte> data, RemoteAddress remote);
    // Where a WQE that might run past the queue's end is written first.
    std::byte* spill() const {
        return interface_.spill_.data();
    }
    void copy_spilled(size_t blocks);

    std::byte* wqe_ = nullptr;  // the next
    uint16_t index_ = 0;        // of its block, counted without wrapping
    uint32_t number_ = 0;       // of the queue pair, as it lies in a WQE
    volatile uint32_t* record_ = nullptr;
    Mlx5Doorbell& doorbell_;
    std::byte* begin_ = nullptr;
    std::byte* end_ = nullptr;
    const std::byte* last_roomy_ = nullptr;  // with room for the longest WQE before the end
    Mlx5Interface& interface_;
    std::vector<uint16_t> sequences_;  // by block
    uint32_t newest_sequence_ = 0;
};

}  // namespace ib_rma
