#include "memory/local_symbol.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>

#include <cstring>
#include <span>

#include "memory/file_descriptor.hpp"

namespace ib_rma {
namespace {

// Holds the headers and the build ID, which tell one build of a library from another.
constexpr size_t kIdentifyingBytes = 1024;

// Empty unless the file has all of them.
template <class T>
std::span<const T> array_in(std::string_view file, size_t offset, size_t bytes) {
    if (offset > file.size() || bytes > file.size() - offset) {
        return {};
    }
    return {reinterpret_cast<const T*>(file.data() + offset), bytes / sizeof(T)};
}

uintptr_t offset_of_symbol(std::string_view file, std::string_view name) {
    const auto& header = *reinterpret_cast<const ElfW(Ehdr)*>(file.data());
    const auto sections =
        array_in<ElfW(Shdr)>(file, header.e_shoff, header.e_shnum * sizeof(ElfW(Shdr)));
    for (const auto& table : sections) {
        if (table.sh_type != SHT_SYMTAB || table.sh_link >= sections.size()) {
            continue;
        }
        const size_t names = sections[table.sh_link].sh_offset;
        for (const auto& symbol : array_in<ElfW(Sym)>(file, table.sh_offset, table.sh_size)) {
            const auto text = array_in<char>(file, names + symbol.st_name, name.size() + 1);
            if (!text.empty() && text.back() == '\0' && name == text.data()) {
                return symbol.st_value;
            }
        }
    }
    return 0;
}

const void* search_file(const link_map& library, std::string_view name) {
    const FileDescriptor file(open(library.l_name, O_RDONLY | O_CLOEXEC));
    const off_t end = lseek(file.get(), 0, SEEK_END);
    Dl_info loaded{};
    if (end < off_t{kIdentifyingBytes} || dladdr(library.l_ld, &loaded) == 0) {
        return nullptr;
    }
    const auto size = static_cast<size_t>(end);
    void* image = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (image == MAP_FAILED) {
        return nullptr;
    }
    const uintptr_t offset = std::memcmp(image, loaded.dli_fbase, kIdentifyingBytes) == 0
                                 ? offset_of_symbol({static_cast<const char*>(image), size}, name)
                                 : 0;
    munmap(image, size);
    return offset != 0 ? reinterpret_cast<const void*>(library.l_addr + offset) : nullptr;
}

}  // namespace

const void* find_local_symbol(const char* library, std::string_view name) noexcept {
    const link_map* map = nullptr;
    void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) {
        return nullptr;
    }
    const void* address =
        dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 ? search_file(*map, name) : nullptr;
    dlclose(handle);
    return address;
}

}  // namespace ib_rma
