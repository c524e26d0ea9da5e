#include <csignal>

#include "endpoint/inquiries.hpp"
#include "tools/info/survey.hpp"

namespace ib_rma::info {

std::string ask_rank(int pid) {
    if (kill(pid, 0) != 0) {
        fail("process ", pid, " on ", host_name(), " cannot be asked: ", errno_text(errno),
             ". Run this on the rank's host, as its user or as root.");
    }
    const FileDescriptor rank(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    limit_waits(rank, 3 * Inquiries::kPatience);
    const sockaddr_un name = Inquiries::socket_of(pid);
    if (connect(rank.get(), reinterpret_cast<const sockaddr*>(&name), sizeof(name)) != 0 ||
        credentials_of(rank).pid != pid) {
        fail("process ", pid,
             " is no rank of ib-rma between MPI_Init and MPI_Finalize, or is in "
             "another container. Name the program's process, and not its launcher's.");
    }
    std::string answer;
    std::array<char, 4096> piece{};
    for (ssize_t count = 0; (count = read(rank.get(), piece.data(), piece.size())) > 0;) {
        answer.append(piece.data(), count);
    }
    if (answer.empty()) {
        fail("process ", pid,
             " does not answer. It may be stopped, as by a debugger. A job of one rank has no "
             "thread to answer, nor has one on one node without membarrier.");
    }
    return answer;
}

}  // namespace ib_rma::info
