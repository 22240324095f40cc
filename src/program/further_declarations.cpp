// Threads, and the operations that only other allocators have: graphs, sleep, resizing, sharing,
// peers, pool scopes and settings.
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

}  // namespace

std::vector<Declaration> declare_further() {
  constexpr Need kGraphs{"graphs", "capture_begin"};
  constexpr Need kPeers{"use from a peer", "enable_peer"};
  constexpr Need kScopes{"pool scopes", "pool_begin"};
  Field peer = device(at<&op::EnablePeer::peer>);
  peer.name = "peer";
  peer.always_printed = true;
  const std::vector<Field> which{pool_number(at<&op::OnPool::pool>),
                                 device(at<&op::OnPool::device>)};
  return {
      {.code = 19,
       .verb = "resize",
       .blank = op::Resize{},
       .fields = {block(at<&op::Resize::block>),
                  size(at<&op::Resize::bytes>, "the size, after the block's name,")},
       .for_library = {Share::half, 6},
       .need = {"resizing", "resize"}},
      {.code = 20,
       .verb = "capture",
       .blank = op::Capture{},
       .fields =
           {graph(at<&op::Capture::graph>),
            device(at<&op::Capture::device>),
            created_stream(at<&op::Capture::stream>),
            {.member = at<&op::Capture::share>, .name = "share", .most = kMaxGraphs, .usual = 3}},
       .for_library = {Share::third, 5},
       .need = kGraphs},
      {.code = 21,
       .verb = "end-capture",
       .blank = op::EndCapture{},
       .fields = {{.member = at<&op::EndCapture::fails>,
                   .type = Type::flag,
                   .syntax = Syntax::flag,
                   .name = "fails",
                   .one_in = 8}},
       .for_library = {Share::along, 5},
       .need = kGraphs,
       .during = kInCapture | kInSleep},
      {.code = 22,
       .verb = "replay",
       .blank = op::OnGraph{op::OnGraph::Action::replay},
       .fields = {graph(at<&op::OnGraph::graph>)},
       .for_library = {Share::along, 2},
       .need = kGraphs},
      {.code = 23,
       .verb = "release-graph",
       .blank = op::OnGraph{op::OnGraph::Action::release},
       .fields = {graph(at<&op::OnGraph::graph>)},
       .for_library = {Share::along, 2},
       .need = kGraphs,
       .during = kInSleep},
      {.code = 24,
       .verb = "sleep",
       .blank = op::Sleep{op::Sleep::Action::sleep},
       .fields = {device(at<&op::Sleep::device>)},
       .for_library = {Share::third, 2},
       .need = {"sleep", "sleep"},
       .during = kInSleep},
      {.code = 25,
       .verb = "wake",
       .blank = op::Sleep{op::Sleep::Action::wake},
       .fields = {device(at<&op::Sleep::device>)},
       .for_library = {Share::along, 8},
       .need = {"sleep", "sleep"},
       .during = kInSleep},
      {.code = 26,
       .verb = "share",
       .blank = op::Share{op::Share::Action::share},
       .fields = {block(at<&op::Share::block>)},
       .for_library = {Share::third, 6},
       .need = {"sharing", "share_export"}},
      {.code = 27,
       .verb = "unshare",
       .blank = op::Share{op::Share::Action::unshare},
       .fields = {block(at<&op::Share::block>)},
       .for_library = {Share::along, 2},
       .need = {"sharing", "share_export"}},
      {.code = 28,
       .verb = "peer-use",
       .blank = op::PeerUse{},
       .fields = {block(at<&op::PeerUse::block>), device(at<&op::PeerUse::device>),
                  created_stream(at<&op::PeerUse::stream>)},
       .for_library = {Share::half, 5},
       .need = kPeers},
      {.code = 29,
       .verb = "enable-peer",
       .blank = op::EnablePeer{},
       .fields = {device(at<&op::EnablePeer::device>), peer},
       .for_library = {Share::along, 1},
       .need = kPeers},
      {.code = 30,
       .verb = "enter-pool",
       .blank = op::OnPool{op::OnPool::Action::enter},
       .fields = which,
       .for_library = {Share::third, 4},
       .need = kScopes,
       .during = kBesideOthers},
      {.code = 31,
       .verb = "leave-pool",
       .blank = op::LeavePool{},
       .fields = {device(at<&op::LeavePool::device>)},
       .for_library = {Share::along, 4},
       .need = kScopes,
       .during = kInSleep | kBesideOthers},
      {.code = 32,
       .verb = "lend-pool",
       .blank = op::OnPool{op::OnPool::Action::lend},
       .fields = which,
       .for_library = {Share::sixth, 3},
       .need = {"pools that lend", "pool_lend"},
       .during = kBesideOthers},
      {.verb = "thread",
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
       }},
      {.verb = "read-stats",
       .blank = op::ReadStats{},
       .fields = {device(at<&op::ReadStats::device>)},
       .during = kInSleep | kBesideOthers},
      {.verb = "configure",
       .blank = op::Configure{},
       .for_library = {Share::sixth, 2},
       .need = {"changes of settings", "configure"},
       .read_rest =
           [](Statement& line, Op& op) {
             op = op::Configure{std::string(line.word("the settings, as one word,"))};
           },
       .print_rest = [](const Op& op,
                        std::string& text) { text += " " + std::get<op::Configure>(op).settings; }},
  };
}

}  // namespace vmmref::fields
