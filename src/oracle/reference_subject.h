#pragma once

#include "vmmref/oracle_subject.h"

namespace vmmref {

/// vmmref's own allocator as a subject. Tests derive wrong allocators from it.
class ReferenceSubject : public Subject {
 public:
  ReferenceSubject(Driver& driver, const std::string& config, const Callbacks& callbacks);

  Traits traits() const override;
  Status allocate(const Request& request, bool movable, Grant& grant) override;
  Status free(const Grant& grant, const Request& request) override;
  Status open(int device) override;
  Address address_of(const Grant& grant, int device) override;
  Status pin(const Grant& grant, int device, bool pin) override;
  Status record_stream(Address address, Stream stream, int device) override;
  std::optional<Status> retire_stream(Stream stream, int device) override;
  Status trim(int device) override;
  Status compact(int device) override;
  void reset_peaks(int device) override;
  std::optional<Expected<bool>> fits(std::span<const PlannedRequest> batch) override;
  std::optional<Stats> stats(int device) override;
  void take_snapshot(Snapshot& snapshot, int device) override;

  const Allocator& allocator() const { return allocator_; }

 private:
  Config config_;
  Allocator allocator_;
};

template <class Kind>
SubjectFactory factory_of() {
  return [](Driver& driver, const std::string& config, const Callbacks& callbacks) {
    return std::make_unique<Kind>(driver, config, callbacks);
  };
}

inline SubjectFactory reference_subject() { return factory_of<ReferenceSubject>(); }

}  // namespace vmmref
