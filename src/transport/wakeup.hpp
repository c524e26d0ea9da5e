#pragma once

#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.hpp"

namespace ib_rma {

// A descriptor that becomes readable when another thread asks for attention.
class Wakeup {
public:
    Wakeup() : fd_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
        if (fd_ < 0) {
            fail("cannot open an event descriptor on ", host_name(), ": ", errno_text(errno),
                 ". Raise the limit on open files (ulimit -n).");
        }
    }
    Wakeup(const Wakeup&) = delete;
    Wakeup& operator=(const Wakeup&) = delete;
    ~Wakeup() { close(fd_); }

    int fd() const { return fd_; }
    void signal() const { eventfd_write(fd_, 1); }
    void clear() const {
        eventfd_t count = 0;
        eventfd_read(fd_, &count);
    }

private:
    int fd_;
};

}  // namespace ib_rma
