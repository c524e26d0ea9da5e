#include "memory/library_thread.hpp"

#include <dlfcn.h>

#include <climits>

namespace ib_rma {
namespace {

// glibc exports its count of live threads for debuggers. It is looked up, not linked, so that a C
// library without it costs speed and nothing else.
const unsigned* find_thread_count() noexcept {
    static constexpr unsigned kUnknown = INT_MAX;
    if (const void* count = dlsym(RTLD_DEFAULT, "__nptl_nthreads")) {
        return static_cast<const unsigned*>(count);
    }
    dlerror();
    return &kUnknown;
}

}  // namespace

const unsigned* const LibraryThread::process_threads_ = find_thread_count();

}  // namespace ib_rma
