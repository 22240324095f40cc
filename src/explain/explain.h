// Turns a trace into an explanation.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "explain/explanation.h"
#include "oracle/judge/execute.h"
#include "trace/message/oom_message.h"
#include "trace/trace.h"

namespace vmmref {

/// Is told what is being worked on, often.
using Activity = std::function<void(const std::string&)>;

struct Question {
  /// What the process could have, in place of what the trace says.
  std::optional<Bytes> capacity_bytes{};
  /// Judge this request against the final state, in place of the last OOM.
  std::optional<Bytes> request_bytes{};
  Activity on_activity = [](const std::string&) {};
  /// What the job printed at the trace's last OOM.
  std::optional<OomMessage> message{};
  Framework framework = Framework::none;
};

/// Leaves out PyTorch's what-ifs, and the file's name and format. A request that the
/// question has is added to the trace, as a failure.
Explanation explain(Trace& trace, Question question);

/// Replays the trace under PyTorch and, if its OOM recurs there, adds what each mode would need,
/// and tests the advice.
void add_torch_what_ifs(const Trace& trace, const Executor& torch, const std::string& title,
                        const Activity& on_activity, Explanation& explanation);

/// With their events, in order.
std::vector<Explanation::Oom> list_ooms(const Trace& trace);

/// Only the verdict on the last OOM, with its capacity, books and causes.
Explanation diagnose(const Trace& trace, const Question& question = {});

/// What the process could have at the trace's last OOM, if the trace says.
std::optional<Bytes> recorded_capacity(const Trace& trace);

/// A program's requests on the device of its last OOM, without its faults. A request counts as
/// failed if the reference runs out at it, or the program expects an OOM of it. `capacity_bytes`
/// becomes what the process could have at the last of those.
Trace to_trace(const Program& program, Bytes& capacity_bytes);

}  // namespace vmmref
