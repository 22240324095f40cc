// All the files of one job, and which of their OOMs to explain.
#pragma once

#include <map>

#include "explain/explain.h"
#include "trace/load.h"

namespace vmmref {

/// Of the traces it keeps only the one that is likely to be explained. If the logs then show that
/// another rank died, that rank's file is read again.
class JobFiles {
 public:
  JobFiles(Question question, std::optional<int> device)
      : question_(std::move(question)), device_(device) {}

  void add(const std::string& path, Loaded loaded);
  bool is_empty() const { return !chosen_ && messages_.empty(); }

  /// Of the OOM that ended the job, else of the last. A trace is preferred to a message, and takes
  /// from its own message what only that says. Two snapshots that are not of ranks are compared.
  /// Leaves out PyTorch's what-ifs.
  Explanation explain();
  /// Null if there is none, or once a message has been explained.
  const Trace* trace() const { return chosen_ ? &chosen_->trace : nullptr; }

 private:
  struct Recording {
    std::string path, format;
    std::optional<int> rank;
    Trace trace;
    /// What a program says that the process could have.
    std::optional<Bytes> capacity_bytes{};
    /// Where its OOMs start in `ooms_`.
    std::size_t first_oom = 0;

    /// SIZE_MAX if it has none.
    std::size_t last_oom() const {
      return trace.failures.empty() ? SIZE_MAX : first_oom + trace.failures.size() - 1;
    }
  };
  struct Message {
    std::string path;
    OomMessage message;
    std::size_t oom = 0;
    /// A trace has the same OOM.
    bool is_paired = false;
  };

  void pair_messages();
  /// Null unless a log has the message of that OOM of a trace.
  const Message* message_of(std::size_t oom) const;
  /// How sure it is that the OOM ended its process, from 0 for one that was caught.
  int fatality(std::size_t oom) const;
  void choose_by_messages();
  bool prefers_trace(const Message* worst) const;
  Explanation explain_trace();
  Explanation explain_message(const Message& message);
  std::vector<Explanation::Oom> ooms_besides(std::size_t judged);

  Question question_;
  std::optional<int> device_;
  std::optional<Recording> chosen_;
  std::vector<Message> messages_;
  std::vector<Explanation::Oom> ooms_;
  /// Those of them that are the last of a trace whose file can be read again.
  std::vector<std::size_t> endings_;
  /// From an OOM of a trace to its own entry in `messages_`.
  std::map<std::size_t, std::size_t> pairs_;
  std::vector<Explanation::Change> difference_;
  std::size_t trace_files_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace vmmref
