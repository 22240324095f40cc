#include "trace/document/document.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

#include "vmmref/program.h"

namespace vmmref {
namespace {

/// Of values, of references, and of one string's bytes. It keeps every count within 32 bits.
constexpr std::uint64_t kMaxCount = std::uint64_t{1} << 31;

void check_count(std::uint64_t count, std::string_view what) {
  if (count <= kMaxCount) return;
  throw InputError(fmt::format("the data has more than {} {}, the limit", kMaxCount, what));
}

/// What a value comes to when it is written out without sharing.
struct Shape {
  /// 0 until the walk reaches it.
  std::uint64_t values = 0;
  std::uint32_t depth = 0;
  /// The walk is inside it.
  bool open = false;
};

void add_child(Shape& parent, Shape child, std::uint64_t max_values) {
  check_document_depth(child.depth + 1U);
  parent.depth = std::max(parent.depth, child.depth + 1);
  parent.values += child.values;
  if (parent.values <= max_values) return;
  throw InputError(fmt::format("shared references expand the data more than {}-fold, the limit",
                               kMaxDocumentExpansion));
}

}  // namespace

void check_document_depth(std::size_t depth) {
  if (depth <= kMaxDocumentDepth) return;
  throw InputError(
      fmt::format("the data is nested more than {} levels deep, the limit", kMaxDocumentDepth));
}

Document::Value Document::root() const { return {this, root_}; }

// Depth first, entering each container once however often it is shared.
void Document::check_shape() const {
  struct Visit {
    Id id;
    std::uint32_t next_child;
  };
  const std::uint64_t max_values = kMaxDocumentExpansion * (reference_count_ + 1);
  std::vector<Shape> shapes(nodes_.size());
  std::vector<Visit> path;
  const auto enter = [&](Id id) {
    shapes[id] = {.values = 1, .depth = 1, .open = true};
    path.push_back({id, 0});
    check_document_depth(path.size());
  };

  if (nodes_[root_].is_container()) enter(root_);
  while (!path.empty()) {
    Visit& visit = path.back();
    const Node& node = nodes_[visit.id];
    if (visit.next_child == node.size) {
      shapes[visit.id].open = false;
      path.pop_back();
      continue;
    }
    const Id child = children_[node.payload + visit.next_child];
    const Shape shape = nodes_[child].is_container() ? shapes[child] : Shape{.values = 1};
    if (shape.open) throw InputError("the data refers to itself");
    if (shape.values == 0) {
      enter(child);
    } else {
      add_child(shapes[visit.id], shape, max_values);
      ++visit.next_child;
    }
  }
}

std::optional<bool> Document::Value::boolean() const {
  if (kind() != Kind::boolean) return std::nullopt;
  return node().payload != 0;
}

std::optional<std::uint64_t> Document::Value::natural() const {
  if (kind() != Kind::natural) return std::nullopt;
  return node().payload;
}

std::optional<std::uint64_t> Document::Value::bits() const {
  if (kind() != Kind::natural && kind() != Kind::negative) return std::nullopt;
  return node().payload;
}

std::optional<double> Document::Value::real() const {
  if (kind() == Kind::natural) return static_cast<double>(node().payload);
  if (kind() == Kind::negative)
    return static_cast<double>(static_cast<std::int64_t>(node().payload));
  if (kind() != Kind::real) return std::nullopt;
  return std::bit_cast<double>(node().payload);
}

std::string_view Document::Value::text() const {
  if (kind() != Kind::string) return {};
  return {document_->text_.data() + node().payload, node().size};
}

std::size_t Document::Value::size() const {
  if (!node().is_container()) return 0;
  return kind() == Kind::dict ? node().size / 2 : node().size;
}

Document::Value Document::Value::operator[](std::size_t index) const {
  return {document_, document_->children_[node().payload + index]};
}

std::optional<Document::Value> Document::Value::find(std::string_view key) const {
  if (kind() != Kind::dict) return std::nullopt;
  const Id* children = document_->children_.data() + node().payload;
  for (std::size_t end = node().size; end >= 2; end -= 2) {
    const Value candidate(document_, children[end - 2]);
    if (candidate.kind() == Kind::string && candidate.text() == key) {
      return Value(document_, children[end - 1]);
    }
  }
  return std::nullopt;
}

Document::Id Document::Builder::add_node(Kind kind, std::uint64_t payload, std::uint32_t size) {
  check_count(document_.nodes_.size() + 1, "values");
  document_.nodes_.push_back({.payload = payload, .size = size, .kind = kind});
  return static_cast<Id>(document_.nodes_.size() - 1);
}

Document::Id Document::Builder::add_integer(std::int64_t value) {
  return add_node(value < 0 ? Kind::negative : Kind::natural, static_cast<std::uint64_t>(value), 0);
}

Document::Id Document::Builder::add_real(double value) {
  return add_node(Kind::real, std::bit_cast<std::uint64_t>(value), 0);
}

Document::Id Document::Builder::add_string(std::string_view text) {
  check_count(text.size(), "bytes in one string");
  const std::size_t start = document_.text_.size();
  document_.text_ += text;
  return add_node(Kind::string, start, static_cast<std::uint32_t>(text.size()));
}

// Most containers are filled in one go and get an exact run. One that is filled in batches moves to
// the end of the array whenever it has doubled, which keeps building linear.
void Document::Builder::make_room(Node& container, std::size_t size) {
  if (container.has_slack && size <= std::bit_ceil(container.size)) return;
  std::vector<Id>& children = document_.children_;
  const std::size_t start = children.size();
  container.has_slack = container.size != 0;
  children.resize(start + (container.has_slack ? std::bit_ceil(size) : size));
  std::copy_n(children.data() + container.payload, container.size, children.data() + start);
  container.payload = start;
}

void Document::Builder::append(Id container, std::span<const Id> children) {
  if (children.empty()) return;
  document_.reference_count_ += children.size();
  check_count(document_.reference_count_, "references");
  Node& node = document_.nodes_[container];
  make_room(node, node.size + children.size());
  std::copy(children.begin(), children.end(),
            document_.children_.data() + node.payload + node.size);
  node.size += static_cast<std::uint32_t>(children.size());
}

Document Document::Builder::finish(Id root) && {
  document_.root_ = root;
  document_.check_shape();
  return std::move(document_);
}

std::string_view describe(Document::Kind kind) {
  constexpr std::array<std::string_view, 9> kNames{"None",
                                                   "a boolean",
                                                   "a whole number",
                                                   "a negative number",
                                                   "a number beyond 64 bits",
                                                   "a floating-point number",
                                                   "a string",
                                                   "a list",
                                                   "a dictionary"};
  return kNames.at(static_cast<std::size_t>(kind));
}

}  // namespace vmmref
