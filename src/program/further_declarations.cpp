// Threads, and the operations that only other allocators have: graphs, sleep, resizing, sharing,
// peers, pool scopes and settings.
#include <tuple>

#include "program/fields.h"
#include "program/statement.h"

namespace vmmref::fields {
namespace {

Field graph(Member member) {
  return {.member = member,
          .syntax = Syntax::word,
          .name = "the graph's number",
          .shrink = Shrink::never,
          .least = 1,
          .most = kMaxGraphs};
}

/// The legacy stream cannot be captured, and does not say which device it is of.
Field created_stream(Member member) {
  Field field = stream(member);
  field.least = 1;
  return field;
}

void declare_graphs(std::vector<Declaration>& rows) {
  using Action = op::OnGraph::Action;
  constexpr Need kNeed{"graphs", "capture_begin"};
  rows.push_back(
      {.code = 20,
       .verb = "capture",
       .blank = op::Capture{},
       .fields =
           {graph(at<&op::Capture::graph>),
            device(at<&op::Capture::device>),
            created_stream(at<&op::Capture::stream>),
            {.member = at<&op::Capture::share>, .name = "share", .most = kMaxGraphs, .usual = 3}},
       .for_library = {Share::third, 5},
       .need = kNeed});
  rows.push_back({.code = 21,
                  .verb = "end-capture",
                  .blank = op::EndCapture{},
                  .fields = {{.member = at<&op::EndCapture::fails>,
                              .type = Type::flag,
                              .syntax = Syntax::flag,
                              .name = "fails",
                              .one_in = 8}},
                  .for_library = {Share::along, 5},
                  .need = kNeed,
                  .during = kInCapture | kInSleep});
  for (const auto& [code, verb, action] :
       {std::tuple(22, "replay", Action::replay), {23, "release-graph", Action::release}}) {
    rows.push_back({.code = code,
                    .verb = verb,
                    .blank = op::OnGraph{action},
                    .fields = {graph(at<&op::OnGraph::graph>)},
                    .for_library = {Share::along, 2},
                    .need = kNeed,
                    .during = action == Action::release ? kInSleep : 0U});
  }
}

void declare_sleep(std::vector<Declaration>& rows) {
  using Action = op::Sleep::Action;
  for (const auto& [code, verb, action, share] :
       {std::tuple(24, "sleep", Action::sleep, Share{Share::third, 2}),
        {25, "wake", Action::wake, {Share::along, 8}}}) {
    rows.push_back({.code = code,
                    .verb = verb,
                    .blank = op::Sleep{action},
                    .fields = {device(at<&op::Sleep::device>)},
                    .for_library = share,
                    .need = {"sleep", "sleep"},
                    .during = kInSleep});
  }
}

void declare_sharing(std::vector<Declaration>& rows) {
  using Action = op::Share::Action;
  for (const auto& [code, verb, action, share] :
       {std::tuple(26, "share", Action::share, Share{Share::third, 6}),
        {27, "unshare", Action::unshare, {Share::along, 2}}}) {
    rows.push_back({.code = code,
                    .verb = verb,
                    .blank = op::Share{action},
                    .fields = {block(at<&op::Share::block>)},
                    .for_library = share,
                    .need = {"sharing", "share_export"}});
  }
  constexpr Need kPeers{"use from a peer", "enable_peer"};
  rows.push_back({.code = 28,
                  .verb = "peer-use",
                  .blank = op::PeerUse{},
                  .fields = {block(at<&op::PeerUse::block>), device(at<&op::PeerUse::device>),
                             created_stream(at<&op::PeerUse::stream>)},
                  .for_library = {Share::half, 5},
                  .need = kPeers});
  Field peer = device(at<&op::EnablePeer::peer>);
  peer.name = "peer";
  peer.always_printed = true;
  rows.push_back({.code = 29,
                  .verb = "enable-peer",
                  .blank = op::EnablePeer{},
                  .fields = {device(at<&op::EnablePeer::device>), peer},
                  .for_library = {Share::along, 1},
                  .need = kPeers});
}

void declare_scopes(std::vector<Declaration>& rows) {
  using Action = op::OnPool::Action;
  constexpr Need kScopes{"pool scopes", "pool_begin"};
  const std::vector<Field> which{pool_number(at<&op::OnPool::pool>),
                                 device(at<&op::OnPool::device>)};
  rows.push_back({.code = 30,
                  .verb = "enter-pool",
                  .blank = op::OnPool{Action::enter},
                  .fields = which,
                  .for_library = {Share::third, 4},
                  .need = kScopes,
                  .during = kBesideOthers});
  rows.push_back({.code = 31,
                  .verb = "leave-pool",
                  .blank = op::LeavePool{},
                  .fields = {device(at<&op::LeavePool::device>)},
                  .for_library = {Share::along, 4},
                  .need = kScopes,
                  .during = kInSleep | kBesideOthers});
  rows.push_back({.code = 32,
                  .verb = "lend-pool",
                  .blank = op::OnPool{Action::lend},
                  .fields = which,
                  .for_library = {Share::sixth, 3},
                  .need = {"pools that lend", "pool_lend"},
                  .during = kBesideOthers});
}

void declare_threads(std::vector<Declaration>& rows) {
  rows.push_back({.verb = "thread",
                  .blank = op::Thread{},
                  .fields = {{.member = at<&op::Thread::number>,
                              .syntax = Syntax::word,
                              .name = "the thread's number",
                              .shrink = Shrink::step,
                              .most = kMaxThreads},
                             {.member = at<&op::Thread::pause>,
                              .name = "pause",
                              .shrink = Shrink::halve,
                              .least = 1,
                              .most = 1'000'000}},
                  .need = {"threads", kThreadsNeed},
                  .refusal = [](const Op& op, const Preceding& /*before*/) -> std::string {
                    const auto& thread = std::get<op::Thread>(op);
                    return thread.number == 0 && thread.pause ? "the main thread cannot pause" : "";
                  }});
  rows.push_back({.verb = "read-stats",
                  .blank = op::ReadStats{},
                  .fields = {device(at<&op::ReadStats::device>)},
                  .during = kInSleep | kBesideOthers});
}

}  // namespace

void declare_further(std::vector<Declaration>& rows) {
  rows.push_back({.code = 19,
                  .verb = "resize",
                  .blank = op::Resize{},
                  .fields = {block(at<&op::Resize::block>),
                             size(at<&op::Resize::bytes>, "the size, after the block's name,")},
                  .for_library = {Share::half, 6},
                  .need = {"resizing", "resize"}});
  declare_graphs(rows);
  declare_sleep(rows);
  declare_sharing(rows);
  declare_scopes(rows);
  declare_threads(rows);
  rows.push_back({.verb = "configure",
                  .blank = op::Configure{},
                  .for_library = {Share::sixth, 2},
                  .need = {"changes of settings", "configure"},
                  .read_rest =
                      [](Statement& line, Op& op) {
                        op = op::Configure{std::string(line.word("the settings, as one word,"))};
                      },
                  .print_rest =
                      [](const Op& op, std::string& text) {
                        text += " " + std::get<op::Configure>(op).settings;
                      }});
}

}  // namespace vmmref::fields
