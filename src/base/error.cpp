#include "base/error.hpp"

#include <unistd.h>

#include <array>
#include <climits>
#include <system_error>

namespace ib_rma {

std::string errno_text(int error) {
    return std::generic_category().message(error);
}

const std::string& host_name() {
    static const std::string name = [] {
        std::array<char, HOST_NAME_MAX + 1> text{};
        return std::string(gethostname(text.data(), HOST_NAME_MAX) == 0 ? text.data() : "unknown");
    }();
    return name;
}

}  // namespace ib_rma
