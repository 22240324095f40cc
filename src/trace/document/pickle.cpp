#include "trace/document/pickle.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <new>

#include "trace/document/pickle_scalars.h"
#include "vmmref/program.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

using namespace std::string_view_literals;
using Id = Document::Id;
using Kind = Document::Kind;

/// Named as in Python's pickletools.
// clang-format off
enum class Code : unsigned char {
  // Scalars.
  none = 'N', newtrue = 0x88, newfalse = 0x89,
  int_ = 'I', long_ = 'L', binint = 'J', binint1 = 'K', binint2 = 'M', long1 = 0x8a, long4 = 0x8b,
  float_ = 'F', binfloat = 'G',
  unicode = 'V', short_binunicode = 0x8c, binunicode = 'X', binunicode8 = 0x8d,
  short_binstring = 'U', binstring = 'T',
  short_binbytes = 'C', binbytes = 'B', binbytes8 = 0x8e, bytearray8 = 0x96,
  // Containers.
  empty_list = ']', empty_tuple = ')', empty_set = 0x8f, empty_dict = '}',
  list = 'l', tuple = 't', frozenset = 0x91, dict = 'd', tuple1 = 0x85, tuple2 = 0x86, tuple3 = 0x87,
  append = 'a', appends = 'e', additems = 0x90, setitem = 's', setitems = 'u',
  // The machine.
  proto = 0x80, frame = 0x95, stop = '.', mark = '(', pop = '0', pop_mark = '1', dup = '2',
  memoize = 0x94, put = 'p', binput = 'q', long_binput = 'r',
  get = 'g', binget = 'h', long_binget = 'j',
  // Refused.
  global = 'c', stack_global = 0x93, inst = 'i', obj = 'o', reduce = 'R', build = 'b',
  newobj = 0x81, newobj_ex = 0x92, ext1 = 0x82, ext2 = 0x83, ext4 = 0x84,
  persid = 'P', binpersid = 'Q', next_buffer = 0x97, readonly_buffer = 0x98, string = 'S',
};
// clang-format on

constexpr std::uint64_t kHighestProtocol = 5;
constexpr Id kNoValue = std::numeric_limits<Id>::max();

bool is_zip(std::string_view bytes) { return bytes.starts_with("PK\x03\x04"); }

/// By the names in a zip archive's directory, which is at its end.
bool is_workbook(std::string_view zip) {
  const std::string_view end = zip.substr(zip.size() - std::min<std::size_t>(zip.size(), 64 * KiB));
  return end.find("xl/workbook.") != std::string_view::npos ||
         end.find("META-INF/manifest.xml") != std::string_view::npos;
}

/// Before torch.save wrote zip archives, it began with a pickle of this magic number.
bool is_legacy_torch_save(std::string_view bytes) {
  return bytes.substr(0, 32).find("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.") !=
         std::string_view::npos;
}

/// "cMODULE\nNAME\n", with which protocols 0 and 1 begin an object.
bool starts_with_global(std::string_view bytes) {
  if (!bytes.starts_with('c')) return false;
  for (int line = 0; line < 2; ++line) {
    const std::size_t end =
        bytes.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.");
    if (end == 0 || end == std::string_view::npos || bytes[end] != '\n') return false;
    bytes.remove_prefix(end + 1);
  }
  return bytes.starts_with("p0") || bytes.find_first_of("(q).") == 0;
}

/// Pickle's stack machine, less every instruction that reaches outside the file.
class Machine {
 public:
  explicit Machine(std::string_view bytes) : rest_(bytes), total_bytes_(bytes.size()) {}

  Document run(const ReadProgress& progress) && {
    ProgressTicker ticker(progress, total_bytes_);
    for (Code code = next_code(); code != Code::stop; code = next_code()) {
      execute(code);
      ticker.tick(code_offset_);
    }
    if (stack_.size() != 1 || !marks_.empty()) corrupt("it does not end with exactly one value");
    // PyTorch's viewer pads pickles with zeros, and a shell may add a newline.
    if (rest_.find_first_not_of("\0\n\r\t "sv) != std::string_view::npos) {
      throw InputError(fmt::format(
          "the pickle is followed by {} more bytes; was a second one appended to the file?",
          rest_.size()));
    }
    return std::move(builder_).finish(stack_.back());
  }

 private:
  void execute(Code code);
  [[noreturn]] void refuse(Code code);

  [[noreturn]] void corrupt(std::string_view cause) const {
    throw InputError(fmt::format("the pickle is corrupt at byte {}: {}", code_offset_, cause));
  }

  [[noreturn]] void truncated() const {
    throw InputError(
        fmt::format("the pickle is truncated: it ends, unfinished, after {} bytes", total_bytes_));
  }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) truncated();
    const std::string_view taken(rest_.data(), count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::uint64_t take_number(std::size_t width) { return pickle::little_endian(take(width)); }
  std::string_view take_counted(std::size_t width) { return take(take_number(width)); }

  std::string_view take_line() {
    const std::string_view line = take(rest_.find('\n'));
    take(1);
    return line;
  }

  std::uint64_t take_text_index() {
    const auto index = parse_count(take_line());
    if (!index) corrupt("a memo index is not a number");
    return *index;
  }

  Code next_code() {
    code_offset_ = total_bytes_ - rest_.size();
    return static_cast<Code>(take(1)[0]);
  }

  void push(std::optional<Id> value) {
    if (!value) corrupt("a number or a string is misspelt");
    stack_.push_back(*value);
  }

  /// Where the top `count` values start. They may not reach below the innermost mark.
  std::size_t start_of_top(std::size_t count) const {
    const std::size_t floor = marks_.empty() ? 0 : marks_.back();
    if (stack_.size() - floor < count) corrupt("an instruction lacks its operands");
    return stack_.size() - count;
  }

  Id top() const { return stack_[start_of_top(1)]; }

  void push_mark() {
    if (marks_.size() == kMaxDocumentDepth) {
      throw InputError(fmt::format("the pickle is nested more than {} levels deep, the limit",
                                   kMaxDocumentDepth));
    }
    marks_.push_back(stack_.size());
  }

  std::size_t pop_mark() {
    if (marks_.empty()) corrupt("an instruction lacks its mark");
    const std::size_t start = marks_.back();
    marks_.pop_back();
    return start;
  }

  /// Moves the values from `start` on into a container.
  void fill(Id container, Kind kind, std::size_t start) {
    const std::span<const Id> values = std::span(stack_).subspan(start);
    const Kind actual = builder_.view(container).kind();
    if (actual != kind)
      corrupt(fmt::format("it treats {} as {}", describe(actual), describe(kind)));
    if (kind == Kind::dict && values.size() % 2 != 0) corrupt("a key has no value");
    builder_.append(container, values);
    stack_.resize(start);
  }

  void collect(Kind kind, std::size_t start) {
    const Id container = builder_.add(kind);
    fill(container, kind, start);
    push(container);
  }

  /// Fills the container that lies just below `start`.
  void extend(Kind kind, std::size_t start) {
    fill(stack_[start_of_top(stack_.size() - start + 1)], kind, start);
  }

  void remember(std::uint64_t index) {
    // Picklers count from 0 or 1, so the file's size bounds the memo's.
    if (index > total_bytes_ + 255) corrupt("a memo index is out of range");
    if (index >= memo_.size()) memo_.resize(index + 1, kNoValue);
    if (memo_[index] == kNoValue) ++memo_count_;
    memo_[index] = top();
  }

  void recall(std::uint64_t index) {
    if (index >= memo_.size() || memo_[index] == kNoValue) {
      corrupt("it refers to a value that it has not stored");
    }
    push(memo_[index]);
  }

  void check_protocol() {
    const std::uint64_t protocol = take_number(1);
    if (protocol <= kHighestProtocol) return;
    throw InputError(fmt::format("the pickle uses protocol {}; only 0 to {} can be read", protocol,
                                 kHighestProtocol));
  }

  std::string_view rest_;
  std::size_t total_bytes_;
  std::size_t code_offset_ = 0;
  Document::Builder builder_;
  std::vector<Id> stack_;
  /// Heights of `stack_`, in rising order.
  std::vector<std::size_t> marks_;
  std::vector<Id> memo_;
  std::size_t memo_count_ = 0;
};

// clang-format off
void Machine::execute(Code code) {
  switch (code) {
    // The machine.
    case Code::proto:            check_protocol(); break;
    case Code::frame:            if (take_number(8) > rest_.size()) truncated(); break;
    case Code::mark:             push_mark(); break;
    case Code::pop:              stack_.resize(start_of_top(1)); break;
    case Code::pop_mark:         stack_.resize(pop_mark()); break;
    case Code::dup:              push(top()); break;
    case Code::memoize:          remember(memo_count_); break;
    case Code::put:              remember(take_text_index()); break;
    case Code::binput:           remember(take_number(1)); break;
    case Code::long_binput:      remember(take_number(4)); break;
    case Code::get:              recall(take_text_index()); break;
    case Code::binget:           recall(take_number(1)); break;
    case Code::long_binget:      recall(take_number(4)); break;
    // Scalars.
    case Code::none:             push(builder_.add(Kind::null)); break;
    case Code::newtrue:          push(builder_.add_boolean(true)); break;
    case Code::newfalse:         push(builder_.add_boolean(false)); break;
    case Code::binint1:          push(builder_.add_natural(take_number(1))); break;
    case Code::binint2:          push(builder_.add_natural(take_number(2))); break;
    case Code::binint:           push(pickle::add_binary_integer(builder_, take(4))); break;
    case Code::long1:            push(pickle::add_binary_integer(builder_, take_counted(1))); break;
    case Code::long4:            push(pickle::add_binary_integer(builder_, take_counted(4))); break;
    case Code::binfloat:         push(pickle::add_binary_real(builder_, take(8))); break;
    case Code::int_:
    case Code::long_:            push(pickle::add_text_integer(builder_, take_line())); break;
    case Code::float_:           push(pickle::add_text_real(builder_, take_line())); break;
    case Code::unicode:          push(pickle::add_text_string(builder_, take_line())); break;
    case Code::short_binunicode:
    case Code::short_binstring:
    case Code::short_binbytes:   push(builder_.add_string(take_counted(1))); break;
    case Code::binunicode:
    case Code::binstring:
    case Code::binbytes:         push(builder_.add_string(take_counted(4))); break;
    case Code::binunicode8:
    case Code::binbytes8:
    case Code::bytearray8:       push(builder_.add_string(take_counted(8))); break;
    // Containers.
    case Code::empty_list:
    case Code::empty_tuple:
    case Code::empty_set:        push(builder_.add(Kind::list)); break;
    case Code::empty_dict:       push(builder_.add(Kind::dict)); break;
    case Code::list:
    case Code::tuple:
    case Code::frozenset:        collect(Kind::list, pop_mark()); break;
    case Code::dict:             collect(Kind::dict, pop_mark()); break;
    case Code::tuple1:           collect(Kind::list, start_of_top(1)); break;
    case Code::tuple2:           collect(Kind::list, start_of_top(2)); break;
    case Code::tuple3:           collect(Kind::list, start_of_top(3)); break;
    case Code::append:           extend(Kind::list, start_of_top(1)); break;
    case Code::appends:
    case Code::additems:         extend(Kind::list, pop_mark()); break;
    case Code::setitem:          extend(Kind::dict, start_of_top(2)); break;
    case Code::setitems:         extend(Kind::dict, pop_mark()); break;
    default:                     refuse(code);
  }
}
// clang-format on

[[noreturn]] void refuse_code(std::string_view deed) {
  throw InputError(fmt::format(
      "the pickle {}. Loading that could run code, so only plain data is read: dictionaries, "
      "lists, numbers and strings, which is all that a memory snapshot holds",
      deed));
}

[[noreturn]] void refuse_global(std::string_view module, std::string_view name) {
  refuse_code("names the global " + quote(fmt::format("{}.{}", module, name)));
}

void Machine::refuse(Code code) {
  switch (code) {
    case Code::global:
    case Code::inst: {
      const std::string_view module = take_line();
      refuse_global(module, take_line());
    }
    case Code::stack_global:
      refuse_global(builder_.view(stack_[start_of_top(2)]).text(), builder_.view(top()).text());
    case Code::reduce:
      refuse_code("calls a function (REDUCE)");
    case Code::build:
      refuse_code("sets an object's state (BUILD)");
    case Code::obj:
    case Code::newobj:
    case Code::newobj_ex:
      refuse_code("constructs an object");
    case Code::ext1:
    case Code::ext2:
    case Code::ext4:
      refuse_code("names a global by its extension code");
    case Code::persid:
    case Code::binpersid:
      refuse_code("refers to an object by a persistent id");
    case Code::next_buffer:
    case Code::readonly_buffer:
      throw InputError("the pickle needs out-of-band buffers, which are not in the file");
    case Code::string:
      throw InputError("the pickle is in Python 2's text form; save it again with Python 3");
    default:
      corrupt(fmt::format("0x{:02x} is not an instruction", static_cast<unsigned>(code)));
  }
}

}  // namespace

bool looks_like_pickle(std::string_view bytes) {
  // Protocols 0 and 1 have no header, but a dict or a list starts in one of these ways.
  for (const std::string_view start : {"\x80", "(dp", "(lp", "}q", "]q"}) {
    if (bytes.starts_with(start)) return true;
  }
  return starts_with_global(bytes) || is_zip(bytes);
}

Document read_pickle(std::string_view bytes, const ReadProgress& progress) {
  if (is_zip(bytes) && is_workbook(bytes)) {
    throw InputError("this is a spreadsheet's workbook; save the table as CSV");
  }
  if (is_zip(bytes) || is_legacy_torch_save(bytes)) {
    throw InputError(fmt::format(
        "this is {}, not a memory snapshot; write one with "
        "torch.cuda.memory._dump_snapshot(path), and unpack it if it was zipped",
        is_zip(bytes) ? "a zip archive, such as torch.save writes" : "a file from torch.save"));
  }
  try {
    return Machine(bytes).run(progress);
  } catch (const std::bad_alloc&) {
    throw InputError("the pickle's data does not fit in this machine's memory");
  }
}

}  // namespace vmmref
