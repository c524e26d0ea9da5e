// The order in which an adapter and this processor see each other's accesses. The fences of
// <atomic> order only processors: on aarch64 they do not reach beyond the inner shareable domain,
// and nowhere do they cover write-combining memory.
#pragma once

namespace ib_rma {

#if defined(__x86_64__)
// Loads and stores of ordinary memory keep these three orders by themselves. Write-combining stores
// keep none, and sfence also empties their buffer.
#define IB_RMA_BARRIERS(x86_64, aarch64, power) asm volatile(x86_64 ::: "memory")
#elif defined(__aarch64__)
// A device is in the outer shareable domain. Only dsb waits until stores have left the processor.
#define IB_RMA_BARRIERS(x86_64, aarch64, power) asm volatile(aarch64 ::: "memory")
#elif defined(__powerpc64__)
// lwsync does not order cacheable stores against those to a device, so only loads can do with it.
#define IB_RMA_BARRIERS(x86_64, aarch64, power) asm volatile(power ::: "memory")
#else
#define IB_RMA_BARRIERS(x86_64, aarch64, power) __builtin_trap()
#define IB_RMA_NO_DEVICE_BARRIERS
#endif

// The adapter sees the stores before this, such as a work request, if it sees one after it.
inline void order_stores_for_device() {
    IB_RMA_BARRIERS("", "dmb oshst", "sync");
}

// Loads after this see all that the adapter wrote before what a load before it has seen.
inline void order_loads_from_device() {
    IB_RMA_BARRIERS("", "dmb oshld", "lwsync");
}

// Memory has been read and written before a later store gives it back to the adapter.
inline void release_to_device() {
    IB_RMA_BARRIERS("", "dmb osh", "sync");
}

// On both sides of a store to a doorbell register. Before, so that the adapter finds the doorbell
// record up to date. After, so that the store leaves now, is not merged with the next, and cannot
// be overtaken by one from another thread that takes the queue over.
inline void flush_write_combining() {
    IB_RMA_BARRIERS("sfence", "dsb st", "sync");
}

}  // namespace ib_rma
