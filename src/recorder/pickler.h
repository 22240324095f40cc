#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace vmmref::recording {

/// Writes a pickle of protocol 2, with only opcodes that PyTorch's viewer knows.
class Pickler {
 public:
  void open_list() { open(']', kAppend); }
  /// Keys and values follow in turn.
  void open_dict() { open('}', kSetItems); }
  void close() {
    if (open_.back() == kSetItems) bytes_ += kSetItems;
    open_.pop_back();
    end_value();
  }

  void number(std::string_view key, std::uint64_t value) {
    word(key);
    // Little-endian and signed, so the top bit must be clear.
    std::string digits;
    for (; value >= 0x80; value >>= 8) digits += static_cast<char>(value);
    digits += static_cast<char>(value);
    bytes_ += {'\x8a', static_cast<char>(digits.size())};
    bytes_ += digits;
  }

  void boolean(std::string_view key, bool value) {
    word(key);
    bytes_ += value ? '\x88' : '\x89';
  }

  /// For literals: fewer than 256 different ones, each of fewer than 256 bytes. Each is spelt once.
  void word(std::string_view text) {
    const auto [entry, is_new] = words_.try_emplace(text, static_cast<char>(words_.size()));
    if (is_new) {
      bytes_ += {'X', static_cast<char>(text.size()), 0, 0, 0};
      bytes_ += text;
    }
    bytes_ += {is_new ? 'q' : 'h', entry->second};
    end_value();
  }

  void word(std::string_view key, std::string_view text) {
    word(key);
    word(text);
  }
  void open_list(std::string_view key) {
    word(key);
    open_list();
  }

  std::string finish() && { return std::move(bytes_) + '.'; }

 private:
  static constexpr char kAppend = 'a';
  static constexpr char kSetItems = 'u';

  void open(char empty, char filler) {
    bytes_ += empty;
    if (filler == kSetItems) bytes_ += '(';
    open_.push_back(filler);
  }

  /// One by one, as the viewer's stack would not hold a long history in one batch.
  void end_value() {
    if (!open_.empty() && open_.back() == kAppend) bytes_ += kAppend;
  }

  std::string bytes_ = "\x80\x02";
  std::vector<char> open_;
  std::map<std::string_view, char> words_;
};

}  // namespace vmmref::recording
