#pragma once

#include <stdexcept>
#include <string>

namespace softhca {

// A verbs call that cannot be granted: the errno value for the caller, and why.
class Refusal : public std::runtime_error {
public:
    Refusal(int code, const std::string& reason) : std::runtime_error(reason), code_(code) {}
    int code() const { return code_; }

private:
    int code_;
};

inline void require(bool condition, int code, const char* reason) {
    if (!condition) {
        throw Refusal(code, reason);
    }
}

// The current errno as a Refusal.
Refusal system_failure(const std::string& action);

// Writes one line to standard error.
[[gnu::format(printf, 1, 2)]] void report(const char* format, ...);

// Reports why a call failed, if --verbose asks for that. Sets errno to `code` and returns it.
int refuse(const char* call, int code, const char* reason);

}  // namespace softhca
