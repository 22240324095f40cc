#pragma once

#include <string>

#include "report/run_report.h"

namespace vmmref::cli {

/// Adds each process that has kept a record in the folder.
void add_records(const std::string& folder, RunReport& report);

}  // namespace vmmref::cli
