#pragma once

#include <string>

#include "trace/torch/torch_records.h"

namespace vmmref::torch_records {

/// The settings under which the snapshot was recorded, as far as they bear on where blocks go, in
/// the form that PyTorch reads. Only numbers and switches are taken from the file, never its text.
std::string read_settings(Document::Value root, const Snapshot& snapshot);

bool collects_garbage(Document::Value root);
TorchRules read_rules(Document::Value root);

}  // namespace vmmref::torch_records
