#include "softhca/report.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <system_error>

#include "softhca/config.hpp"

namespace softhca {

Refusal system_failure(const std::string& action) {
    const int code = errno;
    return {code, action + ": " + std::generic_category().message(code)};
}

// NOLINTNEXTLINE(cert-dcl50-cpp): the compiler checks the arguments against the format
void report(const char* format, ...) {
    std::array<char, 1024> line{};
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(line.data(), line.size(), format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "softhca[%d]: %s\n", getpid(), line.data());
}

int refuse(const char* call, int code, const char* reason) {
    if (verbose()) {
        report("%s: %s", call, reason);
    }
    errno = code;
    return code;
}

}  // namespace softhca
