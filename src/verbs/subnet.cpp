#include "verbs/subnet.hpp"

#include <endian.h>
#include <ifaddrs.h>
#include <netinet/in.h>

#include <cstring>
#include <memory>

namespace ib_rma {
namespace {

uint32_t ipv4_of(const sockaddr* address) {
    return be32toh(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr);
}

uint32_t netmask_of(uint32_t address) {
    ifaddrs* first = nullptr;
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(
        getifaddrs(&first) == 0 ? first : nullptr, freeifaddrs);
    for (const ifaddrs* entry = owner.get(); entry != nullptr; entry = entry->ifa_next) {
        if (entry->ifa_addr != nullptr && entry->ifa_addr->sa_family == AF_INET &&
            entry->ifa_netmask != nullptr && ipv4_of(entry->ifa_addr) == address) {
            return ipv4_of(entry->ifa_netmask);
        }
    }
    return 0xffffff00;  // the commonest, for a container that does not see the interface
}

}  // namespace

uint64_t subnet_of(const Gid& gid) {
    if (is_ipv4(gid)) {
        uint32_t address = 0;
        std::memcpy(&address, gid.data() + gid.size() - sizeof(address), sizeof(address));
        return be32toh(address) & netmask_of(be32toh(address));
    }
    uint64_t prefix = 0;
    std::memcpy(&prefix, gid.data(), sizeof(prefix));
    return be64toh(prefix);
}

}  // namespace ib_rma
