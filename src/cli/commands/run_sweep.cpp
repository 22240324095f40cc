// `vmmref run --sweep`: one run of the command for each of its driver calls, with that one failing.
#include <numeric>
#include <set>

#include "adapters/symbolizer.h"
#include "cli/commands/launcher.h"
#include "cli/commands/terminal.h"

namespace vmmref::cli {
namespace {

constexpr double kLeastPatienceSeconds = 3;
constexpr double kLogIntervalSeconds = 10;

/// Gives each call once: the first from each place in the code, and then the rest evenly spread,
/// so that the calls of any number of runs are a fair sample.
class Order {
 public:
  explicit Order(const RunReport& plain) : sites_(plain.sites) {
    for (std::size_t process = 1; process <= plain.calls.size(); ++process) {
      for (const CallRow& row : std::span(kCalls).subspan(1)) {
        last_calls_.push_back({{row.call, plain.calls[process - 1][row.call]}, process});
        total_ += last_calls_.back().fault.nth;
      }
    }
    // By the golden ratio, no two neighbours come soon after each other.
    stride_ = static_cast<std::uint64_t>(static_cast<double>(total_) * 0.618) + 1;
    while (std::gcd(stride_, total_) > 1) ++stride_;
  }

  std::uint64_t total() const { return total_; }
  std::size_t sites_left() const { return sites_.size() - next_site_; }

  std::optional<ProcessFault> next() {
    while (given_.size() < total_) {
      const ProcessFault one =
          sites_left() != 0 ? sites_[next_site_++] : at(index_ = (index_ + stride_) % total_);
      if (given_.emplace(one.process, one.fault.call, one.fault.nth).second) return one;
    }
    next_site_ = sites_.size();
    return std::nullopt;
  }

 private:
  ProcessFault at(std::uint64_t index) const {
    auto last = last_calls_.begin();
    for (; index >= last->fault.nth; ++last) index -= last->fault.nth;
    return {{last->fault.call, index + 1}, last->process};
  }

  std::vector<ProcessFault> sites_;
  std::vector<ProcessFault> last_calls_;
  std::set<std::tuple<std::size_t, Call, std::uint64_t>> given_;
  std::size_t next_site_ = 0;
  std::uint64_t total_ = 0;
  std::uint64_t stride_ = 1;
  std::uint64_t index_ = 0;
};

void try_calls(const Launcher& launcher, ProgressLine& progress, CommandSweep& sweep) {
  const Symbolizer symbolize = addr2line_symbolizer();
  Order order(sweep.plain);
  sweep.calls = order.total();
  sweep.patience_seconds = std::max(kLeastPatienceSeconds, 10 * progress.seconds());
  double logged_at = -kLogIntervalSeconds;
  for (sweep.places_left = order.sites_left();
       interrupted() == 0 && progress.seconds() < sweep.budget_seconds;) {
    const std::optional<ProcessFault> fault = order.next();
    if (!fault) break;
    const std::string state =
        fmt::format("{:.0f} s: failing call {} of {}, {} findings", progress.seconds(),
                    sweep.tried() + 1, sweep.calls, sweep.findings());
    if (progress.is_due()) progress.show(state);
    if (!progress.is_shown() && progress.seconds() > logged_at + kLogIntervalSeconds) {
      fmt::print(stderr, "{}\n", state);
      logged_at = progress.seconds();
    }
    const RunReport run = launcher.run_quietly(sweep.patience_seconds, fault);
    if (interrupted() != 0) break;
    sweep.add(*fault, run, symbolize(run.first_fault, run.modules));
    sweep.places_left = order.sites_left();
  }
  if (sweep.tried() == sweep.calls) sweep.places_left = 0;
}

}  // namespace

int sweep_command(const RunArguments& arguments) {
  require_seconds(arguments.seconds);
  const Launcher launcher(arguments);
  catch_interrupts();
  ProgressLine progress;
  CommandSweep sweep{.command = arguments.command, .budget_seconds = arguments.seconds};
  if (arguments.capacity) sweep.flags = {"--capacity", *arguments.capacity};
  if (arguments.devices != 1)
    sweep.flags.insert(sweep.flags.end(), {"--devices", std::to_string(arguments.devices)});
  if (arguments.driver != "mock") sweep.flags.insert(sweep.flags.end(), {"--driver", "cuda"});
  sweep.plain = launcher.run_quietly(arguments.seconds);
  if (sweep.can_be_swept()) try_calls(launcher, progress, sweep);
  progress.clear();
  sweep.seconds = progress.seconds();
  sweep.was_interrupted = interrupted() != 0;
  print_report(arguments.json ? sweep_json(sweep) : sweep_text(sweep));
  if (sweep.failed()) return kFailed;
  if (sweep.was_interrupted) return 128 + interrupted();
  return sweep.shortfall().empty() ? kDone : kBadInput;
}

}  // namespace vmmref::cli
