// Runs generated programs on the allocator with no monitor, and writes a transcript for compare.ml:
//
//     p SETTINGS                                         a program begins; s on the system path
//     #LINE                                              what has been run of it
//     > OPERATION | PAGES ALLOWED | ANSWERS | EVENTS     a call on the first device,
//     result ...|calls ...|...                           and the state after it
//     .                                                  the end
//
// Usage: transcribe CALLS SEED
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdio>
#include <exception>
#include <sstream>

#include "listening_driver.h"
#include "oracle/reference_subject.h"
#include "oracle/run/interpreter.h"
#include "program/generate/generator.h"

namespace vmmref {
namespace {

using fmt::underlying;

std::int64_t name_for(std::uint64_t handle, Bytes offset) {
  return handle != 0 ? static_cast<std::int64_t>(handle) : -1 - static_cast<std::int64_t>(offset);
}

std::string show(const Status& status) {
  const OomReport* r = status.report();
  if (status.code() == Status::Code::invalid_argument) return "invalid";
  if (r == nullptr) return status.ok() ? "ok" : "error";
  return fmt::format("{}:{}:{}:{}:{}:{}:{}", name_of(r->cause), r->allocated_bytes, r->pinned_bytes,
                     r->reserved_bytes, r->total_free_bytes, r->max_free_bytes,
                     r->backed_free_bytes);
}

std::string show(Bytes offset, Bytes size, Block::State state) {
  constexpr std::array kNames{"live", "clean", "pending", "held"};
  return fmt::format(" {}:{}:{}", offset, offset + size, kNames.at(underlying(state)));
}

std::string show(const Block& block) {
  std::string text = show(block.offset, block.size, block.state);
  if (block.state == Block::State::clean) return text;
  text += block.is_live() ? fmt::format(":{}:{}:{}", name_for(block.handle, block.offset),
                                        block.requested_bytes, block.pins)
                          : fmt::format(":{}", block.ticket);
  text += fmt::format(":{}", underlying(block.stream));
  for (const Stream other : block.other_streams) text += fmt::format(":{}", underlying(other));
  return text;
}

std::string show(const std::vector<Snapshot::Run>& runs, Bytes page_bytes) {
  std::vector<std::uint64_t> pages;
  for (const auto [begin, end] : runs) {
    for (Bytes at = begin; at < end; at += page_bytes) pages.push_back(at / page_bytes);
  }
  std::ranges::sort(pages);
  return fmt::format("{}{}", pages.empty() ? "" : " ", fmt::join(pages, " "));
}

std::string show(const Snapshot& state) {
  std::string text = "statistics";
  const Stats& stats = state.stats;
  for (const Gauge gauge : {stats.requested_bytes, stats.allocated_bytes, stats.reserved_bytes})
    text += fmt::format(" {}:{}", gauge.current, gauge.peak);
  if (state.system_path) return text;
  Snapshot::Pool pool = state.pools.empty() ? Snapshot::Pool{} : state.pools[0];
  text += fmt::format("|end {}|blocks", pool.end);
  for (const Block& block : pool.blocks) text += show(block);
  text += "|islands";
  for (const auto [begin, end] : pool.islands) text += fmt::format(" {}:{}", begin, end);
  text += "|index";
  std::ranges::sort(pool.index, {}, &Snapshot::IndexEntry::offset);
  for (const auto& [kind, stream, size, offset] : pool.index) {
    text += show(offset, size, kind);
    if (kind == Block::State::pending) text += fmt::format(":{}", underlying(stream));
  }
  return text + fmt::format("|backed{}|stale{}|spares {}", show(state.backed, state.page_bytes),
                            show(state.stale, state.page_bytes), state.spares.size());
}

/// The reference, which writes each of its calls on the first device.
class Transcriber final : public ReferenceSubject {
 public:
  Transcriber(ListeningDriver& driver, const MockDriver& mock, const std::string& config,
              std::uint64_t& written)
      : ReferenceSubject(driver, config, {}), driver_(driver), mock_(mock), written_(written) {}

  Status open(int device) override {
    const Status status = ReferenceSubject::open(device);
    if (device == 0) take_snapshot(state_, 0);
    return status;
  }
  Status allocate(const Request& request, bool movable, Grant& grant) override {
    const Status status = ReferenceSubject::allocate(request, movable, grant);
    return write(request.device, status, [&] {
      return fmt::format("allocate {} {} {} {:d}", status.ok() ? name_of_grant(grant) : 0,
                         request.bytes, underlying(request.stream), movable);
    });
  }
  Status free(const Grant& grant, const Request& request) override {
    if (request.bytes == 0) return ReferenceSubject::free(grant, request);
    driver_.frees += request.device == 0 ? 1 : 0;
    return write(request.device, ReferenceSubject::free(grant, request),
                 [&] { return fmt::format("free {}", name_of_grant(grant)); });
  }
  Status pin(const Grant& grant, int device, bool pin) override {
    return write(device, ReferenceSubject::pin(grant, device, pin),
                 [&] { return fmt::format("pin {} {}", grant.handle, pin ? 1 : -1); });
  }
  Status record_stream(Address address, Stream stream, int device) override {
    return write(device, ReferenceSubject::record_stream(address, stream, device), [&] {
      const auto holds = [&](const Block& each) { return address - state_.base < each.end(); };
      const Block& block = *std::ranges::find_if(state_.pools.at(0).blocks, holds);
      return fmt::format("use {} {}", name_for(block.handle, block.offset), underlying(stream));
    });
  }
  std::optional<Status> retire_stream(Stream stream, int device) override {
    return write(device, ReferenceSubject::retire_stream(stream, device).value_or(Status{}),
                 [&] { return fmt::format("retire {}", underlying(stream)); });
  }
  Status trim(int device) override {
    return write(device, ReferenceSubject::trim(device), [] { return "trim"; });
  }
  Status compact(int device) override {
    return write(device, ReferenceSubject::compact(device), [] { return "compact"; });
  }
  void reset_peaks(int device) override {
    ReferenceSubject::reset_peaks(device);
    (void)write(device, {}, [] { return "reset-peaks"; });
  }

  /// Comes before each operation: the driver's own word on how many pages the process may hold.
  void look_at_device() {
    pages_allowed_ = (mock_.ledger(0).held_bytes + mock_.creatable_bytes(0)) / driver_.page_bytes;
  }

 private:
  std::int64_t name_of_grant(const Grant& grant) const {
    return name_for(grant.handle, grant.address - state_.base);
  }
  Status write(int device, const Status& status, const std::function<std::string()>& operation) {
    if (device != 0 || !state_.opened || driver_.has_left_model) return status;
    take_snapshot(state_, 0);
    const ListeningDriver::Heard heard = std::exchange(driver_.heard, {});
    fmt::print("> {} | {} |{} |{}\nresult {}|calls{}|{}\n", operation(), pages_allowed_,
               heard.answers, heard.fired, show(status), heard.calls, show(state_));
    ++written_;
    return status;
  }

  ListeningDriver& driver_;
  const MockDriver& mock_;
  std::uint64_t& written_;
  std::uint64_t pages_allowed_ = 0;
  Snapshot state_;
};

struct Nobody final : Interpreter::Listener {
  void begin(Step& /*step*/) override {}
  void end(Step& /*step*/) override {}
  void worked(Step& /*step*/) override {}
  void resumed(Step& /*step*/) override {}
  void stuck(const std::string& /*thread*/) override {}
  void called(const CallRecord& /*call*/) override {}
};

/// Takes out of the program what the model does not have. docs/proof.md lists that.
Config narrow(Program& program) {
  Config config = parse_config(program.config).value();
  config.system_path |= !program.driver.has_vmm;
  config.paddle_rules = false;
  config.small_pool_threshold_bytes = config.retry_timeout_ms = 0;
  config.preallocate_bytes = config.preallocate_small_bytes = 0;
  program.config = to_text(config);
  program.driver.address_bytes = MockConfig{}.address_bytes;
  std::erase_if(program.ops, [](const Op& op) { return std::holds_alternative<op::DryRun>(op); });
  for (Op& op : program.ops) {
    if (auto* free = std::get_if<op::Free>(&op)) *free = {free->block};
    auto* fault = std::get_if<op::Fail>(&op);
    if (fault != nullptr && fault->code && fault->code != Result::out_of_memory)
      fault->code = Result::unknown;
  }
  return config;
}

void transcribe(Program program, std::uint64_t& written) {
  const Config config = narrow(program);
  const auto rounded = [](Bytes bytes, Bytes unit) { return (bytes + unit - 1) / unit * unit; };
  const Bytes page = rounded(config.segment_size_mb * MiB, MockDriver::kGranularityBytes);
  const Bytes total = program.capacity_bytes.value_or(0) + program.driver.unusable_bytes;
  const Bytes room = config.address_reservation_bytes;
  const auto share =
      static_cast<Bytes>(config.per_process_memory_fraction * static_cast<double>(total));
  fmt::print("{} {} {} {} {} {} {} {} {:d} {:d}\n", config.system_path ? 's' : 'p', page,
             config.alignment_bytes, config.min_split_bytes, config.growth_padding_bytes,
             rounded(room != 0 ? room : std::max(TiB, 16 * total), page),
             config.limit_bytes != 0 ? std::min(config.limit_bytes, share) : share, total,
             config.remap, config.native_compact);
  const std::vector<Op> ops = std::exchange(program.ops, {});
  std::istringstream header(to_text(program));
  for (std::string line; std::getline(header, line);) fmt::print("#{}\n", line);
  program.ops = ops;

  std::optional<ListeningDriver> driver;
  Transcriber* subject = nullptr;
  const SubjectFactory factory = [&](Driver& mock, const std::string& text, const Callbacks&) {
    driver.emplace(mock).page_bytes = page;
    auto made =
        std::make_unique<Transcriber>(*driver, dynamic_cast<MockDriver&>(mock), text, written);
    subject = made.get();
    return made;
  };
  Nobody nobody;
  Interpreter interpreter(program, factory, nullptr, true, nobody);
  for (std::size_t at = 0; at < ops.size() && !driver->has_left_model; ++at) {
    fmt::print("#{}\n", to_text(ops[at], program));
    subject->look_at_device();
    interpreter.run(std::span(ops).subspan(at));
  }
}

}  // namespace
}  // namespace vmmref

int main(int count, char** arguments) try {
  using namespace vmmref;
  if (count != 3) throw InputError("usage: transcribe CALLS SEED");
  const std::uint64_t wanted = std::stoull(arguments[1]);
  SeededChoices choices(std::stoull(arguments[2]));
  for (std::uint64_t written = 0; written < wanted;) {
    const std::size_t length = choices.among(std::array{30, 30, 100, 100, 300});
    transcribe(generate_program(choices, length, {.small_devices = true}), written);
  }
  return std::puts(".") < 0 ? 2 : 0;
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "transcribe: %s\n", error.what());
  return 2;
}
