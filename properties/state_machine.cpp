// Every operation, fault and setting, with the runner holding each step against the naive model and
// all the other invariants. RapidCheck's own model is the set of live blocks, which keeps a
// sequence well formed as it is generated and shrunk.
#include <rapidcheck/state.h>

#include "oracle/judge/runner.h"
#include "oracle/reference_subject.h"
#include "properties.h"

namespace vmmref {
namespace {

void require_no_violation(const std::vector<Violation>& violations) {
  for (const Violation& violation : violations) {
    RC_FAIL(std::string(name_of(violation.invariant)) + ": " + violation.message);
  }
}

struct Command : rc::state::Command<LiveBlocks, Runner> {
  explicit Command(Op operation) : op(std::move(operation)) {}

  void checkPreconditions(const LiveBlocks& live) const override { RC_PRE(live.allows(op)); }
  void apply(LiveBlocks& live) const override { live.apply(op); }
  void run(const LiveBlocks& /*live*/, Runner& runner) const override {
    runner.step();
    require_no_violation(runner.violations());
  }
  void show(std::ostream& out) const override { out << to_text(op, {}); }

  Op op;
};

using CommandPointer = std::shared_ptr<const rc::state::Command<LiveBlocks, Runner>>;

void allocator_follows_the_model() {
  const Generator generator = *rc::gen::exec([] {
    RapidChoices choices;
    return Generator(choices, {});
  });
  const auto commands = *rc::state::gen::commands(LiveBlocks{}, [&](const LiveBlocks& live) {
    return rc::gen::exec([&generator, live]() -> CommandPointer {
      RapidChoices choices;
      return std::make_shared<const Command>(generator.next(choices, live));
    });
  });

  Program program = generator.header();
  for (const CommandPointer& command : commands)
    program.ops.push_back(static_cast<const Command&>(*command).op);
  RC_LOG() << to_text(program);
  Runner runner(program, reference_subject());
  rc::state::runAll(commands, LiveBlocks{}, runner);
  require_no_violation(runner.finish().violations);
}

}  // namespace

bool check_state_machine() {
  return rc::check("the allocator follows the model, whatever fails", allocator_follows_the_model);
}

}  // namespace vmmref
