#include "oracle/search/accepted.h"

#include <fnmatch.h>

#include <algorithm>

#include "program/statement.h"
#include "program/text_file.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

void read_version(std::string_view text) {
  Statement line(text);
  const std::string_view magic = line.word("");
  if (lower_case(magic) != "vmmref-accepted") {
    throw InputError("the file must start with 'vmmref-accepted 1', not with " + quote(magic));
  }
  const std::string_view version = line.word("the format's version");
  if (version != "1") throw InputError("this vmmref reads version 1, not " + quote(version));
  line.finish();
}

std::string read_pattern(Statement& line) {
  const std::string_view word = line.word("");
  std::string pattern = lower_case(word);
  const std::size_t at = pattern.find('@');
  if (at != std::string::npos) {
    if (at != 0 && at + 1 != pattern.size() &&
        pattern.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.+*@:~") ==
            std::string::npos)
      return pattern;
    throw InputError(quote(word) + " is not a cause, such as no-leak@Pool::grow");
  }
  const std::size_t end = pattern.find_first_of(".+*");
  const std::string head = pattern.substr(0, end);
  const bool is_open = end != std::string::npos && pattern[end] == '*';
  const bool starts_well = std::any_of(
      kInvariantNames.begin(), kInvariantNames.end(),
      [&](std::string_view name) { return is_open ? name.starts_with(head) : name == head; });
  if (!starts_well ||
      pattern.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.+*") != std::string::npos) {
    throw InputError(quote(word) + " is not the id of a finding, such as no-leak+cuMemSetAccess");
  }
  return pattern;
}

}  // namespace

Accepted::Accepted(std::string_view text) : text_(text) {
  const auto read = [this](std::string_view words, std::uint32_t /*number*/) {
    Statement line(words);
    patterns_.push_back(read_pattern(line));
    line.finish();
  };
  if (!read_lines(text, read_version, read))
    throw InputError("the file must start with 'vmmref-accepted 1', and is empty");
}

bool Accepted::has(const std::string& id) const {
  const std::string lower = lower_case(id);
  return std::any_of(patterns_.begin(), patterns_.end(), [&](const std::string& pattern) {
    // A line is for ids or for causes.
    return (pattern.find('@') == pattern.npos) == (id.find('@') == id.npos) &&
           (covers(pattern, lower) || fnmatch(pattern.c_str(), lower.c_str(), 0) == 0);
  });
}

bool Accepted::has(const Finding& finding) const {
  if (!finding.diagnosis.cause.empty() && has(finding.diagnosis.cause)) return true;
  const std::string mark = "." + finding.violation.signature;
  for (std::string id : {finding.id, finding.former_id}) {
    if (has(id)) return true;
    const std::size_t at = mark.size() > 1 ? id.find(mark) : std::string::npos;
    if (at != std::string::npos && has(id.erase(at, mark.size()))) return true;
  }
  return false;
}

void Accepted::add(const Finding& finding) {
  patterns_.push_back(lower_case(finding.id));
  append_line(text_, fmt::format("{}  # {}", finding.id,
                                 printable(finding.violation.message.substr(0, 160))));
}

}  // namespace vmmref
