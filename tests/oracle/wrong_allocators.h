// Ways to make the reference wrong without touching it: a driver beneath it that lies, and a
// subject around it that does.
#pragma once

#include <fstream>
#include <sstream>

#include "driver/forwarding_driver.h"
#include "oracle/judge/execute.h"
#include "oracle/reference_subject.h"

namespace vmmref {

template <class Beneath>
struct Holder {
  Beneath beneath;
};

/// The reference on a `Beneath` in place of the driver.
template <class Beneath, class Base = ReferenceSubject>
class Over : private Holder<Beneath>, public Base {
 public:
  Over(Driver& driver, const std::string& config, const Callbacks& callbacks)
      : Holder<Beneath>{Beneath(driver)}, Base(this->beneath, config, callbacks) {}
};

/// The reference as if it were somebody else's: only the outside checks apply.
class Opaque : public ReferenceSubject {
 public:
  using ReferenceSubject::ReferenceSubject;
  Traits traits() const override { return {256, ReferenceSubject::traits().abilities}; }
};

inline Program program_of(const std::string& body) {
  return parse_program("vmmref-program 1\n" + body);
}

inline Program regression_program(const std::string& name) {
  std::ostringstream text;
  text << std::ifstream(VMMREF_SOURCE_DIR "/tests/programs/" + name + ".vmm").rdbuf();
  return parse_program(text.str());
}

template <class Kind>
RunResult run_on(const Program& program) {
  return run_program(program, in_process(factory_of<Kind>()));
}

/// Never releases a handle whose mapping could not be given access.
class LeaksAfterSetAccess : public ForwardingDriver {
 public:
  using ForwardingDriver::ForwardingDriver;
  Result set_access(int device, Address address, Bytes bytes) override {
    const Result result = next_.set_access(device, address, bytes);
    leaks_ |= result != Result::success;
    return result;
  }
  Result release(int device, Memory memory) override {
    return leaks_ ? Result::success : next_.release(device, memory);
  }

 private:
  bool leaks_ = false;
};

}  // namespace vmmref
