#include "trace/document/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";
/// The parser knows no NaN. This spelling of zero, which no writer uses, stands in for it, and is
/// short enough to leave every line and column where it was.
constexpr std::string_view kNotFinite = "0E9";

void replace_non_finite(std::string& text) {
  if (text.find("NaN") == std::string::npos && text.find("Infinity") == std::string::npos) return;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string && text[i] == '\\') ++i;
    if (in_string || (text[i] != 'N' && text[i] != 'I')) continue;
    // After a digit, the stand-in would become part of another number.
    if (i > 0 && std::string_view(" \t\r\n:,[-").find(text[i - 1]) == std::string::npos) continue;
    const std::string_view word = text[i] == 'N' ? "NaN" : "Infinity";
    if (text.compare(i, word.size(), word) != 0) continue;
    text.replace(i, word.size(), fmt::format("{:{}}", kNotFinite, word.size()));
  }
}

/// An iterator that says how far the parser has read, which its events do not.
struct JsonCursor : std::iterator_traits<std::istream_iterator<char>> {
  const char* at;
  std::size_t* read_bytes;

  const char& operator*() const { return *at; }
  bool operator==(const JsonCursor& other) const { return at == other.at; }
  JsonCursor& operator++() {
    ++at;
    ++*read_bytes;
    return *this;
  }
};

/// The parser's own words, without the position before them and the input after them.
std::string json_cause(std::string_view message) {
  const std::size_t dash = message.find(" - ");
  if (dash == std::string_view::npos) return "a number is too large";
  message.remove_prefix(dash + 3);
  return printable(message.substr(0, message.find("; last read")));
}

/// Receives the parser's events. Neither of the two recurses.
class JsonReader {
 public:
  JsonReader(std::string_view text, const ReadProgress& progress)
      : text_(text), ticker_(progress, text.size()) {}

  Document run() && {
    try {
      nlohmann::json::sax_parse(JsonCursor{{}, text_.data(), &read_bytes_},
                                JsonCursor{{}, text_.data() + text_.size(), &read_bytes_}, this);
      // The parser takes a zero byte for the end.
      if (text_.find_first_not_of('\0', read_bytes_) != std::string_view::npos) {
        throw InputError("more data follows the JSON");
      }
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", position(), error.what()));
    }
    return std::move(builder_).finish(values_.back());
  }

  bool null() { return push(builder_.add(Document::Kind::null)); }
  bool boolean(bool value) { return push(builder_.add_boolean(value)); }
  bool number_integer(std::int64_t value) { return push(builder_.add_integer(value)); }
  bool number_unsigned(std::uint64_t value) { return push(builder_.add_natural(value)); }
  bool number_float(double value, const std::string& written) {
    // From here on, a double stands for several integers.
    constexpr double kInexact = 0x1p53;
    if (value == 0 && written.ends_with(kNotFinite)) {
      return push(builder_.add_real(std::numeric_limits<double>::quiet_NaN()));
    }
    if (written.find_first_not_of("-0123456789") == std::string::npos) {
      return push(builder_.add(Document::Kind::huge));
    }
    if (std::abs(value) >= kInexact || std::trunc(value) != value) {
      return push(builder_.add_real(value));
    }
    return number_integer(static_cast<std::int64_t>(value));
  }

  /// Keys, actions and file names repeat without end, so each is stored once, as in a pickle.
  bool string(const std::string& text) {
    constexpr std::size_t kMostShared = 100'000;
    if (const auto found = strings_.find(text); found != strings_.end()) return push(found->second);
    if (strings_.size() == kMostShared) strings_.clear();
    return push(strings_.emplace(text, builder_.add_string(text)).first->second);
  }
  bool key(const std::string& text) { return string(text); }
  static bool binary(const nlohmann::json::binary_t& /*never in text*/) { return false; }

  bool start_object(std::size_t /*size*/) { return open(); }
  bool end_object() { return close(Document::Kind::dict); }
  bool start_array(std::size_t /*size*/) { return open(); }
  bool end_array() { return close(Document::Kind::list); }

  bool parse_error(std::size_t offset, const std::string& /*token*/, const std::exception& error) {
    if (starts_.empty() && !values_.empty()) {
      throw InputError("more data follows the JSON; was a second one appended to the file?");
    }
    if (offset > text_.size()) throw InputError("the JSON is truncated: it ends unfinished");
    throw InputError("the JSON is broken: " + json_cause(error.what()));
  }

 private:
  bool push(Document::Id value) {
    values_.push_back(value);
    ticker_.tick(read_bytes_);
    return true;
  }

  bool open() {
    starts_.push_back(values_.size());
    check_document_depth(starts_.size());
    return true;
  }

  bool close(Document::Kind kind) {
    const Document::Id container = builder_.add(kind);
    builder_.append(container, std::span(values_).subspan(starts_.back()));
    values_.resize(starts_.back());
    starts_.pop_back();
    return push(container);
  }

  /// Of the last byte read.
  std::string position() const {
    const std::string_view before = text_.substr(0, std::max<std::size_t>(read_bytes_, 1) - 1);
    return fmt::format("line {}, column {}", 1 + std::count(before.begin(), before.end(), '\n'),
                       before.size() - (before.rfind('\n') + 1) + 1);
  }

  std::string_view text_;
  std::size_t read_bytes_ = 0;
  ProgressTicker ticker_;
  Document::Builder builder_;
  /// The contents of the open containers, and where each one's start.
  std::vector<Document::Id> values_;
  std::vector<std::size_t> starts_;
  std::unordered_map<std::string, Document::Id> strings_;
};

}  // namespace

// The second character keeps a title such as "[INFO] log" from counting.
bool looks_like_json(std::string_view text) {
  const std::size_t first = text.find_first_not_of(kJsonSpace);
  if (first == std::string_view::npos || (text[first] != '{' && text[first] != '[')) return false;
  const std::size_t second = text.find_first_not_of(kJsonSpace, first + 1);
  return second == std::string_view::npos || text.find_first_of("\"'{}[]/", second) == second;
}

Document read_json(std::string text, const ReadProgress& progress) {
  replace_non_finite(text);
  return JsonReader(text, progress).run();
}

}  // namespace vmmref
