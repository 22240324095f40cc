#pragma once

#include <string>

#include "report/run_report.h"

namespace vmmref::cli {

/// A private folder for the records that the processes under `vmmref run` keep. Throws InputError.
class RecordFolder {
 public:
  RecordFolder();
  RecordFolder(const RecordFolder&) = delete;
  RecordFolder& operator=(const RecordFolder&) = delete;
  ~RecordFolder();

  const std::string& path() const { return path_; }
  /// Adds every process to the report.
  void add_to(RunReport& report) const;

 private:
  std::string path_;
};

}  // namespace vmmref::cli
