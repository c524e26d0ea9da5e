#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "softhca/descriptor.hpp"
#include "softhca/layout.hpp"

namespace softhca {

// Tells the library where the launcher left the fabric.
constexpr const char* kFabricVariable = "SOFTHCA_FABRIC";

// Creates a fabric that lasts as long as this process or a descendant holds it, and returns the
// value for kFabricVariable.
std::string create_fabric();

// One slot's part of the fabric, mapped as it is touched.
class Window {
public:
    Window(int fd, uint32_t slot) : fd_(fd), start_(static_cast<off_t>(slot * kWindowSize)) {}
    Window(const Window&) = delete;
    Window& operator=(const Window&) = delete;
    ~Window();

    template <typename Object>
    Object& at(Offset offset) {
        char* chunk = chunks_[offset / kChunkSize].load(std::memory_order_acquire);
        if (chunk == nullptr) {
            chunk = map(offset / kChunkSize);
        }
        return *reinterpret_cast<Object*>(chunk + offset % kChunkSize);
    }

    WindowTables& tables() { return at<WindowTables>(0); }

    // Zeroes the window and gives its memory back.
    void wipe() const;

private:
    char* map(size_t index);

    int fd_;
    off_t start_;
    std::array<std::atomic<char*>, kWindowSize / kChunkSize> chunks_{};
};

// A view of the fabric that kFabricVariable names.
class Fabric {
public:
    Fabric();

    Directory& directory() { return *directory_; }
    Slot& slot(uint32_t number) { return directory_->slots[number]; }
    Window& window(uint32_t number);
    pid_t launcher() const { return address_.launcher; }

    struct Address {
        pid_t launcher;
        int fd;
        ino_t inode;
    };

private:
    Address address_;
    Descriptor file_;
    std::mutex windows_mutex_;
    std::array<std::unique_ptr<Window>, kSlots> windows_;
    Directory* directory_ = nullptr;
};

}  // namespace softhca
