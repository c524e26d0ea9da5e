#include "ib_rma/types.h"

#include <array>
#include <cstdio>
#include <new>

#include "api/boundary.hpp"

using ib_rma::guarded;
using ib_rma::Layout;

namespace {

// An array, so that running out of memory can be reported too.
thread_local std::array<char, 4096> last_error;

Layout& layout_of(ib_rma_layout* layout) {
    return *reinterpret_cast<Layout*>(layout);
}

}  // namespace

void ib_rma::record_error() noexcept {
    const char* text = "an unknown failure";
    try {
        throw;
    } catch (const std::bad_alloc&) {
        text =
            "out of memory. Give each rank more, or lower MPIR_CVAR_CH4_IB_RMA_UNEXPECTED_LIMIT.";
    } catch (const std::exception& error) {
        text = error.what();  // the caller's handler keeps the exception alive
    } catch (...) {           // NOLINT(bugprone-empty-catch)
    }
    static_cast<void>(std::snprintf(last_error.data(), last_error.size(), "%s", text));
}

const char* ib_rma_error() {
    return last_error.data();
}

ib_rma_layout* ib_rma_layout_create(int64_t extent) {
    return guarded<ib_rma_layout*>(nullptr, [&] {
        return reinterpret_cast<ib_rma_layout*>(
            boost::intrusive_ptr<Layout>(new Layout(extent)).detach());
    });
}

int ib_rma_layout_append(ib_rma_layout* layout, int64_t offset, size_t length) {
    return guarded([&] { layout_of(layout).append(offset, length); });
}

int ib_rma_layout_finish(ib_rma_layout* layout) {
    return guarded([&] { layout_of(layout).finish(); });
}

void ib_rma_layout_hold(const ib_rma_layout* layout) {
    intrusive_ptr_add_ref(reinterpret_cast<const Layout*>(layout));
}

void ib_rma_layout_release(const ib_rma_layout* layout) {
    intrusive_ptr_release(reinterpret_cast<const Layout*>(layout));
}
