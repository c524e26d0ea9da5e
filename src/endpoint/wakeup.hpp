#pragma once

#include <sys/eventfd.h>

#include <cerrno>

#include "base/error.hpp"
#include "memory/file_descriptor.hpp"

namespace ib_rma {

// A descriptor that becomes readable when another thread asks for attention.
class Wakeup {
public:
    Wakeup() {
        if (!descriptor_) {
            fail("cannot open an event descriptor on ", host_name(), ": ", errno_text(errno),
                 ". Raise the limit on open files (ulimit -n).");
        }
    }

    int fd() const { return descriptor_.get(); }
    void signal() const { eventfd_write(fd(), 1); }
    void clear() const {
        eventfd_t count = 0;
        eventfd_read(fd(), &count);
    }

private:
    FileDescriptor descriptor_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
};

}  // namespace ib_rma
