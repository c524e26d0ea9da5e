#include "memory/imports.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/bytes.hpp"
#include "memory/file_descriptor.hpp"

namespace ib_rma {
namespace {

// A child that is forked during dl_iterate_phdr inherits the dynamic linker's lock, taken.
std::mutex& fork_barrier() {
    static std::mutex mutex;  // never with another of ours
    return mutex;
}

// Others will hold this library's addresses, so it must outlast dlclose.
void stay_loaded() {
    Dl_info self{};
    if (dladdr(reinterpret_cast<const void*>(&find_function), &self) != 0 &&
        dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) == nullptr) {
        dlerror();
    }
}

std::span<const Elf64_Phdr> segments_of(const dl_phdr_info& object) {
    return {object.dlpi_phdr, object.dlpi_phnum};
}

// The segment with these rights that holds the address, or else an empty range.
AddressRange segment_at(const dl_phdr_info& object, uintptr_t address, unsigned rights) {
    for (const Elf64_Phdr& segment : segments_of(object)) {
        const auto bytes =
            AddressRange::of(to_pointer(object.dlpi_addr + segment.p_vaddr), segment.p_memsz);
        if (segment.p_type == PT_LOAD && (segment.p_flags & (PF_W | PF_X)) == rights &&
            bytes.contains({address, address + 1})) {
            return bytes;
        }
    }
    return {};
}

AddressRange extent_of(const dl_phdr_info& object) {
    AddressRange extent{UINTPTR_MAX, 0};
    for (const Elf64_Phdr& segment : segments_of(object)) {
        if (segment.p_type == PT_LOAD) {
            extent.begin = std::min(extent.begin, object.dlpi_addr + segment.p_vaddr);
            extent.end = std::max(extent.end, object.dlpi_addr + segment.p_vaddr + segment.p_memsz);
        }
    }
    return extent;
}

class DynamicSection {
public:
    explicit DynamicSection(const dl_phdr_info& object) : base_(object.dlpi_addr) {
        for (const Elf64_Phdr& segment : segments_of(object)) {
            if (segment.p_type == PT_DYNAMIC) {
                entries_ = reinterpret_cast<const Elf64_Dyn*>(to_pointer(base_ + segment.p_vaddr));
            }
        }
    }

    uintptr_t value(Elf64_Sxword tag) const {
        for (const Elf64_Dyn* entry = entries_; entry != nullptr && entry->d_tag != DT_NULL;
             ++entry) {
            if (entry->d_tag == tag) {
                return entry->d_un.d_val;
            }
        }
        return 0;
    }

    // The dynamic linker relocates these pointers, unless the section is read-only.
    template <class T>
    const T* table(Elf64_Sxword tag) const {
        const uintptr_t address = value(tag);
        return reinterpret_cast<const T*>(to_pointer(address < base_ ? base_ + address : address));
    }

    std::span<const Elf64_Rela> relocations(Elf64_Sxword tag, Elf64_Sxword size_tag) const {
        return {table<Elf64_Rela>(tag), value(size_tag) / sizeof(Elf64_Rela)};
    }

private:
    uintptr_t base_;
    const Elf64_Dyn* entries_ = nullptr;
};

// The dynamic linker makes some slots read-only once it has filled them, and may be about to, in
// another thread. So the kernel does the store, which then fails rather than faults.
bool store(uintptr_t* word, uintptr_t value) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
        return false;
    }
    const FileDescriptor out(ends[0]);
    const FileDescriptor in(ends[1]);
    const auto try_store = [&] {
        return write(in.get(), &value, sizeof value) == sizeof value &&
               read(out.get(), word, sizeof value) == sizeof value;
    };
    if (try_store()) {
        return true;
    }
    void* page = to_pointer(AddressRange::of(word, sizeof value).whole_pages().begin);
    if (errno != EFAULT || mprotect(page, page_size(), PROT_READ | PROT_WRITE) != 0) {
        return false;
    }
    const bool stored = try_store();
    mprotect(page, page_size(), PROT_READ);
    return stored;
}

}  // namespace

const void* find_function(const char* name) {
    void* function = dlsym(RTLD_DEFAULT, name);
    // A program that is not position-independent gives out the address of its own stub instead.
    Dl_info found{};
    void* symbol = nullptr;
    if (function != nullptr && dladdr1(function, &found, &symbol, RTLD_DL_SYMENT) != 0 &&
        symbol != nullptr && static_cast<const Elf64_Sym*>(symbol)->st_shndx == SHN_UNDEF) {
        function = dlsym(dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD), name);
    }
    dlerror();
    return function;
}

Imports::Imports(std::span<const Interposition> functions) : functions_(functions) {
    static std::once_flag once;
    std::call_once(once, [] {
        stay_loaded();
        const auto unlock = [] { fork_barrier().unlock(); };
        pthread_atfork([] { fork_barrier().lock(); }, unlock, unlock);
    });
    refresh();
}

bool Imports::refresh() {
    // The caller may hold a lock that the forking thread's next handler wants.
    const std::unique_lock lock(fork_barrier(), std::try_to_lock);
    if (!lock) {
        return false;
    }
    visited_ = 0;
    bypassed_ = false;
    // No object is unloaded during this call.
    dl_iterate_phdr([](dl_phdr_info* object, size_t /*size*/,
                       void* self) { return static_cast<Imports*>(self)->visit(*object); },
                    this);
    return !bypassed_;
}

// Returns 1 if the other objects need no visit.
int Imports::visit(const dl_phdr_info& object) {
    if (visited_ == 0) {
        const bool any_loaded = std::exchange(loads_, object.dlpi_adds) != object.dlpi_adds;
        if (std::exchange(unloads_, object.dlpi_subs) != object.dlpi_subs) {
            bypassed_ = any_loaded;  // one may have come and gone
            slots_.clear();
            searched_ = 0;
        } else {
            bind_slots();
            if (!any_loaded) {
                return 1;
            }
        }
    }
    if (++visited_ > searched_) {
        find_slots(object);
        bind_slots();
        ++searched_;
    }
    return 0;
}

void Imports::find_slots(const dl_phdr_info& object) {
    const DynamicSection dynamic(object);
    const auto* symbols = dynamic.table<Elf64_Sym>(DT_SYMTAB);
    const auto* names = dynamic.table<char>(DT_STRTAB);
    const auto search = [&](std::span<const Elf64_Rela> relocations, AddressRange stubs) {
        for (const Elf64_Rela& relocation : relocations) {
            const size_t index = ELF64_R_SYM(relocation.r_info);
            if (index == 0 || symbols[index].st_shndx != SHN_UNDEF) {
                continue;
            }
            const char* name = names + symbols[index].st_name;
            const uintptr_t address = object.dlpi_addr + relocation.r_offset;
            for (const Interposition& function : functions_) {
                if (*name == *function.name && std::strcmp(name, function.name) == 0 &&
                    function.original != nullptr && address % sizeof address == 0 &&
                    segment_at(object, address, PF_W).size() != 0) {
                    slots_.push_back({reinterpret_cast<uintptr_t*>(to_pointer(address)), &function,
                                      stubs, address_of(function.wrapper)});
                }
            }
        }
    };
    search(dynamic.relocations(DT_JMPREL, DT_PLTRELSZ), extent_of(object));
    // Those that come first name no symbol, and are most of a large library's.
    const auto others = dynamic.relocations(DT_RELA, DT_RELASZ);
    search(others.subspan(std::min(dynamic.value(DT_RELACOUNT), others.size())), {});
}

// A slot changes under us if its object was still being loaded, or its first call being bound.
// Any value but the expected ones is another tool's, or is yet to be relocated.
void Imports::bind_slots() {
    for (Slot& slot : slots_) {
        const uintptr_t value = __atomic_load_n(slot.word, __ATOMIC_RELAXED);
        if (value == slot.seen) [[likely]] {
            continue;
        }
        bypassed_ = true;
        const uintptr_t wrapper = address_of(slot.function->wrapper);
        if (value != address_of(slot.function->original) &&
            !slot.stubs.contains({value, value + 1})) {
            slot.seen = value;
        } else if (store(slot.word, wrapper)) {
            slot.seen = wrapper;
        }
    }
}

}  // namespace ib_rma
