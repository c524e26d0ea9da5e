#include "ib_rma/settings.h"

#include <atomic>
#include <cstdio>

#include "api/boundary.hpp"
#include "base/settings_sources.hpp"

namespace ib_rma {
namespace {

// Of the last load, since every rank of a job reads the same file.
std::string refusal;
std::vector<std::string> warnings;

Counters retired_counters;
std::atomic<uint64_t> idle_yields{0};

ib_rma_setting_kind kind_of(const Setting& setting) {
    switch (setting.kind) {
        case Setting::Kind::kFlag:
        case Setting::Kind::kNumber:
            return IB_RMA_SETTING_NUMBER;
        case Setting::Kind::kSize:
            return IB_RMA_SETTING_SIZE;
        default:
            return IB_RMA_SETTING_TEXT;
    }
}

}  // namespace

Settings& current_settings() {
    static Settings settings;
    return settings;
}

Counters read_counters(ib_rma_process* process) {
    Counters total = retired_counters;
    if (process != nullptr) {
        total += process->fabric.counters();
    }
    total.idle_yields = idle_yields.load(std::memory_order_relaxed);
    return total;
}

void retire_counters(const Counters& counters) {
    retired_counters += counters;
}

void count_idle_yield() {
    idle_yields.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace ib_rma

using namespace ib_rma;  // NOLINT(google-build-using-namespace)

static_assert(sizeof(ib_rma_setting::text) > Setting::kMaxText);
static_assert(static_cast<int>(Mode::kPointToPoint) == IB_RMA_MODE_P2P &&
              static_cast<int>(Mode::kActiveMessages) == IB_RMA_MODE_AM);

void ib_rma_settings_load() {
    LoadedSettings loaded;
    refusal = guarded([&] { loaded = load_settings(); }) != 0 ? ib_rma_error() : "";
    current_settings() = loaded.settings;
    warnings = loaded.warnings;
}

int ib_rma_settings_check(bool warns) {
    return guarded([&] {
        if (warns) {
            for (const std::string& warning : warnings) {
                static_cast<void>(std::fprintf(stderr, "ib-rma: %s\n", warning.c_str()));
            }
        }
        if (!refusal.empty()) {
            throw Error(refusal);
        }
    });
}

int ib_rma_setting_count() {
    return static_cast<int>(all_settings().size());
}

int ib_rma_setting_get(int index, ib_rma_setting* setting) {
    return guarded([&] {
        const Setting& row = all_settings()[index];
        *setting = {row.name,
                    row.description,
                    kind_of(row),
                    row.load != nullptr ? row.load(current_settings()) : 0,
                    {}};
        row.format(current_settings()).copy(setting->text, Setting::kMaxText);
    });
}

int ib_rma_setting_set(int index, const char* value) {
    return guarded([&] { all_settings()[index].parse(current_settings(), value); });
}

ib_rma_mode ib_rma_settings_mode() {
    return static_cast<ib_rma_mode>(current_settings().mode);
}

bool ib_rma_settings_allow_shortcuts() {
    return current_settings().shortcuts && current_settings().mode != Mode::kActiveMessages;
}

bool ib_rma_settings_ask_for_report() {
    return current_settings().report;
}

int ib_rma_counter_count() {
    return static_cast<int>(kCounters.size());
}

const char* ib_rma_counter_name(int index) {
    return kCounters[index].name;
}

const char* ib_rma_counter_description(int index) {
    return kCounters[index].description;
}

uint64_t ib_rma_counter_read(ib_rma_process* process, int index) {
    return guarded<uint64_t>(0, [&] { return read_counters(process).*kCounters[index].field; });
}

void ib_rma_counters_report(ib_rma_process* process, int rank) {
    if (!current_settings().report) {
        return;
    }
    guarded([&] {
        // One write, so that the lines of different ranks do not mix.
        std::string lines;
        const Counters counters = read_counters(process);
        for (const CounterInfo& counter : kCounters) {
            if (const uint64_t value = counters.*counter.field; value != 0) {
                const auto name = std::string_view(counter.name).substr(sizeof("ib_rma_") - 1);
                lines += concat("ib-rma: rank ", rank, ": ", name, " ", value, "\n");
            }
        }
        const bool has_adapter = process != nullptr && process->fabric.has_adapter();
        if (has_adapter) {
            lines += concat("ib-rma: rank ", rank, ": transport ", process->fabric.transport_name(),
                            "\n");
        }
        if (has_adapter && !process->fabric.cache().caching()) {
            lines += concat("ib-rma: rank ", rank, ": no registration is cached: ",
                            process->fabric.cache().why_not_caching(), "\n");
        }
        static_cast<void>(std::fputs(lines.c_str(), stderr));
    });
}
