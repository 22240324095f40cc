// Plain data as a pickle or JSON holds it: numbers, strings, lists and dictionaries.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace vmmref {

/// Containers within containers. A PyTorch snapshot has up to nine levels.
inline constexpr std::size_t kMaxDocumentDepth = 100;
/// Written out without sharing, a document may have this many values for each reference that it
/// stores. A snapshot in which every event shares one stack of 1,000 frames has about 500.
inline constexpr std::uint64_t kMaxDocumentExpansion = 4096;

/// Throws InputError above kMaxDocumentDepth.
void check_document_depth(std::size_t depth);

/// Immutable, acyclic and within the limits above. A value may be shared by several containers.
/// The storage is three flat arrays, so nothing recurses over it.
class Document {
 public:
  using Id = std::uint32_t;
  enum class Kind : std::uint8_t {
    null,
    boolean,
    /// From 0 to 2^64 - 1.
    natural,
    /// From -2^63 to -1.
    negative,
    /// Any other integer. Its value is not kept.
    huge,
    real,
    string,
    list,
    dict,
  };
  class Value;
  class Builder;

  Value root() const;
  /// The items, keys and values stored in all containers: a measure of size that sharing cannot
  /// inflate.
  std::uint64_t reference_count() const { return reference_count_; }

 private:
  struct Node {
    /// A scalar's bits, or where the contents start in `text_` or `children_`.
    std::uint64_t payload = 0;
    /// Bytes of a string, or children of a container. A dict's keys and values alternate.
    std::uint32_t size = 0;
    Kind kind = Kind::null;
    /// Its run in `children_` has room for `size` rounded up to a power of two.
    bool has_slack = false;

    bool is_container() const { return kind == Kind::list || kind == Kind::dict; }
  };

  Document() = default;
  void check_shape() const;

  std::vector<Node> nodes_;
  std::vector<Id> children_;
  std::string text_;
  std::uint64_t reference_count_ = 0;
  Id root_ = 0;
};

/// A view of one value, valid while its document stays where it is. Asking for what the value is
/// not gives an empty answer.
class Document::Value {
 public:
  Kind kind() const { return node().kind; }
  /// Equal for two views of one shared value, so that work on it can be cached.
  Id id() const { return id_; }

  std::optional<bool> boolean() const;
  std::optional<std::uint64_t> natural() const;
  /// A natural or a negative integer, modulo 2^64.
  std::optional<std::uint64_t> bits() const;
  /// Also for an integer, since JSON does not tell 1.0 from 1.
  std::optional<double> real() const;
  /// Not necessarily UTF-8.
  std::string_view text() const;

  /// The items of a list, or the entries of a dict.
  std::size_t size() const;
  /// An item of a list. `index` must be below size().
  Value operator[](std::size_t index) const;
  /// The last entry of a dict with this key. Takes time in proportion to size().
  std::optional<Value> find(std::string_view key) const;

 private:
  friend class Document;
  Value(const Document* document, Id id) : document_(document), id_(id) {}
  const Node& node() const { return document_->nodes_[id_]; }

  const Document* document_;
  Id id_;
};

/// Containers may be filled in any order, and after they were put into others. Throws InputError
/// when a limit is passed.
class Document::Builder {
 public:
  /// A null, a huge integer, or an empty list or dict.
  Id add(Kind kind) { return add_node(kind, 0, 0); }
  Id add_boolean(bool value) { return add_node(Kind::boolean, value ? 1 : 0, 0); }
  Id add_natural(std::uint64_t value) { return add_node(Kind::natural, value, 0); }
  Id add_integer(std::int64_t value);
  Id add_real(double value);
  Id add_string(std::string_view text);
  /// Adds items to a list, or keys and values in turn to a dict.
  void append(Id container, std::span<const Id> children);

  Value view(Id id) const { return {&document_, id}; }
  /// Refuses a value that contains itself, is nested too deeply or expands too far.
  Document finish(Id root) &&;

 private:
  Id add_node(Kind kind, std::uint64_t payload, std::uint32_t size);
  void make_room(Node& container, std::size_t size);

  Document document_;
};

/// For messages: "a list", "a negative number".
std::string_view describe(Document::Kind kind);

}  // namespace vmmref
