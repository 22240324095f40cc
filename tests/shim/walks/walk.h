// A walk is a seeded sequence of driver calls, written down with all that they answer. What it does
// next depends only on its seed and on those answers, so two drivers agree if their texts do.
//
// A walk stays clear of what CUDA leaves undefined: stale handles, addresses outside its own
// reservations, memory that nothing has written, and whether unwaited work has finished.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <random>
#include <string>
#include <type_traits>
#include <vector>

namespace walks {

inline constexpr std::size_t kPage = 2 << 20;

class Walk {
 public:
  explicit Walk(std::uint64_t seed) : random_(seed) {}

  std::size_t below(std::size_t count) { return random_() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  template <class Value>
  Value among(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }

  /// Writes down "name arguments=status", and says whether the call succeeded.
  template <class... Numbers>
  bool note(CUresult status, const char* name, Numbers... arguments) {
    text_.append("; ").append(name);
    ((text_ += " " + std::to_string(arguments)), ...);
    text_ += "=" + std::to_string(status);
    return status == CUDA_SUCCESS;
  }
  /// What the last call gave.
  template <class... Numbers>
  void gave(Numbers... outputs) {
    ((text_ += "," + std::to_string(outputs)), ...);
  }

  /// Takes this many steps. An action that is listed twice comes twice as often.
  void take(int steps, const std::vector<std::function<void()>>& actions) {
    for (int i = 0; i < steps; ++i) actions[below(actions.size())]();
  }
  const std::string& text() const { return text_; }

 private:
  std::mt19937_64 random_;
  std::string text_;
};

void walk_virtual_memory(Walk& walk);
void walk_exports(Walk& walk);
void walk_streams(Walk& walk);
void walk_captures(Walk& walk);
void walk_graphs(Walk& walk);
void walk_pools(Walk& walk);
void walk_ipc(Walk& walk);
/// Starts the process that opens what walk_ipc shares. It comes before CUDA is initialised.
void start_importer();
/// Makes the first device's primary context current.
void enter_context();

}  // namespace walks
