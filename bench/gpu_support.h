// What the benchmarks on a real driver share. They also run on the mock, where only counts matter.
#pragma once

#include <benchmark/benchmark.h>
#include <fmt/format.h>

#include <map>
#include <stdexcept>
#include <vector>

#include "driver/forwarding_driver.h"
#include "vmmref/allocator.h"
#include "vmmref/cuda_driver.h"
#include "vmmref/fault.h"

namespace vmmref::bench {

inline void must(Result result) {
  if (result != Result::success) throw std::runtime_error("the driver gave " + name_of(result));
}

inline void must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class Body>
double time_s(Body&& body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Counts and times the calls that change mappings, wait or move.
class Meter : public ForwardingDriver {
 public:
  struct Reading {
    double calls = 0;
    double total_s = 0;
  };
  using ForwardingDriver::ForwardingDriver;

  Reading operator[](Call call) { return readings_[call]; }
  double mapping_s() {
    double total_s = 0;
    for (const Call call :
         {Call::create, Call::release, Call::map, Call::unmap, Call::set_access}) {
      total_s += readings_[call].total_s;
    }
    return total_s;
  }
  void clear() { readings_.clear(); }

  Result create(int d, Bytes bytes, Memory& memory) override {
    return meter(Call::create, [&] { return next_.create(d, bytes, memory); });
  }
  Result release(int d, Memory memory) override {
    return meter(Call::release, [&] { return next_.release(d, memory); });
  }
  Result map(int d, Address at, Bytes bytes, Bytes offset, Memory memory) override {
    return meter(Call::map, [&] { return next_.map(d, at, bytes, offset, memory); });
  }
  Result unmap(int d, Address at, Bytes bytes) override {
    return meter(Call::unmap, [&] { return next_.unmap(d, at, bytes); });
  }
  Result set_access(int d, Address at, Bytes bytes) override {
    return meter(Call::set_access, [&] { return next_.set_access(d, at, bytes); });
  }
  Result synchronize_stream(int d, Stream stream) override {
    return meter(Call::synchronize_stream, [&] { return next_.synchronize_stream(d, stream); });
  }
  Result move_while(int d, std::span<const Copy> batch,
                    const std::function<void()>& meanwhile) override {
    return meter(Call::copy, [&] { return next_.move_while(d, batch, meanwhile); });
  }

 private:
  template <class Body>
  Result meter(Call call, Body&& body) {
    Result result = Result::success;
    const double took_s = time_s([&] { result = body(); });
    Reading& reading = readings_[call];
    ++reading.calls;
    reading.total_s += took_s;
    return result;
  }

  std::map<Call, Reading> readings_;
};

/// Takes all of device 0's free memory but `left_bytes`, a multiple of 2 MiB.
class Ballast {
 public:
  Ballast(Driver& driver, Bytes left_bytes) : driver_(driver) {
    Memory left = Memory::none;
    if (left_bytes != 0) must(driver.create(0, left_bytes, left));
    for (Bytes bytes = 64 * GiB; bytes >= 2 * MiB; bytes /= 2) {
      for (Memory memory{}; driver.create(0, bytes, memory) == Result::success;) {
        handles_.push_back(memory);
      }
    }
    if (left_bytes != 0) must(driver.release(0, left));
  }
  Ballast(const Ballast&) = delete;
  Ballast& operator=(const Ballast&) = delete;
  ~Ballast() {
    for (const Memory memory : handles_) (void)driver_.release(0, memory);
  }

 private:
  Driver& driver_;
  std::vector<Memory> handles_;
};

/// The files that the command line names, or else the training and decoding traces, by short name.
inline std::map<std::string, std::string> trace_paths(std::vector<std::string> paths) {
  if (paths.empty()) {
    for (const char* name :
         {"gpt2_train", "llama_checkpointed", "llama_decode", "resnet_two_streams"}) {
      paths.push_back(fmt::format("{}/traces/{}.native.pickle.gz", VMMREF_SOURCE_DIR, name));
    }
  }
  std::map<std::string, std::string> by_name;
  for (const std::string& path : paths) by_name[path.substr(path.rfind('/') + 1)] = path;
  return by_name;
}

/// `run` gets the arguments that are not Google Benchmark's.
template <class Run>
int run_main(int argc, char** argv, Run&& run) {
  benchmark::Initialize(&argc, argv);
  try {
    run(std::vector<std::string>(argv + 1, argv + argc));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", argv[0], error.what());
    return 2;
  }
  return 0;
}

}  // namespace vmmref::bench
