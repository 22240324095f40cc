#pragma once

#include "vmmref/oracle_subject.h"

namespace vmmref {

/// vmmref's own allocator as a subject. Tests derive wrong allocators from it.
class ReferenceSubject : public Subject {
 public:
  ReferenceSubject(Driver& driver, const std::string& config, const Callbacks& callbacks)
      : config_(parsed(config)), own_(driver, config_, callbacks) {}

  Traits traits() const override {
    const Abilities abilities{.trim = true, .stats = true, .record_stream = true};
    return {config_.alignment_bytes, abilities, true, config_};
  }
  Status allocate(const Request& request, bool movable, Grant& grant) override {
    if (!movable) {
      const Expected<Address> address = own_.allocate(request);
      if (address.ok()) grant = {address.value()};
      return address.status();
    }
    const Expected<Handle> handle = own_.allocate_movable(request);
    if (handle.ok()) grant = {own_.address(handle.value()).value(), handle.value().id};
    return handle.status();
  }
  Status free(const Grant& grant, const Request& request) override {
    return grant.handle != 0 ? own_.free(Handle{grant.handle, request.device})
                             : own_.free(grant.address, request.device);
  }
  Status open(int device) override { return own_.open(device); }
  Address address_of(const Grant& grant, int device) override {
    const Expected<Address> address = own_.address({grant.handle, device});
    return address.ok() ? address.value() : 0;
  }
  Status pin(const Grant& grant, int device, bool pin) override {
    return pin ? own_.pin({grant.handle, device}).status() : own_.unpin({grant.handle, device});
  }
  Status record_stream(Address address, Stream stream, int device) override {
    return own_.record_stream(address, stream, device);
  }
  std::optional<Status> retire_stream(Stream stream, int device) override {
    return own_.retire_stream(stream, device);
  }
  Status trim(int device) override { return own_.trim(device); }
  Status compact(int device) override { return own_.compact(device).status(); }
  void reset_peaks(int device) override { own_.reset_peaks(device); }
  std::optional<Expected<bool>> fits(std::span<const PlannedRequest> batch) override {
    return own_.fits(batch);
  }
  std::optional<Stats> stats(int device) override { return own_.stats(device); }
  void take_snapshot(Snapshot& state, int device) override { own_.take_snapshot(state, device); }
  Status validate(int device) override { return own_.validate(device); }

  const Allocator& allocator() const { return own_; }

 private:
  static Config parsed(const std::string& text) {
    const Expected<Config> parsed = parse_config(text);
    if (!parsed.ok()) throw InputError(parsed.status().message());
    Config config = parsed.value();
    // A run's output is its caller's to write.
    config.usage_log = false;
    return config;
  }

  Config config_;
  Allocator own_;
};

template <class Kind>
SubjectFactory factory_of() {
  return [](Driver& driver, const std::string& config, const Callbacks& callbacks) {
    return std::make_unique<Kind>(driver, config, callbacks);
  };
}

inline SubjectFactory reference_subject() { return factory_of<ReferenceSubject>(); }

}  // namespace vmmref
