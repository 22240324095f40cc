#include "explain/cause/advice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "explain/cause/causes.h"
#include "explain/cause/means.h"
#include "explain/layout.h"

namespace vmmref {
namespace {

constexpr std::size_t kMostAdvice = 3;
constexpr std::string_view kExpandableOn = "expandable_segments:True";

/// Only the file's name and the line, in characters that mean nothing to Python or a shell.
std::string harmless(std::string_view site) {
  site = site.substr(0, site.rfind(" ("));
  std::string name(site.substr(site.find_last_of("/\\") + 1));
  std::ranges::replace_if(
      name,
      [](unsigned char c) {
        return c > 127 || (std::isalnum(c) == 0 && c != '.' && c != ':' && c != '-');
      },
      '_');
  return name;
}

/// PyTorch's settings, without those whose names start with one of these.
std::string without(std::string_view settings, std::initializer_list<std::string_view> names) {
  std::vector<std::string_view> kept;
  while (!settings.empty()) {
    const std::size_t list = settings.find('['), comma = settings.find(',');
    const std::string_view part = settings.substr(0, list < comma ? settings.find(']') + 1 : comma);
    if (std::ranges::none_of(names, [&](auto name) { return part.starts_with(name); }))
      kept.push_back(part);
    settings.remove_prefix(std::min(part.size() + 1, settings.size()));
  }
  return fmt::format("{}", fmt::join(kept, ","));
}

std::string joined(std::string_view first, std::string_view second) {
  return fmt::format("{}{}{}", first, first.empty() || second.empty() ? "" : ",", second);
}

/// Whether the frame makes or loads weights, or an optimizer's state.
bool handles_state(std::string_view frame) {
  constexpr std::array kMarks{"torch/optim/",     "(_apply)",      "(from_pretrained)",
                              "(load_state_dict", "(load_weights", "(load_model",
                              "(load_checkpoint"};
  return std::ranges::any_of(
      kMarks, [&](const char* mark) { return frame.find(mark) != std::string_view::npos; });
}

/// Even expandable segments need about 1% more than is live.
Bytes most_live_in(Bytes capacity) { return capacity - capacity / 100; }

class Adviser {
 public:
  Adviser(const Trace* trace, const Replayer& fits, Explanation& out)
      : trace_(trace),
        fits_(fits),
        out_(out),
        books_(out.books),
        means_(means_of(out.framework)),
        settings_(trace != nullptr ? trace->torch_settings.value_or("") : ""),
        capacity_(out.capacity_bytes.value_or(books_.reserved())) {
    if (trace != nullptr && trace->torch_rules.memory_fraction)
      fraction_ =
          fmt::format("per_process_memory_fraction:{}", *trace->torch_rules.memory_fraction);
  }

  void run() {
    // Unless much is wasted, whatever else fits this trace would only put the OOM off.
    const bool leaks = !out_.causes.empty() && out_.causes[0] == OomCause::growth &&
                       (out_.verdict != Verdict::fragmentation ||
                        books_.reserved() - books_.live.value_or(0) < capacity_ / 5);
    const Bytes needed = out_.request.value().live_bytes + out_.request.value().request_bytes;
    // Untried, it is a long shot that a job fits in the last hundredth of the device.
    if (!fits_ && out_.causes == std::vector{OomCause::holes} && out_.capacity_bytes &&
        needed > most_live_in(capacity_)) {
      need_less();
      out_.advice.resize(1);
    }
    for (const OomCause cause : leaks ? std::vector{OomCause::growth} : out_.causes) remedy(cause);
    // What the main cause calls for leads even untested, since a trace ends where the job died.
    const auto rest = out_.advice.begin() + (out_.advice.empty() ? 0 : 1);
    std::stable_partition(rest, out_.advice.end(), [](const auto& each) { return each.tested; });
    const bool has_tested = std::ranges::any_of(out_.advice, &Explanation::Advice::tested);
    if (out_.verdict == Verdict::fragmentation && !leaks &&
        (out_.advice.empty() ||
         (!has_tested && (outgrows(capacity_) || needed > capacity_ - capacity_ / 50))))
      remedy(OomCause::too_large);
    // Of messages, only BFC's dump shows the blocks.
    const bool shows_little = trace_ == nullptr
                                  ? out_.framework != Framework::xla || !books_.knows_cache
                                  : out_.framework == Framework::torch && !out_.layout.is_recorded;
    out_.advice.resize(std::min(out_.advice.size(), kMostAdvice - (shows_little ? 1 : 0)));
    if (shows_little) add(means_.record, "Record this next time. It shows what this file cannot.");
    if (!means_.variable.empty()) rule_out(leaks);
  }

 private:
  bool has(OomCause cause) const { return std::ranges::count(out_.causes, cause) != 0; }
  bool outgrows(Bytes capacity) const {
    return (out_.capacity_bytes || capacity > capacity_) &&
           out_.step_peak_bytes > most_live_in(capacity);
  }
  bool is_expandable() const { return settings_.find(kExpandableOn) != std::string::npos; }

  void add(std::string_view text, std::string why, bool tested = false) {
    if (!text.empty() && std::ranges::count(out_.advice, text, &Explanation::Advice::text) == 0)
      out_.advice.push_back({std::string(text), std::move(why), tested});
  }

  /// Left out if the rest of the step would not fit, if it is tried and fails, or if it cannot be
  /// tried and is only a long shot.
  bool offer(std::string_view text, std::string why, const Rerun& rerun, bool is_likely) {
    const bool helps = !outgrows(rerun.capacity_bytes) && (fits_ ? fits_(rerun) : is_likely);
    if (helps) add(text, std::move(why), static_cast<bool>(fits_));
    return helps;
  }

  std::string exported(const std::string& settings) const {
    if (settings.empty()) return fmt::format("unset {} PYTORCH_ALLOC_CONF", means_.variable);
    return fmt::format("export {0}={2}{1}{2}", means_.variable, settings,
                       settings.find('[') == std::string::npos ? "" : "'");
  }
  bool offer_settings(const std::string& settings, std::string why, bool is_likely) {
    return offer(exported(joined(settings, fraction_)), std::move(why), {settings, capacity_},
                 is_likely);
  }
  std::string unrounded() const {
    return without(settings_, {"roundup_", "large_segment_", "max_"});
  }

  void remedy(OomCause cause) {
    switch (cause) {
      case OomCause::holes:
        return join_holes(true);
      case OomCause::other_stream:
        join_holes(true);
        return add(means_.variable.empty() ? ""
                                           : "with torch.cuda.stream(torch.cuda.default_stream()): "
                                             " # around the side stream's allocations",
                   "Blocks of one stream serve each other. Call record_stream on each tensor that "
                   "the side stream then uses.");
      case OomCause::private_pool:
        join_holes(false);
        return free_pools();
      case OomCause::rounding:
        return stop_rounding();
      case OomCause::limit:
        return lift_limit();
      case OomCause::other_process:
        return clear_device();
      case OomCause::outside_allocator:
        return add(
            "export NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=ALLOC TF_FORCE_GPU_ALLOW_GROWTH=true "
            "XLA_PYTHON_CLIENT_PREALLOCATE=false",
            "This keeps TensorFlow and JAX, if they are imported, from taking most of the device, "
            "and lists what NCCL takes.");
      case OomCause::growth:
        return stop_growth();
      case OomCause::too_large:
        return need_less();
    }
  }

  void join_holes(bool is_likely) {
    if (means_.variable.empty())
      return add(means_.other_allocator,
                 "That allocator maps pages, so its free memory need not be in one piece.");
    if (std::exchange(has_joined_, true)) return;
    if (!is_expandable()) {
      const std::string rest = has(OomCause::rounding) ? unrounded() : without(settings_, {"max_"});
      const bool helps = offer_settings(
          joined(kExpandableOn, rest),
          "Free pages then go back to the driver, whatever lies beside them.", is_likely);
      expanding_fails_ = fits_ && !helps;
    }
    if (!fits_ || is_expandable()) return;
    for (const int megabytes : {128, 512, 32}) {
      if (offer_settings(joined(without(settings_, {"max_split"}),
                                fmt::format("max_split_size_mb:{}", megabytes)),
                         "Small blocks are then not cut from large ones, which can go back to the "
                         "driver whole.",
                         false))
        break;
    }
    if (const std::uint32_t site = worst_pinner(); site != 0) {
      offer("torch.cuda.empty_cache()  # just before " + harmless(trace_->sites[site]),
            "That line's blocks then get segments of their own, and pin no large ones. It costs "
            "time at each call.",
            {settings_, capacity_, site}, false);
    }
  }

  std::uint32_t worst_pinner() const {
    if (out_.pinning.empty()) return 0;
    const Explanation::Group& group = out_.pinning[0];
    const auto site = std::ranges::find(trace_->sites, group.via.empty() ? group.label : group.via);
    return site == trace_->sites.end() ? 0
                                       : static_cast<std::uint32_t>(site - trace_->sites.begin());
  }

  void free_pools() {
    if (means_.variable.empty()) return;
    add("torch.cuda.empty_cache()  # after deleting each graph and MemPool that is done with, and "
        "before entering another",
        "A pool keeps its free blocks for as long as it lives, and a request inside one cannot use "
        "those outside.");
    add("with torch.cuda.graph(second, pool=first.pool()):",
        "Graphs that are replayed in the order of their capture, one at a time, can share one "
        "pool.");
  }

  void stop_rounding() {
    if (means_.variable.empty()) return join_holes(true);
    const char* why =
        "Without these settings, blocks and segments are only as large as they need be.";
    // The file has the request only as it was rounded, so no replay can show that it fits.
    if (unrounded() != settings_ && !offer_settings(unrounded(), why, true) &&
        out_.verdict == Verdict::unknown)
      add(exported(joined(unrounded(), fraction_)), why);
    join_holes(unrounded() == settings_);
  }

  void lift_limit() {
    const Bytes all = books_.reserved() + books_.free.value_or(0);
    const std::string text =
        fraction_.empty() ? std::string(means_.lift_limit) : exported(settings_);
    const std::string why =
        fraction_.empty()
            ? "Put it in place of the limit that the job sets, if the device is the job's alone."
            : "This drops per_process_memory_fraction. Do so if the device is the job's alone.";
    if (!offer(text, why, {settings_, all}, true)) add(text, why + " By itself it is not enough.");
  }

  void clear_device() {
    const std::string why =
        "Stop the other processes that this lists, or move to a device of your own.";
    if (books_.others() == 0 ||
        !offer(means_.list_processes, why, {settings_, capacity_ + books_.others()}, true))
      add(means_.list_processes, why);
  }

  void stop_growth() {
    const Explanation::Growth& worst = out_.growth.at(0);
    const bool has_line = !worst.label.ends_with(" each");
    const std::string line = harmless(worst.via.empty() ? worst.label : worst.via);
    if (worst.enlarges && has_line) {
      add("max_length //= 2  # or whatever makes the tensors of " + harmless(worst.label) +
              " longer",
          "They are replaced by larger ones at each step, as a KV cache is. Cap their length.");
      return add("batch_size //= 2", "This leaves room for twice the length.");
    }
    add("kept = kept.detach().cpu()  # for whatever holds on to the " +
            (has_line ? "result of " + line : "blocks of " + worst.label),
        "Keep a copy on the host, or a number from item(), or nothing. A tensor that requires "
        "gradients keeps its whole graph too. If the loop is over weights or layers, and the job "
        "needs them all, it is too large instead.");
    if (!worst.via.empty()) {
      add("with torch.no_grad():  # around " + line + ", if nothing is trained there",
          "What is kept was made inside the model, as activations for a backward pass are.");
    }
  }

  /// It has taken block after block, and has neither freed any nor run a model.
  bool only_fills() const {
    const auto is_run = [](const Trace::Stack& each) { return each.is_in_model && !each.sets_up; };
    return trace_ != nullptr && trace_->stacks.size() > 1 && trace_->blocks.size() >= 32 &&
           std::ranges::count(trace_->events, Trace::Event::Kind::free, &Trace::Event::kind) == 0 &&
           std::ranges::none_of(trace_->stacks, is_run);
  }

  void need_less() {
    const Explanation::Oom& oom = out_.request.value();
    const std::string where =
        oom.site.empty() ? "" : "  # the request came from " + harmless(oom.site);
    const bool is_state = std::ranges::any_of(oom.stack, handles_state);
    if (is_state || only_fills()) {
      add("model = model.to(torch.bfloat16)",
          "The weights or the optimizer's state do not fit, whatever the batch. This halves both. "
          "If they have 16 bits already, quantise them, or keep some on the host.");
      add("torch.distributed.fsdp.fully_shard(model)",
          "With several devices, this divides weights, gradients and that state between them.");
      if (is_state) return;
    }
    if (oom.request_bytes > books_.whole.value_or(capacity_)) {
      add("batch_size //= 2" + where,
          with_sizes("This one request, of {}, is more than the process could have. Check its "
                     "shape, or work in chunks.",
                     oom.request_bytes));
    }
    add("batch_size //= 2" + where,
        "The job has to hold less. Accumulating gradients over two steps keeps the effective "
        "batch.");
    if (out_.framework == Framework::torch || out_.framework == Framework::torch_hip) {
      add("x = torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)",
          "In training, this computes a layer's activations again instead of keeping them. For "
          "inference use torch.inference_mode().");
    }
  }

  void rule_out(bool leaks) {
    const auto say = [&](std::string_view why) {
      out_.will_not_help.push_back(fmt::format("{} will not help: {}.", kExpandableOn, why));
    };
    if (is_expandable()) {
      say("it is on already");
    } else if (out_.verdict == Verdict::capacity) {
      say("no allocator could have made room");
    } else if (leaks) {
      say("the job would grow into what it saves");
    } else if (outgrows(capacity_)) {
      say("the rest of the step would have run out all the same");
    } else if (expanding_fails_) {
      say("the trace was replayed with it, and still ran out");
    }
    const bool empties = std::ranges::any_of(out_.advice, [](const Explanation::Advice& each) {
      return each.text.starts_with("torch.cuda.empty_cache");
    });
    if (out_.verdict != Verdict::unknown && !has(OomCause::private_pool) && !empties) {
      out_.will_not_help.emplace_back(
          "empty_cache() just before the failing line will not help: PyTorch empties its cache "
          "before it gives up.");
    }
  }

  const Trace* trace_;
  const Replayer& fits_;
  Explanation& out_;
  const Books& books_;
  const Means means_;
  /// As recorded. The fraction stands apart, since a replay has it as its capacity.
  const std::string settings_;
  std::string fraction_;
  const Bytes capacity_;
  bool has_joined_ = false, expanding_fails_ = false;
};

}  // namespace

void advise(const Trace* trace, const Replayer& fits, Explanation& explanation) {
  explanation.advice.clear();
  explanation.will_not_help.clear();
  if (explanation.verdict != Verdict::no_oom) Adviser(trace, fits, explanation).run();
}

}  // namespace vmmref
