// What a process holds on real GPUs, by the calls that have succeeded.
#pragma once

#include <map>
#include <memory>

#include "shim/abi.h"
#include "shim/run_record.h"

namespace vmmref::shim {

/// Where a call was made.
struct Place {
  int device = 0;
  /// None for what outlives its context.
  Context context = Context::none;
};

/// Keeps the record's ledgers. What it was not told of, such as imported or managed memory, it
/// lets go in silence.
class Books {
 public:
  explicit Books(RunRecord& record) : record_(record) {}

  /// Each is named after the call that acquires it. `key` is its address or handle.
  void acquire(Call kind, std::uint64_t key, Bytes bytes, Place place);
  void give_back(Call kind, std::uint64_t key);
  Bytes size_of(Call kind, std::uint64_t key) const;
  void map(Address address, Memory memory);
  void unmap(Address address, Bytes bytes);
  void retain(Address address, Memory memory);
  /// Of the reservation that holds the address, or 0.
  Bytes reservation_bytes(Address address) const;
  /// What the context owns goes with it, and is no leak.
  void end(Context context);

 private:
  /// It is in the ledger for as long as a handle or a mapping refers to it.
  struct Holding {
    Holding(std::uint64_t& total, Bytes amount, Context owner)
        : sum(total += amount), bytes(amount), context(owner) {}
    Holding(const Holding&) = delete;
    Holding& operator=(const Holding&) = delete;
    ~Holding() { sum -= bytes; }

    std::uint64_t& sum;
    Bytes bytes;
    Context context;
  };
  using Key = std::pair<Call, std::uint64_t>;

  /// The last one that starts at or below the key, if the key lies in it.
  std::shared_ptr<Holding> around(Call kind, std::uint64_t key) const;

  RunRecord& record_;
  /// Another thread may be given a key again before we hear that it was given back.
  std::multimap<Key, std::shared_ptr<Holding>> held_;
};

}  // namespace vmmref::shim
