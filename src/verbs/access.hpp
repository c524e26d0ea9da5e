#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

namespace ib_rma {

// What an adapter may do to memory besides reading it locally. The values are those of verbs,
// which wants local write access wherever there is remote write or atomic access.
enum class Access : uint8_t {
    kLocalRead = 0,
    kLocalWrite = IBV_ACCESS_LOCAL_WRITE,
    kRemoteRead = IBV_ACCESS_REMOTE_READ,
    kRemoteWrite = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE,
    kRemoteAtomic = IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE,
    kAll = kRemoteRead | kRemoteWrite | kRemoteAtomic,
};

constexpr unsigned access_flags(Access access) {
    return static_cast<unsigned>(access);
}

constexpr Access operator|(Access left, Access right) {
    return static_cast<Access>(access_flags(left) | access_flags(right));
}

constexpr bool permits(Access granted, Access wanted) {
    return (access_flags(granted) & access_flags(wanted)) == access_flags(wanted);
}

}  // namespace ib_rma
