#include "adapters/library_subject.h"

#include <set>

#include "adapters/library_exports.h"
#include "adapters/quarantine.h"
#include "driver/mirror/mirror_driver.h"
#include "oracle/isolate/child_process.h"
#include "oracle/isolate/tracer.h"
#include "oracle/run/interpreter.h"
#include "oracle/threads/scheduler.h"
#include "program/text_file.h"
#include "vmmref/subject.h"
#include "vmmref/text.h"

namespace vmmref {
namespace {

// NOLINTBEGIN(performance-no-int-to-ptr): device pointers and streams are numbers to the mock.
void* as_pointer(Address address) { return reinterpret_cast<void*>(address); }
CUstream_st* as_pointer(Stream stream) { return reinterpret_cast<CUstream_st*>(stream); }
// NOLINTEND(performance-no-int-to-ptr)

shim::Host host_for(Driver& driver) {
  auto* mirror = dynamic_cast<MirrorDriver*>(&driver);
  return {mirror != nullptr ? &mirror->mock() : &dynamic_cast<MockDriver&>(driver),
          end_child_at_unmodelled,
          end_child_at_too_many_calls,
          nullptr,
          mirror,
          threads::self != nullptr ? threads::at_driver : nullptr};
}

/// The stand-ins must know their host before the library is loaded: it may call them at once.
LibraryFunctions load_on(const shim::Host& host, const StandIns& stand_ins,
                         const SubjectLibrary& library) {
  stand_ins.attach(&host);
  stand_ins.enter(0);
  quarantine::start();
  const quarantine::Scope scope;
  return LibraryFunctions(library);
}

/// The function vmmref_subject_NAME with its declared type, or null. It is about to be called.
#define VMMREF_FUNCTION(NAME) \
  (reinterpret_cast<decltype(&vmmref_subject_##NAME)>(about_to_call(#NAME)))

class LibrarySubject final : public Subject {
 public:
  LibrarySubject(Driver& driver, const StandIns& stand_ins, const SubjectLibrary& library,
                 const std::string& config)
      : host_(host_for(driver)),
        stand_ins_(stand_ins),
        functions_(load_on(host_, stand_ins, library)) {
    configure(config);
    traits_ = {.abilities = {.trim = has_function("trim"),
                             .stats = has_function("stats"),
                             .record_stream = has_function("record_stream"),
                             .free_space = has_function("free_space"),
                             .pools = has_function("pool_alloc") && has_function("pool_release"),
                             .reset_peaks = has_function("reset_peaks"),
                             .block_groups = has_function("block_group")},
               .limits = declared("limits", parse_limits),
               .claims = declared("claims", parse_claims),
               .settings = declared<std::string>(
                   "settings",
                   [](std::string_view words, const std::string&) { return std::string(words); }),
               .is_hosted = true};
  }

  ~LibrarySubject() override { quarantine::drain(); }

  Traits traits() const override { return traits_; }

  bool has_function(std::string_view name) override { return functions_.find(name) != nullptr; }

  Status call_function(std::string_view name, int device,
                       const std::function<void(void* function)>& call) override {
    void* function = about_to_call(name);
    if (function == nullptr) return Subject::call_function(name, device, call);
    Status status = guarded(device, [&] { call(function); });
    // Settings may be refused, though not by a failed assertion.
    return name == "configure" && !has_slipped_ ? Status{} : status;
  }

  Status allocate(const Request& request, bool /*movable*/, Grant& grant) override {
    return allocate_in(0, request, grant);
  }

  Status allocate_in(int pool, const Request& request, Grant& grant) override {
    CUstream_st* stream = as_pointer(request.stream);
    return serve(request, grant, [&] {
      return pool == 0 ? VMMREF_FUNCTION(alloc)(request.bytes, request.device, stream)
                       : VMMREF_FUNCTION(pool_alloc)(pool, request.bytes, request.device, stream);
    });
  }

  Status resize(Grant& grant, const Request& old, Bytes bytes) override {
    void* const pointer = as_pointer(grant.handle != 0 ? grant.handle : grant.address);
    const auto was_movable = movable_.extract(grant.handle);
    Grant fresh;
    Status status = serve({bytes, old.stream, old.device}, fresh, [&] {
      return VMMREF_FUNCTION(resize)(pointer, old.bytes, bytes, old.device, as_pointer(old.stream));
    });
    if (status.ok()) grant = fresh;
    if (was_movable) movable_.insert(grant.handle);
    return status;
  }

  Status free(const Grant& grant, const Request& request) override {
    const Address pointer = grant.handle != 0 ? grant.handle : grant.address;
    if (pointer == 0) return {};
    movable_.erase(pointer);
    return guarded(request.device, [&] {
      VMMREF_FUNCTION(free)
      (as_pointer(pointer), request.bytes, request.device, as_pointer(request.stream));
    });
  }

  Address address_of(const Grant& grant, int device) override {
    void* now = nullptr;
    (void)guarded(device, [&] { now = VMMREF_FUNCTION(address)(as_pointer(grant.handle)); });
    return reinterpret_cast<Address>(now);
  }

  Status record_stream(Address address, Stream stream, int device) override {
    // A block that may have moved goes by the pointer that it was first given.
    Address pointer = address;
    Address nearest = 0;
    for (const Address first : movable_) {
      const Address now = address_of({0, first}, device);
      if (now > address || now < nearest) continue;
      nearest = now;
      pointer = first + (address - now);
    }
    return guarded(device, [&] {
      VMMREF_FUNCTION(record_stream)(as_pointer(pointer), as_pointer(stream));
    });
  }

  std::optional<Status> retire_stream(Stream stream, int device) override {
    if (!has_function("retire_stream")) return std::nullopt;
    return guarded(device, [&] { VMMREF_FUNCTION(retire_stream)(as_pointer(stream), device); });
  }

  Status trim(int device) override { return trim_from(device, device); }

  Status trim_from(int device, int current) override {
    if (!has_function("trim")) return {};
    return guarded(current, [&] { VMMREF_FUNCTION(trim)(device); });
  }

  Status release_pool(int pool, int device) override {
    return guarded(device, [&] { VMMREF_FUNCTION(pool_release)(pool, device); });
  }

  std::optional<Stats> stats(int device) override {
    const auto figures = ask<std::pair<Bytes, Bytes>>(VMMREF_FUNCTION(stats), device);
    if (!figures) return std::nullopt;
    Stats stats;
    stats.allocated_bytes.add(figures->first);
    stats.reserved_bytes.add(figures->second);
    return stats;
  }

  std::optional<FreeSpace> free_space(int device) override {
    return ask<FreeSpace>(VMMREF_FUNCTION(free_space), device);
  }

  Status compact(int device) override {
    if (!has_function("compact")) return {};
    return guarded(device, [&] { VMMREF_FUNCTION(compact)(device); });
  }

  void reset_peaks(int device) override {
    if (!has_function("reset_peaks")) return;
    const Status status = guarded(device, [&] { VMMREF_FUNCTION(reset_peaks)(device); });
    if (!status.ok() && !host_.mock->is_lost(device))
      throw std::runtime_error("vmmref_subject_reset_peaks threw " + status.message());
  }

  std::optional<Peaks> peak_bytes(int device) override {
    return ask<Peaks>(VMMREF_FUNCTION(peaks), device);
  }

  std::optional<block_list::Layout> list_blocks(int device) override {
    if (!has_function("blocks")) return std::nullopt;
    block_list::Layout layout{block_list::to_blocks(list("blocks", device))};
    if (const auto group_of = VMMREF_FUNCTION(block_group)) {
      inquire(device, [&] {
        for (block_list::Block& block : layout.blocks)
          block.group = group_of(device, block.address);
      });
    }
    if (has_function("segments")) {
      layout.segments = block_list::to_ranges(list("segments", device));
      std::ranges::sort(*layout.segments, {}, &block_list::Range::address);
    }
    if (has_function("free_index"))
      layout.index = block_list::to_ranges(list("free_index", device));
    expected_entries_ = layout.blocks.size();
    return layout;
  }

 private:
  void* about_to_call(std::string_view name) {
    void* function = functions_.find(name);
    tracer::see_entry(name, function, functions_.definition(name));
    return function;
  }

  /// `ask` calls the library, and gives the pointer that it returns.
  template <class Ask>
  Status serve(const Request& request, Grant& grant, const Ask& ask) {
    void* pointer = nullptr;
    Status status = guarded(request.device, [&] { pointer = ask(); });
    // An exception is a way to refuse, unless it says that the subject has lost its footing.
    const bool has_slipped = !status.ok() && has_slipped_;
    grant = {reinterpret_cast<Address>(pointer)};
    if (pointer != nullptr && moves_blocks_ && request.bytes != 0) {
      const bool is_new = movable_.insert(grant.handle = grant.address).second;
      if (!is_new && host_.mock->calls(Call::copy) + host_.mock->calls(Call::unmap) != 0) {
        end_child_at_unmodelled(
            "two live blocks with one pointer (after a move, return a unique token from alloc)");
      }
      grant.address = address_of(grant, request.device);
    }
    if (has_slipped) return status;
    if (pointer != nullptr || request.bytes == 0) return {};
    return refusal(request, status.ok() ? kReturnedNull : status.message());
  }

  void configure(const std::string& config) {
    if (!has_function("init")) {
      if (config.empty()) return;
      throw InputError("the subject has no vmmref_subject_init to take the settings " +
                       quote(config));
    }
    int code = 0;
    const Status status = guarded(0, [&] { code = VMMREF_FUNCTION(init)(config.c_str()); });
    if (code == 0 && status.ok()) return;
    throw InputError(fmt::format(
        "the subject could not be set up with the settings {}: it {}", quote(config),
        status.ok() ? fmt::format("returned {}", code) : "threw " + printable(status.message())));
  }

  /// Reads the words of vmmref_subject_limits, _claims or _settings.
  template <class Flags>
  Flags declared(const char* name, Flags (*parse)(std::string_view, const Flags&)) {
    const auto function = reinterpret_cast<decltype(&vmmref_subject_limits)>(functions_.find(name));
    if (function == nullptr) return {};
    const char* words = nullptr;
    const Status status = guarded(0, [&] { words = function(); });
    if (!status.ok())
      throw InputError(
          fmt::format("vmmref_subject_{} threw {}", name, printable(status.message())));
    try {
      return parse(words != nullptr ? words : "", {});
    } catch (const InputError& error) {
      throw InputError(fmt::format("vmmref_subject_{}: {}", name, error.what()));
    }
  }

  /// Calls the library with the device current, and makes an error of what it throws.
  template <class Action>
  Status guarded(int device, Action&& action) {
    stand_ins_.enter(device);
    // The stand-ins learn only at their next call that a descriptor has been closed.
    const auto look_again = [&](void*) {
      if (shares_) stand_ins_.enter(device);
    };
    const std::unique_ptr<void, decltype(look_again)> afterwards(this, look_again);
    std::string what = "an exception that is no std::exception";
    try {
      const quarantine::Scope scope;
      threads::in_subject(action);
      rethrow_from_python();
      return {};
    } catch (const threads::Deadlock&) {
      throw;
    } catch (const PythonException& error) {
      what = error.what();
      has_slipped_ = error.is_slip;
    } catch (const std::exception& error) {
      std::string_view text = error.what();
      what = take_line(text).substr(0, 600);
      has_slipped_ = lower_case(what).find("assert") != std::string::npos;
    } catch (...) {
      has_slipped_ = false;
    }
    return failure(device, what);
  }

  Status failure(int device, const std::string& why) const {
    return {host_.mock->is_lost(device) ? Status::Code::device_lost : Status::Code::driver_error,
            why};
  }

  /// An OOM, unless the subject says otherwise of a request that the device could hold.
  Status refusal(const Request& request, const std::string& why) {
    int was_oom = 1;
    if (has_function("was_oom")) {
      const OwnCalls own(*host_.mock);
      const Status asked = guarded(request.device, [&] { was_oom = VMMREF_FUNCTION(was_oom)(); });
      if (!asked.ok()) {
        return failure(request.device, "vmmref_subject_was_oom threw " + asked.message());
      }
    }
    const bool is_oom = was_oom != 0 || request.bytes > host_.mock->config().capacity_bytes;
    return is_oom ? Status{Status::Code::out_of_memory, why} : failure(request.device, why);
  }

  /// Asking is the checker's doing, so it meets no fault. Throws what the library throws.
  template <class Action>
  void inquire(int device, Action&& action) {
    const OwnCalls own(*host_.mock);
    const Status status = guarded(device, action);
    if (!status.ok()) throw std::runtime_error(status.message());
  }

  template <class Figures>
  std::optional<Figures> ask(decltype(&vmmref_subject_stats) function, int device) {
    if (function == nullptr) return std::nullopt;
    std::size_t first = 0;
    std::size_t second = 0;
    inquire(device, [&] { function(device, &first, &second); });
    return Figures{first, second};
  }

  std::vector<vmmref_block> list(const char* name, int device) try {
    const auto function = reinterpret_cast<decltype(&vmmref_subject_blocks)>(about_to_call(name));
    const auto call = [&](vmmref_block* out, std::size_t capacity) {
      std::size_t count = 0;
      inquire(device, [&] { count = function(device, out, capacity); });
      return count;
    };
    return block_list::read_all(call, expected_entries_);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("vmmref_subject_{}: {}", name, error.what()));
  }

  shim::Host host_;
  StandIns stand_ins_;
  LibraryFunctions functions_;
  const bool moves_blocks_ = functions_.find("address") != nullptr;
  const bool shares_ = functions_.find("share_export") != nullptr;
  Traits traits_;
  /// Of the last exception.
  bool has_slipped_ = false;
  std::set<Address> movable_;
  std::size_t expected_entries_ = 0;
};

#undef VMMREF_FUNCTION

}  // namespace

Executor library_executor(const SubjectLibrary& library,
                          const std::function<Executor(Executor)>& around) {
  const StandIns stand_ins = load_stand_ins();
  if (library.load_once) (void)LibraryFunctions(library);
  const auto factory = [=](Driver& driver, const std::string& config, const Callbacks&) {
    return std::make_unique<LibrarySubject>(driver, stand_ins, library, config);
  };
  const Executor inner = in_process(factory);
  return in_child(around ? around(inner) : inner, [=] { return load_for_many_runs(library); });
}

}  // namespace vmmref
