#include "verbs/node_cache.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "base/error.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;
using SteadyClock = std::chrono::steady_clock;

// Ports change, and a job on one node may open its adapters hours after its start.
constexpr auto kFreshFor = 60s;
// For a reader that has died or is stopped.
constexpr auto kPatience = 20s;

enum class State : uint32_t { kReading, kAnswered, kFailed };

// Whoever sets `question` writes the rest, and `state` last.
struct Entry {
    std::atomic<uint64_t> question;  // a hash; 0 while the entry is free
    std::atomic<State> state;
    uint32_t size;
    size_t offset;
    SteadyClock::time_point answered;
};
static_assert(std::atomic<uint64_t>::is_always_lock_free, "a lock would be one process's own");

// The answers follow it. Nothing is ever removed.
struct Table {
    std::atomic<size_t> used;
    std::array<Entry, 255> entries;
};

Table* table = nullptr;
std::span<char> answers;

// A container may have other addresses on the same adapter, and another user other rights.
uint64_t hash_of(const std::string& question) {
    struct stat network {};
    stat("/proc/thread-self/ns/net", &network);
    return std::hash<std::string>()(concat(question, " ", network.st_ino, " ", geteuid())) | 1;
}

void publish(Entry& entry, const std::optional<std::string>& answer) {
    if (answer) {
        entry.offset = table->used.fetch_add(answer->size());
        if (entry.offset + answer->size() <= answers.size()) {
            entry.size =
                static_cast<uint32_t>(answer->copy(answers.data() + entry.offset, answer->size()));
            entry.answered = SteadyClock::now();
            entry.state = State::kAnswered;
            return;
        }
    }
    entry.state = State::kFailed;
}

State await(const Entry& entry) {
    const auto deadline = SteadyClock::now() + kPatience;
    while (entry.state == State::kReading && SteadyClock::now() < deadline) {
        std::this_thread::sleep_for(200us);
    }
    return entry.state;
}

}  // namespace

void set_node_cache(std::span<std::byte> memory) {
    table = nullptr;
    if (memory.size() > sizeof(Table)) {
        table = reinterpret_cast<Table*>(memory.data());
        answers = {reinterpret_cast<char*>(table + 1), memory.size() - sizeof(Table)};
    }
}

std::optional<std::string> read_once_per_node(
    const std::string& question, const std::function<std::optional<std::string>()>& read) {
    if (table == nullptr) {
        return read();
    }
    const uint64_t hash = hash_of(question);
    for (Entry& entry : table->entries) {
        uint64_t found = 0;
        if (entry.question.compare_exchange_strong(found, hash)) {
            std::optional<std::string> answer = read();
            publish(entry, answer);
            return answer;
        }
        if (found != hash) {
            continue;
        }
        if (await(entry) != State::kAnswered) {
            break;
        }
        if (SteadyClock::now() - entry.answered < kFreshFor) {
            return std::string(answers.data() + entry.offset, entry.size);
        }
    }
    return read();
}

}  // namespace ib_rma
