#include "memory/mapping_table.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <string>

#include "base/error.hpp"

namespace ib_rma {
namespace {

// The argument of the PROCMAP_QUERY ioctl, which older system headers lack.
struct MappingQuery {
    uint64_t size;
    uint64_t query_flags;
    uint64_t address;
    uint64_t begin;
    uint64_t end;
    uint64_t flags;
    uint64_t page_size;
    uint64_t offset;
    uint64_t inode;
    uint32_t device_major;
    uint32_t device_minor;
    std::array<uint64_t, 3> name_and_build_id;
};
constexpr unsigned long kMappingQuery = _IOWR('f', 17, MappingQuery);
constexpr uint64_t kSharedMapping = 8;

// System V segment 0 has inode 0 too, so the device counts as well.
bool is_private_anonymous(bool shared, uint64_t inode, unsigned major, unsigned minor) {
    return !shared && inode == 0 && major == 0 && minor == 0;
}

// "begin-end rights offset major:minor inode name"
std::optional<Mapping> parse_line(const char* line) {
    Mapping mapping;
    char sharing = 0;
    unsigned major = 0;
    unsigned minor = 0;
    uint64_t inode = 0;
    // NOLINTNEXTLINE(cert-err34-c): the kernel prints these fields from variables of these types
    if (std::sscanf(line, "%" SCNxPTR "-%" SCNxPTR " %*3c%c %*x %x:%x %" SCNu64,
                    &mapping.pages.begin, &mapping.pages.end, &sharing, &major, &minor,
                    &inode) != 6) {
        return std::nullopt;
    }
    mapping.private_anonymous = is_private_anonymous(sharing != 'p', inode, major, minor);
    return mapping;
}

}  // namespace

MappingTable::MappingTable() : file_(open("/proc/self/maps", O_RDONLY | O_CLOEXEC)) {
    if (!file_) {
        fail("/proc/self/maps cannot be read: ", errno_text(errno));
    }
    has_quick_query_ = query(reinterpret_cast<uintptr_t>(this)).has_value();
}

std::optional<Mapping> MappingTable::find(uintptr_t address) const {
    return has_quick_query_ ? query(address) : scan(address);
}

std::optional<Mapping> MappingTable::query(uintptr_t address) const {
    MappingQuery query{};
    query.size = sizeof query;
    query.address = address;
    if (ioctl(file_.get(), kMappingQuery, &query) != 0) {
        return std::nullopt;
    }
    return Mapping{{query.begin, query.end},
                   is_private_anonymous((query.flags & kSharedMapping) != 0, query.inode,
                                        query.device_major, query.device_minor)};
}

// The kernel formats only as much as is read, and new mappings tend to come early in the list.
template <class Visit>
void MappingTable::read_until(Visit found) const {
    std::array<char, 1024> chunk{};
    std::string text;
    for (off_t offset = 0;;) {
        const ssize_t count = pread(file_.get(), chunk.data(), chunk.size(), offset);
        if (count < 0 && errno == EINTR) {
            continue;
        }
        if (count <= 0) {
            return;
        }
        offset += count;
        text.append(chunk.data(), static_cast<size_t>(count));
        size_t line = 0;
        for (size_t end = 0; (end = text.find('\n', line)) != std::string::npos; line = end + 1) {
            text[end] = '\0';
            if (const auto mapping = parse_line(&text[line]); mapping && found(*mapping)) {
                return;
            }
        }
        text.erase(0, line);
    }
}

std::optional<Mapping> MappingTable::scan(uintptr_t address) const {
    std::optional<Mapping> result;
    read_until([&](const Mapping& mapping) {
        if (mapping.pages.contains({address, address + 1})) {
            result = mapping;
        }
        return address < mapping.pages.end;
    });
    return result;
}

std::vector<Mapping> MappingTable::all() const {
    std::vector<Mapping> mappings;
    read_until([&](const Mapping& mapping) {
        mappings.push_back(mapping);
        return false;
    });
    return mappings;
}

}  // namespace ib_rma
