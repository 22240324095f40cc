// An allocator under test, as a C++ class. For a shared library, see subject.h.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "vmmref/abilities.h"
#include "vmmref/allocator.h"
#include "vmmref/block_list.h"
#include "vmmref/program.h"

namespace vmmref {

/// What a subject gave for a request.
struct Grant {
  Address address = 0;
  /// Not 0 if the block may move.
  std::uint64_t handle = 0;
};

/// What an OOM report would say.
struct FreeSpace {
  Bytes total_bytes = 0;
  Bytes largest_bytes = 0;
};

struct Peaks {
  Bytes allocated_bytes = 0;
  Bytes reserved_bytes = 0;
};

/// Only allocate and free must be there. A check that needs something else is skipped without it.
class Subject {
 public:
  struct Traits {
    Bytes alignment_bytes = 256;
    Abilities abilities{};
    /// Whether stats() has requested bytes and peaks too, not only current allocated and reserved.
    bool has_full_stats = false;
    /// Set if the inside invariants apply: take_snapshot works, and these are the rules to hold it
    /// to.
    std::optional<Config> config{};
    Limits limits{};
    Claims claims{};
    /// As vmmref_subject_settings gives them.
    std::string settings{};
    /// Set by vmmref's own adapter for libraries, which tells the scheduler where their code runs.
    bool is_hosted = false;
  };

  virtual ~Subject() = default;
  virtual Traits traits() const = 0;

  virtual Status allocate(const Request& request, bool movable, Grant& grant) = 0;
  virtual Status free(const Grant& grant, const Request& request) = 0;

  /// Comes before the device's first request, and again until it succeeds.
  virtual Status open(int /*device*/) { return {}; }
  virtual Address address_of(const Grant& grant, int /*device*/) { return grant.address; }
  virtual Status pin(const Grant& /*grant*/, int /*device*/, bool /*pin*/) { return {}; }
  virtual Status record_stream(Address /*address*/, Stream /*stream*/, int /*device*/) {
    return {};
  }
  /// Unset if the subject cannot forget a stream, which is then kept alive.
  virtual std::optional<Status> retire_stream(Stream /*stream*/, int /*device*/) { return {}; }
  virtual Status trim(int /*device*/) { return {}; }
  /// A trim while another device's context is current.
  virtual Status trim_from(int device, int /*current*/) { return trim(device); }
  /// Pools are numbered from 1, and no number is used again after its release.
  virtual Status allocate_in(int /*pool*/, const Request& request, Grant& grant) {
    return allocate(request, false, grant);
  }
  virtual Status release_pool(int /*pool*/, int /*device*/) { return {}; }
  /// Called only if has_function("resize"). On success `grant` is the block's new one.
  virtual Status resize(Grant& /*grant*/, const Request& /*old*/, Bytes /*bytes*/) { return {}; }
  /// This and stats() are unset if the subject has none, and throw std::runtime_error if it fails.
  virtual std::optional<FreeSpace> free_space(int /*device*/) { return {}; }
  virtual Status compact(int /*device*/) { return {}; }
  virtual void reset_peaks(int /*device*/) {}
  virtual std::optional<Expected<bool>> fits(std::span<const PlannedRequest> /*batch*/) {
    return {};
  }
  virtual std::optional<Stats> stats(int /*device*/) { return {}; }
  virtual void take_snapshot(Snapshot& /*snapshot*/, int /*device*/) {}
  /// As Allocator::validate. It is asked now and then, if the inside invariants apply.
  virtual Status validate(int /*device*/) { return {}; }
  /// For any allocator but the reference. As stats(), these are unset or throw. A layout with no
  /// segments gets those that follow from the driver's ledger.
  virtual std::optional<block_list::Layout> list_blocks(int /*device*/) { return {}; }
  virtual std::optional<Peaks> peak_bytes(int /*device*/) { return {}; }

  /// Whether it has this function of subject.h, named without the prefix, as "free_space".
  virtual bool has_function(std::string_view /*name*/) { return false; }
  /// Runs `call` on that function with the device current, and makes an error of what it throws.
  /// A missing function is an invalid_argument.
  virtual Status call_function(std::string_view name, int /*device*/,
                               const std::function<void(void* function)>& /*call*/) {
    return {Status::Code::invalid_argument, "there is no vmmref_subject_" + std::string(name)};
  }
};

/// Makes a fresh subject on the driver. Throws InputError for a configuration that it cannot take.
using SubjectFactory = std::function<std::unique_ptr<Subject>(
    Driver& driver, const std::string& config, const Callbacks& callbacks)>;

}  // namespace vmmref
