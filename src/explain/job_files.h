// All the files of one job, and which of their OOMs to explain.
#pragma once

#include <set>

#include "explain/explain.h"
#include "trace/load.h"

namespace vmmref {

/// Of the traces it keeps only the one that is to be explained.
class JobFiles {
 public:
  explicit JobFiles(Question question) : question_(std::move(question)) {}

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
  };
  struct Message {
    std::string path;
    OomMessage message;
    std::size_t oom = 0;
  };

  /// Fills in `repeats_`, and gives the message of the chosen trace's last OOM.
  const Message* pair_messages();
  const Message* worst_message() const;
  Explanation explain_trace(const Message* own);

  Question question_;
  std::optional<Recording> chosen_;
  std::vector<Message> messages_;
  std::vector<Explanation::Oom> ooms_;
  /// Those of them that are the messages of OOMs in a trace.
  std::set<std::size_t> repeats_;
  std::vector<Explanation::Change> difference_;
  std::size_t trace_files_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace vmmref
