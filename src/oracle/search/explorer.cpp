#include "oracle/search/explorer.h"

#include "program/generate/generator.h"

namespace vmmref {
namespace {

/// Each round runs some programs, and sweeps a short one: singly, or now and then in pairs. A sweep
/// is cut off, so that one program with many calls does not take all the time.
struct Round {
  int programs;
  std::size_t singles_length;
  std::size_t pairs_length;
  std::uint64_t most_variants;
  std::uint64_t rounds_per_pair_sweep;
  std::uint64_t rounds_per_long_program;
};
constexpr Round kReferenceRound{24, 14, 5, 400, 4, 16};
/// Each run costs more, so sweeps get less of the time.
constexpr Round kLibraryRound{48, 7, 3, 120, 4, 2};

/// The long closing cycles cost as much as dozens of programs. A few early ones get them, and then
/// one in every other round.
bool is_patient(std::uint64_t round, int index) {
  return round <= 3 ? index % 16 == 0 : index == 0 && round % 2 == 0;
}

Executor with_lessons(const Explorer& explorer, std::uint64_t turn, bool patient) {
  const Lessons& lessons = explorer.lessons;
  const std::optional<Invariant> inquiry = lessons.inquiries[turn % lessons.inquiries.size()];
  return [&explorer, &lessons, inquiry, patient](const Program& program, RunOptions run) {
    run.patience = patience_for(program, lessons.patience);
    run.hasty = lessons.hasty;
    run.reuse_process = lessons.reuse_process;
    run.patient = patient;
    run.thorough &= is_cheap_to_watch(program);
    if (run.close) run.inquiry = inquiry;
    return explorer.execute(program, run);
  };
}

/// Frees and trims within the program, where the sweep reaches those calls too.
void wind_down(Program& program) {
  LiveBlocks live;
  for (const Op& op : program.ops) live.apply(op);
  for (std::size_t i = live.size(); i != 0; --i)
    program.ops.emplace_back(op::Free{live.nth(i - 1).alloc.block});
  program.ops.emplace_back(op::Maintain{});
}

/// False if `visit` has stopped it.
bool sweep_up_to(std::uint64_t most_variants, const Program& program, SweepDepth depth,
                 const Executor& execute, FaultSet faults, const SweepVisitor& visit) {
  // What the program violates without a fault says nothing new about its variants.
  std::optional<RunResult> plain;
  bool going = true;
  const auto visit_news = [&](const Program& variant, RunResult run) {
    if (plain) {
      std::erase_if(run.violations,
                    [&](const Violation& v) { return plain->violates(v.invariant); });
    } else {
      plain = run;
    }
    going = visit(variant, run);
    return going && --most_variants != 0;
  };
  const bool aborts = program.limits.abort_on_oom || program.limits.abort_on_error;
  const bool ended =
      sweep(program, execute, depth, visit_news, 0, aborts ? FaultSet::none : faults);
  return ended || (going && most_variants == 0);
}

}  // namespace

bool Explorer::run_round(std::uint64_t round, const SweepVisitor& visit) const {
  const Round& plan = profile.library ? kLibraryRound : kReferenceRound;
  Profile shape = profile;
  if (lessons.frees_race && round % 4 != 0) shape.library.value().limits.sync_before_free = true;
  SeededChoices choices(seed + round * 0x9e3779b97f4a7c15);
  const auto run = [&](const Program& program, std::uint64_t turn, bool patient) {
    return visit(program, run_once(program, with_lessons(*this, turn, patient), {}));
  };
  if (profile.library && round <= 3) {
    // A slow subject with many faults may spend all of its time on shrinking those that come first.
    Program simplest{.config = profile.config.value_or(""), .ops = {op::Alloc{0, 256}}};
    simplest.limits = shape.library->limits;
    simplest.claims = shape.library->claims;
    wind_down(simplest);
    if (!sweep_up_to(plan.most_variants, simplest, SweepDepth::singles,
                     with_lessons(*this, 0, false), profile.faults, visit))
      return false;
  }
  // With choices of their own, so that the other programs of a seed are the same without them.
  SeededChoices schedules(~seed + round * 0x9e3779b97f4a7c15);
  for (int i = 0; i < profile.threaded_programs; ++i) {
    const std::size_t length = schedules.among(std::array<std::size_t, 4>{6, 12, 24, 48});
    if (!run(generate_threaded_program(schedules, length, shape), i % 4 == 0 ? round + i / 4 : 0,
             false))
      return false;
  }
  for (int i = 0; i < plan.programs; ++i) {
    const std::size_t length = choices.among(std::array<std::size_t, 4>{12, 24, 48, 96});
    if (!run(generate_program(choices, length, shape), round + i, is_patient(round, i)))
      return false;
  }
  const auto sweep_one = [&](SweepDepth depth) {
    Profile plain = shape;
    plain.faults = FaultSet::none;
    plain.small_devices = true;
    Program program = generate_program(
        choices, depth == SweepDepth::singles ? plan.singles_length : plan.pairs_length, plain);
    if (profile.library) wind_down(program);
    return sweep_up_to(plan.most_variants, program, depth, with_lessons(*this, round, false),
                       profile.faults, visit);
  };
  const bool pairs = round % plan.rounds_per_pair_sweep == 0;
  return sweep_one(pairs ? SweepDepth::pairs : SweepDepth::singles) &&
         (!profile.library || sweep_one(SweepDepth::rollbacks)) &&
         (round % plan.rounds_per_long_program != 0 ||
          run(generate_long_program(choices, shape), round / plan.rounds_per_long_program, false));
}

bool Explorer::sweep_whole(const Program& program, const SweepVisitor& visit) const {
  for (std::size_t turn = 0; turn < lessons.inquiries.size(); ++turn) {
    std::uint64_t runs = 0;
    const Executor seldom_patient = [&](const Program& variant, const RunOptions& run) {
      const bool patient = run.close && runs % (runs < 96 ? 16 : 512) == 0;
      runs += run.close ? 1 : 0;
      return with_lessons(*this, turn, patient)(variant, run);
    };
    if (!sweep_up_to(UINT64_MAX, program, SweepDepth::pairs, seldom_patient, profile.faults, visit))
      return false;
  }
  return true;
}

}  // namespace vmmref
