// Every operation is declared once, here or in further_declarations.cpp.
#include "program/declarations.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <stdexcept>

#include "program/fields.h"
#include "program/statement.h"
#include "program/words.h"
#include "vmmref/text.h"

namespace vmmref {
namespace fields {
namespace {

Declaration declare_free() {
  using When = op::Free::When;
  const Member delay{[](const Op& op) {
                       const auto& free = std::get<op::Free>(op);
                       return free.when == When::later ? Value(free.delay_ms) : std::nullopt;
                     },
                     [](Op& op, Value ms) {
                       auto& free = std::get<op::Free>(op);
                       free.when = ms ? When::later : When::now;
                       assign(free.delay_ms, ms);
                     },
                     true};
  const Member on_oom{
      [](const Op& op) { return to_value(std::get<op::Free>(op).when == When::on_oom); },
      [](Op& op, Value set) {
        std::get<op::Free>(op).when = set == 1U ? When::on_oom : When::now;
      }};
  return {.code = 1,
          .verb = "free",
          .blank = op::Free{},
          .fields = {block(at<&op::Free::block>),
                     {.member = delay,
                      .type = Type::milliseconds,
                      .name = "after",
                      .most = kLongestDelayMs,
                      .usual = 128,
                      .one_in = 8,
                      .rule = "after must be up to a day in milliseconds, as in 40ms"},
                     {.member = on_oom,
                      .type = Type::flag,
                      .syntax = Syntax::flag,
                      .name = "on-oom",
                      .one_in = 8,
                      .applies =
                          [](const Op& op) { return std::get<op::Free>(op).when != When::later; }}},
          .for_reference = {Share::all, 8},
          .for_library = {Share::all, 8},
          .during = kInCapture | kInSleep | kBesideOthers};
}

Declaration declare_pin(std::uint8_t code, std::string_view verb, bool pin, Share for_reference) {
  return {.code = code,
          .verb = verb,
          .blank = op::Pin{.pin = pin},
          .fields = {block(at<&op::Pin::block>)},
          .for_reference = for_reference,
          .during = kBesideOthers,
          .refusal = [](const Op& op, const Preceding& before) -> std::string {
            if (!before.block->alloc.movable)
              return "only a movable block can be pinned or unpinned";
            return std::get<op::Pin>(op).pin || before.block->pins != 0 ? ""
                                                                        : "the block is not pinned";
          }};
}

Declaration declare_on_stream(std::uint8_t code, std::string_view verb, op::OnStream::Action action,
                              Share for_reference, Share for_library, unsigned during,
                              Need need = {}) {
  return {.code = code,
          .verb = verb,
          .blank = op::OnStream{action},
          .fields = {device(at<&op::OnStream::device>), stream(at<&op::OnStream::stream>, true)},
          .for_reference = for_reference,
          .for_library = for_library,
          .need = need,
          .during = during | kBesideOthers};
}

std::vector<Declaration> declare_all() {
  using Maintain = op::Maintain::Action;
  using OnStream = op::OnStream::Action;
  std::vector<Declaration> rows{
      {.code = 0,
       .verb = "alloc",
       .blank = op::Alloc{},
       .fields = {block(at<&op::Alloc::block>, Type::new_block),
                  size(at<&op::Alloc::bytes>, "the size, after the block's name,"),
                  device(at<&op::Alloc::device>), stream(at<&op::Alloc::stream>),
                  flag(at<&op::Alloc::movable>, "movable"), pool(at<&op::Alloc::pool>)},
       .for_reference = {Share::all, 16},
       .for_library = {Share::all, 16},
       .during = kInCapture | kBesideOthers,
       .read_rest =
           [](Statement& line, Op& op) {
             if (line.flag("pinned") && std::get<op::Alloc>(op).movable)
               throw InputError("a block is movable or pinned, not both");
           }},
      declare_free(),
      {.code = 2,
       .verb = "probe",
       .blank = op::Probe{},
       .fields = {size(at<&op::Probe::bytes>), device(at<&op::Probe::device>),
                  stream(at<&op::Probe::stream>), pool(at<&op::Probe::pool>)},
       .for_reference = {Share::half, 2},
       .during = kInCapture | kBesideOthers},
      {.code = 3,
       .verb = "use",
       .blank = op::Use{},
       .fields = {block(at<&op::Use::block>),
                  stream(at<&op::Use::stream>),
                  {.member = at<&op::Use::offset>, .type = Type::offset, .name = "offset"}},
       .for_reference = {Share::half, 6},
       .for_library = {Share::half, 8, 2},
       .need = {"use on a second stream", "record_stream"},
       .during = kInCapture | kBesideOthers,
       .refusal = [](const Op& op, const Preceding& before) -> std::string {
         const auto& use = std::get<op::Use>(op);
         const Bytes bytes = before.block->alloc.bytes;
         if (use.offset == 0) return "";
         if (use.offset >= bytes)
           return "the offset lies outside the block, which has " + size_text(bytes);
         return use.stream ? "" : "an offset needs a stream to record";
       }},
      declare_pin(4, "pin", true, {Share::half, 3}),
      declare_pin(5, "unpin", false, {}),
      declare_on_stream(6, "finish", OnStream::finish, {Share::half, 3}, {Share::half, 3},
                        kInCapture | kInSleep),
      declare_on_stream(7, "sync", OnStream::sync, {Share::half, 2}, {Share::third, 2}, kInSleep),
      declare_on_stream(8, "retire", OnStream::retire, {Share::half, 1}, {Share::third, 2}, 0,
                        {"streams that are destroyed", "retire_stream"}),
      {.code = 10,
       .verb = "trim",
       .blank = op::Maintain{op::Maintain::Action::trim},
       .fields = {device(at<&op::Maintain::device>),
                  {.member = at<&op::Maintain::current>,
                   .type = Type::other_device,
                   .name = "current",
                   .most = kMaxDevices - 1,
                   .one_in = 4}},
       .for_reference = {Share::half, 2},
       .for_library = {Share::two_thirds, 3},
       .need = {"trims", "trim"},
       .during = kInSleep | kBesideOthers},
      {.code = 11,
       .verb = "compact",
       .blank = op::Maintain{Maintain::compact},
       .fields = {device(at<&op::Maintain::device>)},
       .for_reference = {Share::half, 3},
       .for_library = {Share::half, 3},
       .need = {"compaction on demand", "compact"},
       .during = kBesideOthers},
      {.code = 12,
       .verb = "reset-peaks",
       .blank = op::Maintain{Maintain::reset_peaks},
       .fields = {device(at<&op::Maintain::device>)},
       .for_reference = {Share::half, 1},
       .for_library = {Share::half, 2},
       .need = {"resets of the peaks", "reset_peaks"},
       .during = kInSleep | kBesideOthers},
      {.code = 9,
       .verb = "release-pool",
       .blank = op::ReleasePool{},
       .fields = {pool_number(at<&op::ReleasePool::pool>), device(at<&op::ReleasePool::device>)},
       .for_library = {Share::third, 4},
       .need = {"private pools", "pool_alloc"},
       .during = kInCapture | kInSleep | kBesideOthers},
      {.code = 13, .verb = "dry-run", .blank = op::DryRun{}, .for_reference = {Share::half, 2}},
      {.code = 14,
       .verb = "fail",
       .blank = op::Fail{},
       .fields = {{at<&Fault::call>, Type::call, Syntax::word, "the driver call", Shrink::never},
                  {.member = at<&Fault::persistent>,
                   .type = Type::flag,
                   .syntax = Syntax::suffix,
                   .name = "+",
                   .one_in = 4},
                  {.member = at<&Fault::nth>,
                   .syntax = Syntax::word,
                   .name = "which call is to fail (1 for the next)",
                   .shrink = Shrink::step,
                   .least = 1,
                   .usual = 8,
                   .rule = "calls are counted from 1, as in 2 or 2+"},
                  {.member = at<&Fault::code>,
                   .type = Type::error,
                   .name = "code",
                   .least = 1,
                   .most = 999,
                   .one_in = 4}},
       .for_reference = {Share::those_with_faults, 3},
       .for_library = {Share::those_with_faults, 3},
       .during = kInCapture | kInSleep | kBesideOthers},
      {.code = 15,
       .verb = "heal",
       .blank = op::Heal{},
       .for_reference = {Share::those_with_faults, 2},
       .for_library = {Share::those_with_faults, 2},
       .during = kInCapture | kInSleep | kBesideOthers},
      {.code = 16,
       .verb = "occupy",
       .blank = op::Occupy{},
       .fields = {size(at<&op::Occupy::bytes>), device(at<&op::Occupy::device>)},
       .for_reference = {Share::half, 1},
       .for_library = {Share::sixth, 1},
       .during = kInCapture | kInSleep},
      {.verb = "expect",
       .blank = op::Expect{},
       .read_rest = read_expect,
       .print_rest = print_expect},
      {.code = 17, .verb = "settle", .blank = op::Settle{}},
      {.code = 18,
       .verb = "repeat",
       .blank = op::Repeat{},
       .fields = {{.member = at<&op::Repeat::count>,
                   .syntax = Syntax::word,
                   .name = "the number of repeats",
                   .shrink = Shrink::halve,
                   .most = kMaxRepeats,
                   .usual = 4},
                  {.member = at<&op::Repeat::last>,
                   .name = "last",
                   .shrink = Shrink::never,
                   .least = 1,
                   .most = ~std::uint32_t{0},
                   .usual = 8,
                   .always_printed = true,
                   .rule = "last must be a number of operations, 1 or more"}},
       .refusal = [](const Op& op, const Preceding& before) -> std::string {
         const std::uint32_t last = std::get<op::Repeat>(op).last;
         if (last != 0 && last <= before.operations) return "";
         if (before.operations == 0) return "there is no operation before it to repeat";
         return "last must be from 1 to " + std::to_string(before.operations) +
                ", the number of operations before it, not " + std::to_string(last);
       }},
  };
  std::ranges::move(declare_further(), std::back_inserter(rows));
  return rows;
}

}  // namespace
}  // namespace fields

namespace {

/// Tells apart the verbs that share a struct.
int action_of(const Op& op) {
  return std::visit(
      [](const auto& typed) {
        if constexpr (requires { typed.action; }) return static_cast<int>(typed.action);
        if constexpr (requires { typed.pin; }) return static_cast<int>(typed.pin);
        return 0;
      },
      op);
}

struct DeclarationIndex {
  DeclarationIndex() {
    for (const Declaration& row : rows) {
      put(by_action.at(row.blank.index()), action_of(row.blank), row);
      if (row.code) put(by_code, *row.code, row);
    }
  }

  static void put(std::vector<const Declaration*>& index, std::size_t key, const Declaration& row) {
    index.resize(std::max(index.size(), key + 1));
    if (index[key] != nullptr)
      throw std::logic_error(std::string(row.verb) + " has another operation's code or action");
    index[key] = &row;
  }

  std::vector<Declaration> rows = fields::declare_all();
  /// For each of Op's alternatives.
  std::array<std::vector<const Declaration*>, std::variant_size_v<Op>> by_action;
  std::vector<const Declaration*> by_code;
};

const DeclarationIndex& declaration_index() {
  // Never destroyed, as a recorder may print its program while the process exits.
  static const auto* const index = new DeclarationIndex;
  return *index;
}

}  // namespace

const Field* Declaration::field(Field::Type type) const {
  for (const Field& each : fields) {
    if (each.type == type) return &each;
  }
  return nullptr;
}

std::span<const Declaration> declarations() { return declaration_index().rows; }

std::span<const Declaration* const> declarations_by_code() { return declaration_index().by_code; }

const Declaration& declaration_of(const Op& op) {
  const auto& actions = declaration_index().by_action.at(op.index());
  const auto action = static_cast<std::size_t>(action_of(op));
  if (action < actions.size() && actions[action] != nullptr) return *actions[action];
  throw std::logic_error("an operation is missing from src/program/declarations.cpp");
}

}  // namespace vmmref
