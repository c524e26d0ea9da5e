/* The inline entries of CH4's netmod interface that the glue implements out of line, as
 * MPIDI_IB_RMA_<name> with the same parameters. MPICH generates the prototypes of the entries
 * that it never inlines, in ib_rma_noinline.h.
 *
 * A row is ENTRY(result type, name, parameters, arguments). */
#ifndef IB_RMA_ENTRIES_H_INCLUDED
#define IB_RMA_ENTRIES_H_INCLUDED

#include "ib_rma_collectives.h"

/* clang-format off */

/* What MPICH needs even when it is configured with --enable-ch4-am-only. */
#define MPIDI_IB_RMA_BASIC_ENTRIES(ENTRY)                                                         \
    ENTRY(int, progress, (int vci, int* made_progress), (vci, made_progress))                     \
    ENTRY(int, comm_get_gpid,                                                                     \
          (MPIR_Comm* comm_ptr, int idx, uint64_t* gpid_ptr, bool is_remote),                     \
          (comm_ptr, idx, gpid_ptr, is_remote))                                                   \
    ENTRY(int, am_send_hdr,                                                                       \
          (int rank, MPIR_Comm* comm, int handler_id, const void* am_hdr, MPI_Aint am_hdr_sz,     \
           int src_vci, int dst_vci),                                                             \
          (rank, comm, handler_id, am_hdr, am_hdr_sz, src_vci, dst_vci))                          \
    ENTRY(int, am_isend,                                                                          \
          (int rank, MPIR_Comm* comm, int handler_id, const void* am_hdr, MPI_Aint am_hdr_sz,     \
           const void* data, MPI_Aint count, MPI_Datatype datatype, int src_vci, int dst_vci,     \
           MPIR_Request* sreq),                                                                   \
          (rank, comm, handler_id, am_hdr, am_hdr_sz, data, count, datatype, src_vci, dst_vci,    \
           sreq))                                                                                 \
    ENTRY(int, am_send_hdr_reply,                                                                 \
          (MPIR_Comm* comm, int src_rank, int handler_id, const void* am_hdr, MPI_Aint am_hdr_sz, \
           int src_vci, int dst_vci),                                                             \
          (comm, src_rank, handler_id, am_hdr, am_hdr_sz, src_vci, dst_vci))                      \
    ENTRY(int, am_isend_reply,                                                                    \
          (MPIR_Comm* comm, int src_rank, int handler_id, const void* am_hdr, MPI_Aint am_hdr_sz, \
           const void* data, MPI_Aint count, MPI_Datatype datatype, int src_vci, int dst_vci,     \
           MPIR_Request* sreq),                                                                   \
          (comm, src_rank, handler_id, am_hdr, am_hdr_sz, data, count, datatype, src_vci,         \
           dst_vci, sreq))                                                                        \
    ENTRY(MPIDIG_recv_data_copy_cb, am_get_data_copy_cb, (uint32_t attr), (attr))                 \
    ENTRY(MPI_Aint, am_hdr_max_sz, (void), ())                                                    \
    ENTRY(MPI_Aint, am_eager_limit, (void), ())                                                   \
    ENTRY(MPI_Aint, am_eager_buf_limit, (void), ())                                               \
    ENTRY(bool, am_check_eager,                                                                   \
          (MPI_Aint am_hdr_sz, MPI_Aint data_sz, const void* data, MPI_Aint count,                \
           MPI_Datatype datatype, MPIR_Request* sreq),                                            \
          (am_hdr_sz, data_sz, data, count, datatype, sreq))

#define MPIDI_IB_RMA_P2P_ENTRIES(ENTRY)                                                           \
    ENTRY(int, mpi_isend,                                                                         \
          (const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag,             \
           MPIR_Comm* comm, int attr, MPIDI_av_entry_t* addr, MPIR_Request** req_p),              \
          (buf, count, datatype, rank, tag, comm, attr, addr, req_p))                             \
    ENTRY(int, mpi_cancel_send, (MPIR_Request* sreq), (sreq))                                     \
    ENTRY(int, mpi_irecv,                                                                         \
          (void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag, MPIR_Comm* comm,  \
           int attr, MPIDI_av_entry_t* addr, MPIR_Request** req_p, MPIR_Request* partner),        \
          (buf, count, datatype, rank, tag, comm, attr, addr, req_p, partner))                    \
    ENTRY(int, mpi_imrecv,                                                                        \
          (void* buf, MPI_Aint count, MPI_Datatype datatype, MPIR_Request* message),              \
          (buf, count, datatype, message))                                                        \
    ENTRY(int, mpi_cancel_recv, (MPIR_Request* rreq, bool is_blocking), (rreq, is_blocking))      \
    ENTRY(int, mpi_iprobe,                                                                        \
          (int source, int tag, MPIR_Comm* comm, int attr, MPIDI_av_entry_t* addr, int* flag,     \
           MPI_Status* status),                                                                   \
          (source, tag, comm, attr, addr, flag, status))                                          \
    ENTRY(int, mpi_improbe,                                                                       \
          (int source, int tag, MPIR_Comm* comm, int attr, MPIDI_av_entry_t* addr, int* flag,     \
           MPIR_Request** message_p, MPI_Status* status),                                         \
          (source, tag, comm, attr, addr, flag, message_p, status))

#define MPIDI_IB_RMA_RMA_ENTRIES(ENTRY)                                                           \
    ENTRY(int, mpi_put,                                                                           \
          (const void* origin_addr, MPI_Aint origin_count, MPI_Datatype origin_datatype,          \
           int target_rank, MPI_Aint target_disp, MPI_Aint target_count,                          \
           MPI_Datatype target_datatype, MPIR_Win* win, MPIDI_av_entry_t* addr,                   \
           MPIDI_winattr_t winattr),                                                              \
          (origin_addr, origin_count, origin_datatype, target_rank, target_disp, target_count,    \
           target_datatype, win, addr, winattr))                                                  \
    ENTRY(int, mpi_rput,                                                                          \
          (const void* origin_addr, MPI_Aint origin_count, MPI_Datatype origin_datatype,          \
           int target_rank, MPI_Aint target_disp, MPI_Aint target_count,                          \
           MPI_Datatype target_datatype, MPIR_Win* win, MPIDI_av_entry_t* addr,                   \
           MPIDI_winattr_t winattr, MPIR_Request** req_p),                                        \
          (origin_addr, origin_count, origin_datatype, target_rank, target_disp, target_count,    \
           target_datatype, win, addr, winattr, req_p))                                           \
    ENTRY(int, mpi_get,                                                                           \
          (void* origin_addr, MPI_Aint origin_count, MPI_Datatype origin_datatype,                \
           int target_rank, MPI_Aint target_disp, MPI_Aint target_count,                          \
           MPI_Datatype target_datatype, MPIR_Win* win, MPIDI_av_entry_t* addr,                   \
           MPIDI_winattr_t winattr),                                                              \
          (origin_addr, origin_count, origin_datatype, target_rank, target_disp, target_count,    \
           target_datatype, win, addr, winattr))                                                  \
    ENTRY(int, mpi_rget,                                                                          \
          (void* origin_addr, MPI_Aint origin_count, MPI_Datatype origin_datatype,                \
           int target_rank, MPI_Aint target_disp, MPI_Aint target_count,                          \
           MPI_Datatype target_datatype, MPIR_Win* win, MPIDI_av_entry_t* addr,                   \
           MPIDI_winattr_t winattr, MPIR_Request** req_p),                                        \
          (origin_addr, origin_count, origin_datatype, target_rank, target_disp, target_count,    \
           target_datatype, win, addr, winattr, req_p))                                           \
    ENTRY(int, mpi_accumulate,                                                                    \
          (const void* origin_addr, MPI_Aint origin_count, MPI_Datatype origin_datatype,          \
           int target_rank, MPI_Aint target_disp, MPI_Aint target_count,                          \
           MPI_Datatype target_datatype, MPI_Op op, MPIR_Win* win, MPIDI_av_entry_t* addr,        \
           MPIDI_winattr_t winattr),                                                              \
          (origin_addr, origin_count, origin_datatype, target_rank, target_disp, target_count,    \
           target_datatype, op, win, addr, winattr))                                              \
    ENTRY(int, mpi_raccumulate,                                                                   \
          (const void* origin_addr, MPI_Aint origin_count, MPI_Datatype origin_datatype,          \
           int target_rank, MPI_Aint target_disp, MPI_Aint target_count,                          \
           MPI_Datatype target_datatype, MPI_Op op, MPIR_Win* win, MPIDI_av_entry_t* addr,        \
           MPIDI_winattr_t winattr, MPIR_Request** req_p),                                        \
          (origin_addr, origin_count, origin_datatype, target_rank, target_disp, target_count,    \
           target_datatype, op, win, addr, winattr, req_p))                                       \
    ENTRY(int, mpi_get_accumulate,                                                                \
          (const void* origin_addr, MPI_Aint origin_count, MPI_Datatype origin_datatype,          \
           void* result_addr, MPI_Aint result_count, MPI_Datatype result_datatype,                \
           int target_rank, MPI_Aint target_disp, MPI_Aint target_count,                          \
           MPI_Datatype target_datatype, MPI_Op op, MPIR_Win* win, MPIDI_av_entry_t* addr,        \
           MPIDI_winattr_t winattr),                                                              \
          (origin_addr, origin_count, origin_datatype, result_addr, result_count,                 \
           result_datatype, target_rank, target_disp, target_count, target_datatype, op, win,     \
           addr, winattr))                                                                        \
    ENTRY(int, mpi_rget_accumulate,                                                               \
          (const void* origin_addr, MPI_Aint origin_count, MPI_Datatype origin_datatype,          \
           void* result_addr, MPI_Aint result_count, MPI_Datatype result_datatype,                \
           int target_rank, MPI_Aint target_disp, MPI_Aint target_count,                          \
           MPI_Datatype target_datatype, MPI_Op op, MPIR_Win* win, MPIDI_av_entry_t* addr,        \
           MPIDI_winattr_t winattr, MPIR_Request** req_p),                                        \
          (origin_addr, origin_count, origin_datatype, result_addr, result_count,                 \
           result_datatype, target_rank, target_disp, target_count, target_datatype, op, win,     \
           addr, winattr, req_p))                                                                 \
    ENTRY(int, mpi_fetch_and_op,                                                                  \
          (const void* origin_addr, void* result_addr, MPI_Datatype datatype, int target_rank,    \
           MPI_Aint target_disp, MPI_Op op, MPIR_Win* win, MPIDI_av_entry_t* addr,                \
           MPIDI_winattr_t winattr),                                                              \
          (origin_addr, result_addr, datatype, target_rank, target_disp, op, win, addr, winattr)) \
    ENTRY(int, mpi_compare_and_swap,                                                              \
          (const void* origin_addr, const void* compare_addr, void* result_addr,                  \
           MPI_Datatype datatype, int target_rank, MPI_Aint target_disp, MPIR_Win* win,           \
           MPIDI_av_entry_t* addr, MPIDI_winattr_t winattr),                                      \
          (origin_addr, compare_addr, result_addr, datatype, target_rank, target_disp, win, addr, \
           winattr))                                                                              \
    ENTRY(int, mpi_win_fence, (int assert, MPIR_Win* win), (assert, win))                         \
    ENTRY(int, mpi_win_post,                                                                      \
          (MPIR_Group* group, int assert, MPIR_Win* win),                                         \
          (group, assert, win))                                                                   \
    ENTRY(int, mpi_win_start,                                                                     \
          (MPIR_Group* group, int assert, MPIR_Win* win),                                         \
          (group, assert, win))                                                                   \
    ENTRY(int, mpi_win_complete, (MPIR_Win* win), (win))                                          \
    ENTRY(int, mpi_win_wait, (MPIR_Win* win), (win))                                              \
    ENTRY(int, mpi_win_test, (MPIR_Win* win, int* flag), (win, flag))                             \
    ENTRY(int, mpi_win_lock,                                                                      \
          (int lock_type, int rank, int assert, MPIR_Win* win, MPIDI_av_entry_t* addr),           \
          (lock_type, rank, assert, win, addr))                                                   \
    ENTRY(int, mpi_win_unlock,                                                                    \
          (int rank, MPIR_Win* win, MPIDI_av_entry_t* addr),                                      \
          (rank, win, addr))                                                                      \
    ENTRY(int, mpi_win_lock_all, (int assert, MPIR_Win* win), (assert, win))                      \
    ENTRY(int, mpi_win_unlock_all, (MPIR_Win* win), (win))                                        \
    ENTRY(int, mpi_win_flush,                                                                     \
          (int rank, MPIR_Win* win, MPIDI_av_entry_t* addr),                                      \
          (rank, win, addr))                                                                      \
    ENTRY(int, mpi_win_flush_local,                                                               \
          (int rank, MPIR_Win* win, MPIDI_av_entry_t* addr),                                      \
          (rank, win, addr))                                                                      \
    ENTRY(int, mpi_win_flush_all, (MPIR_Win* win), (win))                                         \
    ENTRY(int, mpi_win_flush_local_all, (MPIR_Win* win), (win))                                   \
    ENTRY(int, mpi_win_sync, (MPIR_Win* win), (win))                                              \
    ENTRY(int, mpi_win_shared_query,                                                              \
          (MPIR_Win* win, int rank, MPI_Aint* size_p, int* disp_unit_p, void* baseptr),           \
          (win, rank, size_p, disp_unit_p, baseptr))                                              \
    ENTRY(int, rma_win_cmpl_hook, (MPIR_Win* win), (win))                                         \
    ENTRY(int, rma_win_local_cmpl_hook, (MPIR_Win* win), (win))                                   \
    ENTRY(int, rma_target_cmpl_hook, (int rank, MPIR_Win* win), (rank, win))                      \
    ENTRY(int, rma_target_local_cmpl_hook, (int rank, MPIR_Win* win), (rank, win))

#define MPIDI_IB_RMA_NONBLOCKING(ENTRY, name, parameters, arguments)                              \
    ENTRY(int, mpi_i##name, MPIDI_IB_RMA_AND(parameters, MPIR_Request** request),                 \
          MPIDI_IB_RMA_AND(arguments, request))
#define MPIDI_IB_RMA_COLL_ROW(ENTRY, name, Name, NAME, kind, parameters, arguments)               \
    ENTRY(int, mpi_##name, MPIDI_IB_RMA_AND(parameters, MPIR_Errflag_t errflag),                  \
          MPIDI_IB_RMA_AND(arguments, errflag))                                                   \
    MPIDI_IB_RMA_NONBLOCKING(ENTRY, name, parameters, arguments)
#define MPIDI_IB_RMA_NEIGHBOUR_ROW(ENTRY, name, Name, NAME, kind, parameters, arguments)          \
    ENTRY(int, mpi_##name, parameters, arguments)                                                 \
    MPIDI_IB_RMA_NONBLOCKING(ENTRY, name, parameters, arguments)

#define MPIDI_IB_RMA_PARTITIONED_ENTRIES(ENTRY)                                                   \
    ENTRY(int, part_start,                                                                        \
          (MPIR_Request* request),                                                                \
          (request))                                                                              \
    ENTRY(int, mpi_pready_range,                                                                  \
          (int partition_low, int partition_high, MPIR_Request* request),                         \
          (partition_low, partition_high, request))                                               \
    ENTRY(int, mpi_pready_list,                                                                   \
          (int length, const int array_of_partitions[], MPIR_Request* request),                   \
          (length, array_of_partitions, request))                                                 \
    ENTRY(int, mpi_parrived,                                                                      \
          (MPIR_Request* request, int partition, int* flag),                                      \
          (request, partition, flag))

#define MPIDI_IB_RMA_NATIVE_ENTRIES(ENTRY)                                                        \
    MPIDI_IB_RMA_P2P_ENTRIES(ENTRY)                                                               \
    MPIDI_IB_RMA_RMA_ENTRIES(ENTRY)                                                               \
    MPIDI_IB_RMA_COLLECTIVES(MPIDI_IB_RMA_COLL_ROW, ENTRY)                                        \
    MPIDI_IB_RMA_NEIGHBOUR_COLLECTIVES(MPIDI_IB_RMA_NEIGHBOUR_ROW, ENTRY)                         \
    MPIDI_IB_RMA_PARTITIONED_ENTRIES(ENTRY)

/* clang-format on */

#define MPIDI_IB_RMA_DECLARE(type, name, parameters, arguments) \
    __attribute__((visibility("hidden"))) type MPIDI_IB_RMA_##name parameters;

MPIDI_IB_RMA_BASIC_ENTRIES(MPIDI_IB_RMA_DECLARE)
MPIDI_IB_RMA_NATIVE_ENTRIES(MPIDI_IB_RMA_DECLARE)

#endif
