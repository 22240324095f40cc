#include "oracle/reference_subject.h"

#include "vmmref/program.h"

namespace vmmref {
namespace {

Config config_for_runs(const std::string& text) {
  const Expected<Config> parsed = parse_config(text);
  if (!parsed.ok()) throw InputError(parsed.status().message());
  Config config = parsed.value();
  // A run's output is its caller's to write.
  config.usage_log = false;
  return config;
}

}  // namespace

ReferenceSubject::ReferenceSubject(Driver& driver, const std::string& config,
                                   const Callbacks& callbacks)
    : config_(config_for_runs(config)), allocator_(driver, config_, callbacks) {}

Subject::Traits ReferenceSubject::traits() const {
  return {
      config_.alignment_bytes, {.trim = true, .stats = true, .record_stream = true}, true, config_};
}

Status ReferenceSubject::allocate(const Request& request, bool movable, Grant& grant) {
  if (!movable) {
    const Expected<Address> address = allocator_.allocate(request);
    if (address.ok()) grant = {address.value()};
    return address.status();
  }
  const Expected<Handle> handle = allocator_.allocate_movable(request);
  if (handle.ok()) grant = {allocator_.address(handle.value()).value(), handle.value().id};
  return handle.status();
}

Status ReferenceSubject::free(const Grant& grant, const Request& request) {
  return grant.handle != 0 ? allocator_.free(Handle{grant.handle, request.device})
                           : allocator_.free(grant.address, request.device);
}

Status ReferenceSubject::open(int device) { return allocator_.open(device); }

Address ReferenceSubject::address_of(const Grant& grant, int device) {
  const Expected<Address> address = allocator_.address({grant.handle, device});
  return address.ok() ? address.value() : 0;
}

Status ReferenceSubject::pin(const Grant& grant, int device, bool pin) {
  const Handle handle{grant.handle, device};
  return pin ? allocator_.pin(handle).status() : allocator_.unpin(handle);
}

Status ReferenceSubject::record_stream(Address address, Stream stream, int device) {
  return allocator_.record_stream(address, stream, device);
}

std::optional<Status> ReferenceSubject::retire_stream(Stream stream, int device) {
  return allocator_.retire_stream(stream, device);
}

Status ReferenceSubject::trim(int device) { return allocator_.trim(device); }

Status ReferenceSubject::compact(int device) { return allocator_.compact(device).status(); }

void ReferenceSubject::reset_peaks(int device) { allocator_.reset_peaks(device); }

std::optional<Expected<bool>> ReferenceSubject::fits(std::span<const PlannedRequest> batch) {
  return allocator_.fits(batch);
}

std::optional<Stats> ReferenceSubject::stats(int device) { return allocator_.stats(device); }

void ReferenceSubject::take_snapshot(Snapshot& snapshot, int device) {
  allocator_.take_snapshot(snapshot, device);
}

}  // namespace vmmref
