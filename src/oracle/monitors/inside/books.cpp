// The subject's own check of its books, which sees what a snapshot does not show.
#include "oracle/monitors/inside/inside.h"

namespace vmmref {

bool check_books(const Scene& scene) {
  // A flaw lasts, so it is enough to ask after the rarer steps.
  const Step& step = scene.step;
  const bool is_routine = step.kind == Step::Kind::allocate || step.kind == Step::Kind::free;
  if (scene.app == nullptr || (is_routine && !step.eventful())) return false;
  const Status status = scene.app->subject->validate(step.device());
  if (status.ok()) return true;
  const std::string message = status.message();
  const auto* name = std::ranges::find(kInvariantNames, message.substr(0, message.find(':')));
  const auto broken = name == kInvariantNames.end()
                          ? Invariant::tiling
                          : static_cast<Invariant>(name - kInvariantNames.begin());
  require(false, broken, "validate() says: {}", message);
  return true;
}

}  // namespace vmmref
