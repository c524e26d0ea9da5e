#include "diagnosis/summary.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <numeric>
#include <vector>

#include "base/error.hpp"
#include "tuning/json.hpp"

namespace ib_rma {
namespace {

using Records = std::span<const RankRecord>;
using Figure = double (*)(const RankRecord&);

struct Share {
    std::string name;
    uint64_t count;
};

// One figure over the ranks.
struct Spread {
    Spread(const char* name, Records records, Figure figure) : name(name) {
        std::vector<std::pair<double, size_t>> all;
        for (const RankRecord& record : records) {
            all.emplace_back(figure(record), all.size());
        }
        std::ranges::sort(all);
        std::tie(least, least_rank) = all.front();
        std::tie(most, most_rank) = all.back();
        median = all[all.size() / 2].first;
    }

    const char* name;
    double least, median, most;
    size_t least_rank, most_rank;
};

struct Finding {
    std::string what;
    std::string remedy;
};

double percent(double part, double whole) {
    return whole != 0 ? 100 * part / whole : 0;
}

double bytes_sent(const RankRecord& record) {
    return std::accumulate(record.sent.bytes_to.begin(), record.sent.bytes_to.end(), 0.0);
}

// The page and the JSON are two forms of this.
struct Summary {
    explicit Summary(Records records) : records(records) {
        uint64_t of_small_collectives = 0;
        for (const RankRecord& record : records) {
            total += record.counters;
            of_small_collectives += record.sent.of_small_collectives;
            seconds = std::max(seconds, record.seconds);
        }
        for (size_t power = 0; power < SentTally().by_size.size(); ++power) {
            uint64_t count = 0;
            for (const RankRecord& record : records) {
                count += record.sent.by_size[power];
            }
            if (count != 0) {
                sizes.push_back(
                    {"up to " + bytes_text(std::ldexp(1, static_cast<int>(power))), count});
            }
        }
        protocols = {{"shared memory", total.send_shm},
                     {"inline", total.send_inline},
                     {"eager", total.send_eager},
                     {"rendezvous", total.send_rendezvous},
                     {"small collective", of_small_collectives},
                     {"RDMA put or get", total.put_rdma + total.get_rdma},
                     {"adapter atomic", total.rma_adapter_atomics},
                     {"RMA by the target", total.rma_served}};
        cache = {{"hits", total.reg_cache_hits},
                 {"misses", total.reg_cache_misses},
                 {"not cacheable", total.reg_cache_uncached}};
        spreads = {{"percent of time waiting", records,
                    [](const RankRecord& own) { return percent(own.waited, own.seconds); }},
                   {"KiB sent, put or got", records,
                    [](const RankRecord& own) { return bytes_sent(own) / 1024; }},
                   {"unexpected messages", records, [](const RankRecord& own) {
                        return static_cast<double>(own.counters.recv_unexpected);
                    }}};
        find_faults();
    }

    void on_ranks(bool (*has)(const RankRecord&), const char* what, const char* remedy) {
        if (const auto first = std::ranges::find_if(records, has); first != records.end()) {
            findings.push_back({concat(what, " on ", std::ranges::count_if(records, has),
                                       " of the ranks, such as ", first - records.begin(), " on ",
                                       first->host.data(), "."),
                                remedy});
        }
    }

    void find_faults() {
        on_ranks([](const RankRecord& own) { return own.is_uncached; },
                 "The registration cache is off", "Run ib-rma-info there for the cause.");
        on_ranks([](const RankRecord& own) { return own.is_far_from_adapter; },
                 "The adapter is on another socket",
                 "Let ADAPTER allow one on each socket, or bind the ranks near it.");
        on_ranks([](const RankRecord& own) { return own.has_fallen_back; },
                 "An mlx5 adapter is driven through plain verbs",
                 "Run ib-rma-info there for the cause.");
        on_ranks([](const RankRecord& own) { return own.shares_core; }, "Waits gave up the core",
                 "Start no more ranks than there are cores, and bind each to its own.");
        on_ranks([](const RankRecord& own) { return own.counters.reg_cache_failures != 0; },
                 "Memory could not be registered", "Raise the limit on locked memory (ulimit -l).");
        on_ranks(
            [](const RankRecord& own) {
                return own.counters.reg_cache_misses >
                       std::max<uint64_t>(100, own.counters.reg_cache_hits);
            },
            "Most long messages registered their buffer anew",
            "Reuse buffers, or raise REG_CACHE_MAX_BYTES if reg_cache_evictions is high.");
        on_ranks(
            [](const RankRecord& own) {
                return !own.is_uncached && own.counters.reg_cache_uncached >
                                               std::max<uint64_t>(100, own.counters.reg_cache_hits);
            },
            "Most long messages used memory whose registration cannot be cached",
            "Send from the heap or MPI_Alloc_mem, and not from files, shared or static data.");
        on_ranks([](const RankRecord& own) { return own.counters.send_no_credit != 0; },
                 "Short messages had to wait for their receives",
                 "Post receives earlier, or raise UNEXPECTED_LIMIT.");
        on_ranks(
            [](const RankRecord& own) {
                return own.counters.connections_closed > 2 * own.counters.connections / 3 + 100;
            },
            "Connections were closed and made again",
            "Raise MAX_QUEUE_PAIRS if the adapter allows it.");
        on_ranks([](const RankRecord& own) { return own.counters.rail_fallbacks != 0; },
                 "A further adapter could not be used",
                 "Check its link, or have ADAPTER avoid it.");
        if (const Spread& waiting = spreads.front();
            waiting.median - waiting.least > 30 && seconds > 1) {
            findings.push_back({concat("The others wait for rank ", waiting.least_rank, " on ",
                                       records[waiting.least_rank].host.data(), "."),
                                "Give it less work, or look for other load on its host."});
        }
    }

    Records records;
    Counters total;
    double seconds = 0;
    std::vector<Share> sizes, protocols, cache;
    std::vector<Spread> spreads;
    std::vector<Finding> findings;
};

// Whatever the program's locale.
std::ostringstream plain_stream() {
    std::ostringstream out;
    out.imbue(std::locale::classic());
    out << std::fixed << std::setprecision(1);
    return out;
}

void print_shares(std::ostream& out, const char* title, const std::vector<Share>& shares) {
    const double all = std::accumulate(
        shares.begin(), shares.end(), 0.0,
        [](double sum, const Share& each) { return sum + static_cast<double>(each.count); });
    out << '\n' << title << (all == 0 ? ": none\n" : "\n");
    for (const auto& [name, count] : shares) {
        if (const double share = percent(static_cast<double>(count), all); count != 0) {
            out << "  " << std::left << std::setw(20) << name << std::right << std::setw(14)
                << count << std::setw(7) << share << "%  "
                << std::string(std::lround(share / 4), '#') << '\n';
        }
    }
}

void print_list(std::ostream& out, char open, const auto& items, const auto& print) {
    out << open;
    const char* separator = "";
    for (const auto& item : items) {
        out << std::exchange(separator, ", ");
        print(item);
    }
    out << (open == '[' ? ']' : '}');
}

}  // namespace

std::string bytes_text(double bytes) {
    constexpr std::array kUnits{" bytes", " KiB", " MiB", " GiB", " TiB", " PiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) {
        bytes /= 1024;
    }
    std::ostringstream out = plain_stream();
    out << std::setprecision(bytes == std::floor(bytes) ? 0 : 1) << bytes << kUnits[unit];
    return out.str();
}

std::vector<std::vector<uint64_t>> traffic_between_bins(Records records) {
    const size_t width = SentTally::ranks_per_bin(static_cast<int>(records.size()));
    const size_t bins = (records.size() + width - 1) / width;
    std::vector traffic(bins, std::vector<uint64_t>(bins));
    for (size_t rank = 0; rank < records.size(); ++rank) {
        for (size_t bin = 0; bin < bins; ++bin) {
            traffic[rank / width][bin] += records[rank].sent.bytes_to[bin];
        }
    }
    return traffic;
}

std::string summary_page(Records records) {
    const Summary summary(records);
    std::ostringstream out = plain_stream();
    out << "ib-rma: a job of " << records.size() << " ranks, for " << summary.seconds << " s\n";
    print_shares(out, "Messages by size, with those of collectives", summary.sizes);
    print_shares(out, "Operations by protocol", summary.protocols);
    print_shares(out, "Look-ups in the registration cache", summary.cache);
    out << "\nBy rank                          least  (rank)      median        most  (rank)\n";
    for (const Spread& each : summary.spreads) {
        out << "  " << std::left << std::setw(24) << each.name << std::right << std::setw(12)
            << each.least << std::setw(8) << each.least_rank << ' ' << std::setw(11) << each.median
            << ' ' << std::setw(11) << each.most << std::setw(8) << each.most_rank << '\n';
    }
    out << (summary.findings.empty() ? "\nNothing looks wrong.\n" : "\nWhat looks wrong\n");
    for (const auto& [what, remedy] : summary.findings) {
        out << "  " << what << "\n    " << remedy << '\n';
    }
    return out.str();
}

std::string summary_json(Records records) {
    using tuning::quote;
    const Summary summary(records);
    std::ostringstream out = plain_stream();
    const auto shares = [&](const char* name, const std::vector<Share>& all) {
        out << ",\n " << quote(name) << ": ";
        print_list(out, '{', all,
                   [&](const Share& each) { out << quote(each.name) << ": " << each.count; });
    };
    out << std::setprecision(6) << R"({"format": 1, "ranks": )" << records.size()
        << R"(, "seconds": )" << summary.seconds;
    shares("sizes", summary.sizes);
    shares("protocols", summary.protocols);
    shares("cache", summary.cache);
    out << ",\n \"by_rank\": ";
    print_list(out, '{', summary.spreads, [&](const Spread& each) {
        out << quote(each.name) << R"(: {"least": )" << each.least << R"(, "least_rank": )"
            << each.least_rank << R"(, "median": )" << each.median << R"(, "most": )" << each.most
            << R"(, "most_rank": )" << each.most_rank << '}';
    });
    out << ",\n \"findings\": ";
    print_list(out, '[', summary.findings, [&](const Finding& each) {
        out << R"({"what": )" << quote(each.what) << R"(, "remedy": )" << quote(each.remedy) << '}';
    });
    out << ",\n \"counters\": ";
    print_list(out, '{', kCounters, [&](const CounterInfo& counter) {
        const auto value = [&](const RankRecord& record) { return record.counters.*counter.field; };
        const auto [least, most] = std::ranges::minmax_element(records, {}, value);
        out << "\n  " << quote(counter.name) << R"(: {"total": )" << summary.total.*counter.field
            << R"(, "least": )" << value(*least) << R"(, "most": )" << value(*most) << '}';
    });
    out << ",\n \"ranks_per_bin\": " << SentTally::ranks_per_bin(static_cast<int>(records.size()))
        << ",\n \"bytes_between_bins\": ";
    print_list(out, '[', traffic_between_bins(records), [&](const auto& row) {
        print_list(out, '[', row, [&](uint64_t bytes) { out << bytes; });
    });
    out << "}\n";
    return out.str();
}

}  // namespace ib_rma
