// The input is a job's log.
#include "explain/job_files.h"
#include "harness.h"
#include "program/text_file.h"
#include "report/explain/explain_report.h"
#include "trace/message/log_reader.h"

namespace vmmref::fuzz {
namespace {

std::string report_on(std::string_view input, std::size_t piece_bytes) {
  LogReader reader;
  for (std::size_t at = 0; at < input.size(); at += piece_bytes)
    reader.add(input.substr(at, piece_bytes));
  Loaded loaded{.format = "log", .program = {}, .log = std::move(reader).finish()};
  if (loaded.log.messages.empty()) return "";
  JobFiles job({}, {});
  job.add("job.log", std::move(loaded));
  const Explanation explanation = job.explain();
  Bytes sum = 0;
  for (const Books::Row& row : explanation.books.rows()) sum += row.bytes;
  if (sum != explanation.books.sum()) fail("the table does not add up", explain_text(explanation));
  return explain_text(explanation);
}

}  // namespace

void test_one(std::string_view input) {
  const std::string report = report_on(input, input.size());
  if (report != report_on(input, 7)) fail("the answer depends on where the pieces end", report);
  for (std::string_view rest = report; !rest.empty();) require_printable(take_line(rest));
}

}  // namespace vmmref::fuzz
