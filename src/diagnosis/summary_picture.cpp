// Who sends to whom, as SVG.
#include <algorithm>
#include <cmath>
#include <sstream>

#include "diagnosis/summary.hpp"

namespace ib_rma {

std::string summary_picture(std::span<const RankRecord> records) {
    constexpr size_t kMargin = 70;
    constexpr size_t kMostLabels = 8;
    constexpr double kDecades = 4;
    const auto traffic = traffic_between_bins(records);
    const size_t width = SentTally::ranks_per_bin(static_cast<int>(records.size()));
    const size_t cell = 512 / traffic.size();
    const size_t end = kMargin + cell * traffic.size();
    uint64_t most = 0;
    for (const auto& row : traffic) {
        most = std::max(most, std::ranges::max(row));
    }

    std::ostringstream out;
    out.imbue(std::locale::classic());
    const auto text = [&](size_t x, size_t y, const char* anchor, const auto& words) {
        out << "<text x='" << x << "' y='" << y << "' text-anchor='" << anchor << "'>" << words
            << "</text>\n";
    };
    out << "<svg xmlns='http://www.w3.org/2000/svg' width='" << end + 20 << "' height='" << end + 40
        << "' font-family='sans-serif' font-size='13'>\n<rect width='100%' height='100%' "
           "fill='white'/>\n";
    text(kMargin, 24, "start",
         "Bytes that each row's rank has sent to, put to or got from each column's");
    text(kMargin, end + 26, "start",
         "Darkest: " + bytes_text(static_cast<double>(most)) +
             ". Palest: a ten-thousandth of that, or less. White: none.");
    for (size_t from = 0; from < traffic.size(); ++from) {
        if (from % ((traffic.size() + kMostLabels - 1) / kMostLabels) == 0) {
            text(kMargin - 6, kMargin + from * cell + cell / 2 + 4, "end", from * width);
            text(kMargin + from * cell + cell / 2, kMargin - 8, "middle", from * width);
        }
        for (size_t to = 0; to < traffic.size(); ++to) {
            if (const auto bytes = static_cast<double>(traffic[from][to]); bytes != 0) {
                const double shade =
                    std::max(0.08, 1 + std::log10(bytes / static_cast<double>(most)) / kDecades);
                out << "<rect x='" << kMargin + to * cell << "' y='" << kMargin + from * cell
                    << "' width='" << cell << "' height='" << cell
                    << "' fill='#08306b' fill-opacity='" << shade << "'><title>" << from * width
                    << " to " << to * width << ": " << bytes_text(bytes) << "</title></rect>\n";
            }
        }
    }
    out << "<path d='M" << kMargin << ' ' << kMargin << 'H' << end << 'V' << end << 'H' << kMargin
        << "Z' fill='none' stroke='gray'/>\n</svg>\n";
    return out.str();
}

}  // namespace ib_rma
