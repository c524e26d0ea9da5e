// Lets a command on this host ask what the process waits for.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "memory/file_descriptor.hpp"

namespace ib_rma {

// One engine's part. The service thread asks, and whichever thread has the engine answers.
class Inquiry {
public:
    std::function<std::string()> describe;

    void ask() {
        const std::lock_guard lock(mutex_);
        is_asked_ = true;
        answer_.reset();
    }
    void answer_if_asked() {
        const std::lock_guard lock(mutex_);
        if (std::exchange(is_asked_, false) && describe) {
            answer_ = describe();
        }
    }
    std::optional<std::string> answer() {
        const std::lock_guard lock(mutex_);
        return answer_;
    }

private:
    std::mutex mutex_;  // after that of a Handover
    bool is_asked_ = false;
    std::optional<std::string> answer_;
};

inline ucred credentials_of(const FileDescriptor& connection) {
    ucred other{0, UINT32_MAX, UINT32_MAX};
    socklen_t size = sizeof(other);
    getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &other, &size);
    return other;
}

inline void limit_waits(const FileDescriptor& connection, std::chrono::seconds most) {
    const timeval limit{most.count(), 0};
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
        setsockopt(connection.get(), SOL_SOCKET, option, &limit, sizeof(limit));
    }
}

// The listening socket. To connect is to ask, so nothing is ever read from it.
class Inquiries {
public:
    static constexpr std::chrono::seconds kPatience{2};

    // In the abstract namespace, which leaves no file behind.
    static sockaddr_un socket_of(pid_t pid) {
        sockaddr_un name{AF_UNIX, {}};
        concat("ib-rma-process-", std::to_string(pid))
            .copy(name.sun_path + 1, sizeof(name.sun_path) - 1);
        return name;
    }

    // If another container has taken the name, the job runs all the same.
    Inquiries() {
        const sockaddr_un name = socket_of(getpid());
        if (bind(descriptor(), reinterpret_cast<const sockaddr*>(&name), sizeof(name)) != 0 ||
            listen(descriptor(), 4) != 0) {
            socket_.close();
        }
    }

    int descriptor() const { return socket_.get(); }
    // Only this process's user and root get the text.
    void serve(const std::function<std::string()>& text) {
        const FileDescriptor asker(accept4(descriptor(), nullptr, nullptr, SOCK_CLOEXEC));
        if (!asker && errno == EMFILE) {
            socket_.close();  // or it would stay readable for ever
        } else if (const uid_t user = credentials_of(asker).uid; user == getuid() || user == 0) {
            limit_waits(asker, kPatience);
            const std::string answer = text();
            send(asker.get(), answer.data(), answer.size(), MSG_NOSIGNAL);
        }
    }

private:
    FileDescriptor socket_{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
};

}  // namespace ib_rma
