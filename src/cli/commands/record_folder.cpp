// Reads the records that the processes of a run have kept.
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "cli/commands/launcher.h"
#include "shim/run_record.h"
#include "vmmref/program.h"

namespace vmmref::cli {
namespace {

void add_messages(const shim::Messages& messages, Tally& tally) {
  const auto add = [&](std::string_view text, std::uint64_t count) {
    auto it = std::ranges::find_if(tally, [&](auto& old) { return old.first == text; });
    if (it == tally.end()) it = tally.emplace(it, text, 0);
    it->second += count;
  };
  std::uint64_t listed = 0;
  for (const shim::Messages::Entry& entry : messages.entries) {
    if (entry.count != 0) add(entry.view(), entry.count);
    listed += entry.count;
  }
  if (messages.total > listed)
    add("others, for which the list had no room", messages.total - listed);
}

void add_for_sweep(const shim::RunRecord& record, RunReport& report) {
  report.left_early |= !record.returned_from_main;
  if (record.signal != 0) report.inner_signal = record.signal;
  report.held_by_size.resize(record.held_by_size.size());
  std::ranges::transform(report.held_by_size, record.held_by_size, report.held_by_size.begin(),
                         std::plus());
  report.stuck.held_bytes += record.stuck.held_bytes;
  report.stuck.address_bytes += record.stuck.address_bytes;
  report.stuck.events += record.stuck.events;
  for (const auto& [call, nth] : record.sites) {
    if (nth != 0) report.sites.push_back({{call, nth}, report.calls.size()});
  }
  if (record.counts.faults == 0 || !report.modules.empty()) return;
  report.first_fault = record.first_fault;
  for (const auto& path : record.modules) report.modules.emplace_back(path.data());
}

void add_record(const std::filesystem::path& path, RunReport& report) {
  const auto record = std::make_unique<shim::RunRecord>();
  const int file = open(path.c_str(), O_RDONLY);
  if (file < 0)
    throw InputError("cannot read " + printable(path.string()) + ": " + std::strerror(errno));
  const bool is_running = flock(file, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  const bool is_whole = read(file, record.get(), sizeof *record) == sizeof *record;
  close(file);
  report.calls.emplace_back();
  // Its process died before its first call had begun.
  if (!is_whole) return;

  ++report.processes;
  report.processes_still_running += is_running ? 1 : 0;
  if (is_running) report.running.push_back(static_cast<pid_t>(record->process));
  report.driver_calls += record->counts[Call::any];
  const CallCounts& counts = record->counts;
  const std::uint64_t judged = counts[Call::any] - counts[Call::open] - counts[Call::free_bytes];
  report.judged_calls += judged;
  report.judged_calls_of_ended += is_running ? 0 : judged;
  report.kernels += record->kernels;
  add_messages(record->misuse, report.misuse);
  add_messages(record->races, report.races);
  add_messages(record->unmodelled, report.unmodelled);
  add_messages(record->excused, report.excused);
  for (int device = 0; device < shim::kMostDevices && !is_running; ++device) {
    const Ledger& held = record->ledgers.at(device);
    if (held.held_bytes != 0 || held.address_bytes != 0 || held.events != 0) {
      report.leaks.push_back({record->process, device, held});
    }
  }
  report.calls.back() = counts;
  add_for_sweep(*record, report);
}

}  // namespace

void add_records(const std::string& folder, RunReport& report) {
  for (int number = 1; std::filesystem::exists(fmt::format("{}/{}", folder, number)); ++number)
    add_record(fmt::format("{}/{}", folder, number), report);
}

}  // namespace vmmref::cli
