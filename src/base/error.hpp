#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace ib_rma {

// A failure whose text, naming cause and remedy, is fit to show to the user as it is.
class Error : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

template <class... Parts>
std::string concat(const Parts&... parts) {
    std::ostringstream text;
    (text << ... << parts);
    return text.str();
}

// Out of line, so that a check costs its caller a compare and a branch.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Parts... parts) {
    throw Error(concat(parts...));
}

std::string errno_text(int error);
const std::string& host_name();

}  // namespace ib_rma
