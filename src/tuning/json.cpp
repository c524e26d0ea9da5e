// The only file that includes nlohmann-json, which is slow to compile.
#include "tuning/json.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace ib_rma::tuning {
namespace {

using Kind = Json::Kind;

// The parser tells its handler no positions, so its input does.
struct TrackingIterator {
    using iterator_category = std::input_iterator_tag;
    using value_type = char;
    using difference_type = std::ptrdiff_t;
    using pointer = const char*;
    using reference = const char&;

    reference operator*() const { return *at; }
    TrackingIterator& operator++() {
        *furthest = ++at;
        return *this;
    }
    bool operator==(const TrackingIterator& other) const { return at == other.at; }

    const char* at;
    const char** furthest;
};

// Handles the parser's events.
class Reader {
public:
    Reader(std::string_view bytes, std::string_view skipped)
        : bytes_(bytes), skipped_(skipped), read_(bytes.data()), counted_(bytes.data()) {}

    Json read() {
        // The parser would take a zero byte for the end of the text.
        if (const size_t zero = bytes_.find('\0'); zero != std::string_view::npos) {
            read_ += zero + 1;
            place().refuse(
                "a zero byte: this is not UTF-8 text. If it is UTF-16, save it as UTF-8.");
        }
        nlohmann::json::sax_parse(TrackingIterator{bytes_.data(), &read_},
                                  TrackingIterator{bytes_.data() + bytes_.size(), &read_}, this);
        return std::move(root_);
    }

    bool null() { return add(Kind::kNull); }
    bool boolean(bool /*value*/) { return add(Kind::kBoolean); }
    bool number_integer(int64_t value) { return add(Kind::kNumber, static_cast<double>(value)); }
    bool number_unsigned(uint64_t value) { return add(Kind::kNumber, static_cast<double>(value)); }
    bool number_float(double value, const std::string& /*text*/) {
        return add(Kind::kNumber, value);
    }
    bool string(std::string& text) { return add(Kind::kText, 0, std::move(text)); }
    static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
    bool start_object(size_t /*size*/) { return open(Kind::kObject); }
    bool start_array(size_t /*size*/) { return open(Kind::kArray); }
    bool end_object() { return close(); }
    bool end_array() { return close(); }

    bool key(std::string& name) {
        name = lower_case(name);
        if (depth_ == 1) {
            skipping_ = false;
            key_ = name;
            if (!skipped_.empty() && name == skipped_) {
                add(Kind::kNull);
                skipping_ = true;
            }
        } else {
            key_ = std::move(name);
        }
        return true;
    }

    bool parse_error(size_t /*position*/, const std::string& /*token*/,
                     const nlohmann::json::exception& error) {
        // The library's text is "[id] parse error at PLACE: CONTEXT - CAUSE; last read: 'TOKEN'".
        std::string_view cause = error.what();
        cause = cause.substr(0, cause.find("; last read")).substr(0, kLongestCause);
        const size_t dash = cause.find(" - ");
        cause.remove_prefix(dash != std::string_view::npos ? dash + 3 : cause.find("] ") + 2);
        place().refuse(
            "not valid JSON: ", cause,
            cause == "invalid literal" ? " (JSON has no comments, and words need quotes)." : ".");
    }

private:
    static constexpr size_t kLongestCause = 300;

    // An empty value at the last character read.
    Json place(size_t lookahead = 0) {
        for (; counted_ + 1 + lookahead < read_; ++counted_) {
            const bool ends_line = *counted_ == '\n' || (*counted_ == '\r' && counted_[1] != '\n');
            line_ += ends_line ? 1 : 0;
            column_ = ends_line ? 1 : column_ + 1;
        }
        Json value;
        value.line = line_;
        value.column = column_;
        return value;
    }

    bool add(Kind kind, double number = 0, std::string text = {}) {
        if (skipping_) {
            return true;
        }
        // Only the character after a number shows that it has ended.
        Json value = place(kind == Kind::kNumber ? 1 : 0);
        if (++values_ > Json::kMaxValues) {
            value.refuse("too large: more than ", Json::kMaxValues, " values.");
        }
        value.kind = kind;
        value.number = number;
        value.string = std::move(text);
        if (open_.empty()) {
            root_ = std::move(value);
            return true;
        }
        if (open_.back()->kind == Kind::kObject) {
            value.key = std::move(key_);
        }
        open_.back()->children.push_back(std::move(value));
        return true;
    }

    bool open(Kind kind) {
        if (++depth_ > Json::kMaxDepth) {
            place().refuse("too deep: more than ", Json::kMaxDepth, " brackets are open.");
        }
        if (!skipping_) {
            add(kind);
            open_.push_back(open_.empty() ? &root_ : &open_.back()->children.back());
        }
        return true;
    }

    bool close() {
        if (depth_-- == open_.size()) {
            refuse_repeated_key(*open_.back());
            open_.pop_back();
        }
        return true;
    }

    static void refuse_repeated_key(const Json& value) {
        if (value.kind != Kind::kObject) {
            return;
        }
        std::map<std::string_view, const Json*> seen;
        for (const Json& member : value.children) {
            if (const auto [first, is_new] = seen.emplace(member.key, &member); !is_new) {
                member.refuse(excerpt(member.key), " was given already, on line ",
                              first->second->line, ". Remove one of the two.");
            }
        }
    }

    std::string_view bytes_;
    std::string_view skipped_;
    const char* read_;
    const char* counted_;
    uint32_t line_ = 1;
    uint32_t column_ = 1;
    size_t depth_ = 0;
    size_t values_ = 0;
    bool skipping_ = false;
    std::string key_;
    Json root_;
    std::vector<Json*> open_;
};

[[noreturn]] void refuse_value(const Json& value, std::string_view expected) {
    constexpr std::array kKinds{"null", "true or false", "", "", "an array", "an object"};
    const std::string found = value.kind == Kind::kNumber ? concat(value.number)
                              : value.kind == Kind::kText
                                  ? "the string " + excerpt(value.string)
                                  : kKinds.at(static_cast<size_t>(value.kind));
    value.refuse("expected ", expected, value.key.empty() ? "" : " for " + excerpt(value.key),
                 ", but found ", found, ".");
}

}  // namespace

const Json* Json::find(std::string_view name) const {
    const auto member = std::ranges::find(members(), name, &Json::key);
    return member == children.end() ? nullptr : &*member;
}

const Json& Json::at(std::string_view name) const {
    const Json* member = find(name);
    if (member == nullptr) {
        refuse("this object lacks ", quote(name), ".");
    }
    return *member;
}

const std::vector<Json>& Json::members() const {
    if (kind != Kind::kObject) {
        refuse_value(*this, "an object");
    }
    return children;
}

const std::vector<Json>& Json::elements() const {
    if (kind != Kind::kArray) {
        refuse_value(*this, "an array");
    }
    return children;
}

const std::string& Json::text() const {
    if (kind != Kind::kText) {
        refuse_value(*this, "a string");
    }
    return string;
}

uint64_t Json::whole_number(uint64_t least, uint64_t most) const {
    if (kind != Kind::kNumber || number != std::floor(number) ||
        number < static_cast<double>(least) || number > static_cast<double>(most)) {
        refuse_value(*this, concat("a whole number from ", least, " to ", most));
    }
    return static_cast<uint64_t>(number);
}

Json parse_json(std::string_view bytes, std::string_view skipped) {
    return Reader(bytes, skipped).read();
}

std::string quote(std::string_view text) {
    return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

std::string excerpt(std::string_view text) {
    constexpr size_t kLongest = 60;
    return quote(text.substr(0, kLongest)) + (text.size() > kLongest ? "..." : "");
}

}  // namespace ib_rma::tuning
