#include <catch2/catch.hpp>
#include <cstdlib>
#include <random>

#include "base/error.hpp"
#include "base/handle_table.hpp"
#include "base/layout.hpp"
#include "base/placement.hpp"
#include "base/settings_sources.hpp"

namespace ib_rma {
namespace {

using Catch::Contains;

Settings with(std::string_view stem, std::string_view value) {
    const auto rows = all_settings();
    const auto row = std::ranges::find(rows, concat(kSettingPrefix, stem), &Setting::name);
    REQUIRE(row != rows.end());
    Settings settings;
    row->parse(settings, value);
    return settings;
}

TEST_CASE("a settings file may be typed in many ways", "[base]") {
    const char* text =
        GENERATE("EAGER_LIMIT=16K\nADAPTER=a,b",
                 "\uFEFF# site\r\n\r\neager_limit = 16 KiB # why\r\nAdapter = a,b\r\n",
                 "export MPIR_CVAR_CH4_IB_RMA_EAGER_LIMIT=\"16k\"\rexport ADAPTER='a,b' # c\r",
                 "\teager-limit\u00A0=\t16384\nEAGER_LIMIT=16K\nRINGS=\nadapter = \u201Ca,b\u201D");
    LoadedSettings loaded;
    loaded.read_text(text, "site");
    CHECK(loaded.settings.eager_limit == 16 * kKiB);
    CHECK(loaded.settings.adapter == "a,b");
    CHECK(loaded.settings.rings == Settings().rings);
    CHECK(loaded.warnings.empty());
}

TEST_CASE("a bad line of a settings file is named", "[base]") {
    const auto [text, message] = GENERATE(table<std::string, std::string>(
        {{"\nRINGS 3", "site, line 2: expected NAME = VALUE"},
         {"[section]", "site, line 1: expected NAME = VALUE"},
         {"#\n\nRINGS = many", "site, line 3: MPIR_CVAR_CH4_IB_RMA_RINGS=many is not valid"},
         {"RINGS=1\nrings=2",
          "line 2: MPIR_CVAR_CH4_IB_RMA_RINGS has another value in site, line 1"},
         {"RINGS=x\nPORT=1\nPORT", "256.\nsite, line 3: expected"},
         {"ADAPTER=\"a", "line 1: a value in quotes must end"},
         {std::string("R\0I\0", 4), "site: is not UTF-8"}}));
    CHECK_THROWS_WITH(LoadedSettings().read_text(text, "site"), Catch::Contains(message));
}

TEST_CASE("only a path in a settings file may contain a #", "[base]") {
    LoadedSettings loaded;
    loaded.read_text("rings=3#c\nadapter=a#c\nsummary=run#1 #c\ntuning_file=t.json", "/etc/site");
    CHECK(loaded.settings.rings == 3);
    CHECK(loaded.settings.adapter == "a");
    CHECK(loaded.settings.summary == "run#1");
    CHECK(loaded.settings.tuning_file == "/etc/t.json");
}

TEST_CASE("a name that is no setting gets advice that fits", "[base]") {
    const auto [name, advice] = GENERATE(table<std::string, std::string>(
        {{"eager_limt", "Did you mean MPIR_CVAR_CH4_IB_RMA_EAGER_LIMIT?"},
         {"SETTING_FILE", "Did you mean MPIR_CVAR_CH4_IB_RMA_SETTINGS_FILE?"},
         {"SETTINGS_FILE", "It belongs in the environment."},
         {"MPIR_CVAR_CH4_NETMOD", "It belongs in the environment."},
         {"UCX_NET_DEVICES", "ib-rma-info lists the settings."}}));
    LoadedSettings loaded;
    loaded.read_text(name + "=1", "site");
    CHECK(loaded.warnings == std::vector{concat("site, line 1: ", name,
                                                " is not a setting, and is ignored. ", advice)});
}

TEST_CASE("settings take the usual spellings", "[base][settings]") {
    CHECK(with("EAGER_LIMIT", "4096").eager_limit == 4096);
    CHECK(with("EAGER_LIMIT", " 16 KiB ").eager_limit == 16384);
    CHECK(with("EAGER_LIMIT", "100b").eager_limit == 100);
    CHECK(with("UNEXPECTED_LIMIT", "3m").unexpected_limit == size_t{3} << 20);
    CHECK(with("UNEXPECTED_LIMIT", "5GB").unexpected_limit == size_t{5} << 30);
    CHECK(with("UNEXPECTED_LIMIT", "1T").unexpected_limit == size_t{1} << 40);
    CHECK(with("PKEY", "0x8001").pkey == 0x8001);
    CHECK(with("GID_INDEX", "-1").gid_index == -1);
    CHECK_FALSE(with("ZERO_COPY", "Off").zero_copy);
    CHECK(with("REPORT", "yes").report);
    CHECK(with("MODE", "AM").mode == Mode::kActiveMessages);
    CHECK(with("ADAPTER", " mlx5_1").adapter == "mlx5_1");
}

TEST_CASE("a bad setting is refused by name, with the valid values", "[base][settings]") {
    for (const char* value : {"", "K", "-1", "65K", "1.5K", "8X", "9007199254740992K", "0x"}) {
        CHECK_THROWS_WITH(
            with("EAGER_LIMIT", value),
            Contains(concat("EAGER_LIMIT=", value, " is")) && Contains("from 0 to 64K"));
    }
    CHECK_THROWS_WITH(with("RINGS", "1K"), Contains("from 0 to 256"));
    CHECK_THROWS_WITH(with("REPORT", "2"), Contains("0 or 1"));
    CHECK_THROWS_WITH(with("MODE", "fast"), Contains("one of native, p2p, am"));
    CHECK_THROWS_WITH(with("ADAPTER", std::string(Setting::kMaxText + 1, 'a')),
                      Contains("characters"));
}

TEST_CASE("every default is valid and reads back as it is printed", "[base][settings]") {
    for (const Setting& setting : all_settings()) {
        CAPTURE(setting.name);
        Settings settings;
        const std::string printed = setting.format(settings);
        setting.parse(settings, printed);
        CHECK(setting.format(settings) == printed);
    }
}

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs
TEST_CASE("MPIR_CVAR_ wins over MPICH's other prefixes", "[base][settings]") {
    setenv("MPICH_CH4_IB_RMA_RINGS", "3", 1);
    CHECK(load_settings().settings.rings == 3);
    setenv("MPIR_CVAR_CH4_IB_RMA_RINGS", "5", 1);
    CHECK(load_settings().settings.rings == 5);
    unsetenv("MPICH_CH4_IB_RMA_RINGS");
    unsetenv("MPIR_CVAR_CH4_IB_RMA_RINGS");
}
// NOLINTEND(concurrency-mt-unsafe)

// A random layout, and the offset of each byte of its first elements.
struct LayoutModel {
    static constexpr int kElements = 12;

    explicit LayoutModel(std::mt19937& random) {
        const auto between = [&](int least, int most) {
            return int64_t{std::uniform_int_distribution(least, most)(random)};
        };
        std::vector<std::pair<int64_t, int64_t>> blocks;
        int64_t period = 0;
        for (int64_t runs = between(1, 3); runs > 0; --runs) {
            const int64_t start = between(-40, 40);
            const int64_t length = between(blocks.empty() ? 1 : 0, 18);
            const int64_t stride = between(0, 3) == 0 ? length : between(-30, 30);
            const int64_t count = between(1, 9);
            for (int64_t i = 0; i < count; ++i) {
                blocks.emplace_back(start + i * stride, length);
            }
            period = count * stride;
        }
        layout = new Layout(between(0, 1) == 0 ? period : between(-300, 300));
        for (const auto& [offset, length] : blocks) {
            layout->append(offset, length);
        }
        layout->finish();
        for (int element = 0; element < kElements; ++element) {
            for (const auto& [offset, length] : blocks) {
                for (int64_t i = 0; i < length; ++i) {
                    offsets.push_back(element * layout->extent() + offset + i);
                }
            }
        }
    }

    boost::intrusive_ptr<Layout> layout;
    std::vector<int64_t> offsets;
};

TEST_CASE("a cursor visits the bytes that a list of offsets does", "[base][layout]") {
    constexpr int64_t kOrigin = 4096;
    std::mt19937 random(GENERATE(range(0U, 300U)));
    LayoutModel model(random);
    REQUIRE(model.layout->size() * LayoutModel::kElements == model.offsets.size());
    model.offsets.resize(1 + random() % model.offsets.size());
    const size_t size = model.offsets.size();
    const auto noise = [&] { return static_cast<std::byte>(random()); };
    std::vector<std::byte> memory(2 * kOrigin);
    std::ranges::generate(memory, noise);
    const Buffer buffer{address_of(&memory[kOrigin]), size, model.layout.get()};

    const Block span = buffer.span();
    CHECK(span.address <= buffer.address + std::ranges::min(model.offsets));
    CHECK(span.address + span.length > buffer.address + std::ranges::max(model.offsets));

    std::vector<std::byte> packed(size);
    std::vector<std::byte> expected;
    for (const int64_t offset : model.offsets) {
        expected.push_back(memory[kOrigin + offset]);
    }
    const auto in_pieces = [&](auto move) {
        for (Cursor cursor(buffer); cursor.remaining() != 0;) {
            const size_t done = size - cursor.remaining();
            REQUIRE(cursor.peek().address == buffer.address + model.offsets[done]);
            (cursor.*move)(&packed[done], std::min<size_t>(cursor.remaining(), random() % 300));
        }
    };
    in_pieces(&Cursor::gather);
    CHECK((packed == expected));

    std::ranges::generate(packed, noise);
    expected = memory;
    for (size_t i = 0; i < size; ++i) {
        expected[kOrigin + model.offsets[i]] = packed[i];
    }
    in_pieces(&Cursor::scatter);
    CHECK((memory == expected));
}

TEST_CASE("a regular layout is one run, however many blocks it has", "[base][layout]") {
    Layout layout(1 << 20);
    for (int64_t block = 0; block < 1000; ++block) {
        layout.append(block * 24, 8);
        layout.append(block * 24 + 8, 8);
    }
    layout.finish();
    CHECK(layout.runs().size() == 1);
    CHECK(layout.mean_block() == 16);
}

TEST_CASE("a handle names its object until it is removed, and never another", "[base]") {
    HandleTable<int> table;
    int first = 0;
    int second = 0;
    const uint64_t stale = table.add(first);
    CHECK(table.find(stale) == &first);
    table.remove(stale);
    const uint64_t fresh = table.add(second);
    CHECK(table.find(fresh) == &second);
    for (const uint64_t wrong : {stale, uint64_t{0}, fresh + 1, UINT64_MAX}) {
        CHECK(table.find(wrong) == nullptr);
    }
    table.for_each([&](int& object) {
        ++object;
        table.remove(fresh);
    });
    CHECK((first == 0 && second == 1 && table.find(fresh) == nullptr));
}

TEST_CASE("ranks outnumber cores on a machine or on a shared set of cores", "[base]") {
    const auto crowded = [](CoreCounts cores, const std::vector<Placement>& ranks) {
        return ranks_outnumber_cores(ranks.front(), cores, ranks);
    };
    CHECK_FALSE(crowded({2, 2}, {{1, 1}, {1, 1}, {2, 1}}));
    CHECK(crowded({2, 2}, {{1, 1}, {1, 1}, {1, 1}}));
    CHECK_FALSE(crowded({1, 2}, {{1, 1}, {1, 2}}));
    CHECK(crowded({1, 64}, {{1, 1}, {1, 1}}));
    CHECK(crowded({1, 2}, {{1, 1}, {1, 2}, {1, 3}}));
}

}  // namespace
}  // namespace ib_rma
