// The driver's functions that are counted or change the books, wrapped around NVIDIA's. A program
// gets these by linking, from dlsym (see loader/gpu_lookups.cpp) and from cuGetProcAddress.
#include "shim/gpu/watch.h"

namespace vmmref::shim {
namespace {

/// No function here has more than six parameters, and each is passed as a pointer is.
using Word = std::uint64_t;

template <class Value>
Value* pointer(Word word) {
  return reinterpret_cast<Value*>(word);  // NOLINT(performance-no-int-to-ptr)
}

/// A call that has not been made yet.
struct Pending {
  void* function;
  Call call;
  std::array<Word, 6> words;

  Result operator()() const {
    return std::apply([&](auto... each) { return call_real(function, each...); }, words);
  }
  Word operator[](std::size_t index) const { return words.at(index); }
  /// What it has written through this parameter.
  Word out(std::size_t index = 0) const { return *pointer<Word>(words.at(index)); }
  Result counted(const Watch::Subject& subject, const std::function<void(Books&)>& enter) const {
    return Watch::of_process().counted(call, subject, std::cref(*this), enter);
  }
  Result uncounted(const std::function<void(Books&)>& enter) const {
    const Result result = (*this)();
    if (result == Result::success) Watch::of_process().with_books(enter);
    return result;
  }
};

Result plain(const Pending& call) { return call.counted({}, {}); }

/// As on the stand-ins, one of no bytes is not counted.
template <std::size_t kSize>
Result transfer(const Pending& call) {
  return call[kSize] == 0 ? call() : plain(call);
}

Result acquire(const Pending& call, Bytes bytes, Place place) {
  return call.counted({0, bytes, place.device},
                      [&](Books& books) { books.acquire(call.call, call.out(), bytes, place); });
}

Result acquire_in_context(const Pending& call) {
  return acquire(call, call.call == Call::create_event ? 1 : call[1], current_place());
}

Result acquire_in_process(const Pending& call) {
  const bool is_nothing = call.call == Call::allocate && call[1] == 0;
  return is_nothing ? call() : acquire(call, call[1], {current_place().device});
}

Result allocate_rows(const Pending& call) {
  const Place place = current_place();
  return call.counted({0, call[2] * call[3], place.device}, [&](Books& books) {
    books.acquire(Call::allocate, call.out(), call.out(1) * call[3], place);
  });
}

Result create(const Pending& call) {
  const auto* properties = pointer<AllocationProperties>(call[2]);
  if (properties == nullptr || properties->location.type != kLocationDevice) return plain(call);
  // As on the stand-ins, a probe for handles that the device lacks is not counted.
  if ((properties->handle_types & kHandleFabric) != 0) {
    const Result probed = call();
    if (probed == Result::not_permitted || probed == Result::not_supported) return probed;
    if (probed == Result::success) std::ignore = call_real(VMMREF_REAL(cuMemRelease), call.out());
  }
  return acquire(call, call[1], {properties->location.id});
}

template <Call kKind>
Result give_back(const Pending& call) {
  if (kKind == Call::allocate && call[0] == 0) return call();
  return call.counted({call[0], call[1]}, [&](Books& books) { books.give_back(kKind, call[0]); });
}

Result map(const Pending& call) {
  return call.counted({}, [&](Books& books) { books.map(call[0], Memory{call[3]}); });
}

Result unmap(const Pending& call) {
  return call.counted({call[0], call[1]}, [&](Books& books) { books.unmap(call[0], call[1]); });
}

Result retain(const Pending& call) {
  return call.uncounted([&](Books& books) { books.retain(call[1], Memory{call.out()}); });
}

Result memory_info(const Pending& call) {
  const Result result = plain(call);
  if (result == Result::success)
    Watch::of_process().cap(current_place().device, pointer<Bytes>(call[0]),
                            pointer<Bytes>(call[1]));
  return result;
}

Result total_memory(const Pending& call) {
  const Result result = call();
  if (result == Result::success) Watch::of_process().cap(0, nullptr, pointer<Bytes>(call[0]));
  return result;
}

Result destroy_context(const Pending& call) {
  return call.uncounted([&](Books& books) { books.end(Context{call[0]}); });
}

/// A release or a reset, which may end the device's primary context.
Result end_primary(const Pending& call) {
  const auto is_active = [&] {
    unsigned flags = 0;
    int active = 0;
    std::ignore = call_real(VMMREF_REAL(cuDevicePrimaryCtxGetState), call[0], &flags, &active);
    return active != 0;
  };
  if (Watch::of_process().is_exiting() || !is_active()) return call();
  Context context{};
  if (call_real(VMMREF_REAL(cuDevicePrimaryCtxRetain), &context, call[0]) == Result::success)
    std::ignore = call_real(VMMREF_REAL(cuDevicePrimaryCtxRelease_v2), call[0]);
  return call.uncounted([&](Books& books) { books.end(is_active() ? Context::none : context); });
}

Result look_up(const Pending& call);

// NOLINTBEGIN(bugprone-macro-parentheses)
#define VMMREF_BOTH(X, name, suffix, call, how) X(name, call, how) X(name##suffix, call, how)
#define VMMREF_TRANSFERS(X, name, version, async_version) \
  VMMREF_BOTH(X, name##version, _ptds, copy, transfer<2>) \
  VMMREF_BOTH(X, name##Async##async_version, _ptsz, copy, transfer<2>)
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
#define VMMREF_WRAPPED(X)                                                           \
  VMMREF_BOTH(X, cuGetProcAddress, _v2, any, look_up)                               \
  X(cuDeviceTotalMem_v2, any, total_memory)                                         \
  X(cuDevicePrimaryCtxRetain, open, plain)                                          \
  VMMREF_BOTH(X, cuDevicePrimaryCtxRelease, _v2, any, end_primary)                  \
  VMMREF_BOTH(X, cuDevicePrimaryCtxReset, _v2, any, end_primary)                    \
  VMMREF_BOTH(X, cuCtxDestroy, _v2, any, destroy_context)                           \
  VMMREF_BOTH(X, cuCtxSynchronize, _v2, synchronize_device, plain)                  \
  X(cuMemGetInfo_v2, free_bytes, memory_info)                                       \
  X(cuMemAddressReserve, reserve, acquire_in_process)                               \
  X(cuMemAddressFree, free_addresses, give_back<Call::reserve>)                     \
  X(cuMemCreate, create, create)                                                    \
  X(cuMemRetainAllocationHandle, any, retain)                                       \
  X(cuMemRelease, release, give_back<Call::create>)                                 \
  X(cuMemMap, map, map)                                                             \
  X(cuMemUnmap, unmap, unmap)                                                       \
  X(cuMemSetAccess, set_access, plain)                                              \
  X(cuMemExportToShareableHandle, export_memory, plain) \
  X(cuMemImportFromShareableHandle, import_memory, plain) \
  X(cuIpcGetMemHandle, export_memory, plain) \
  X(cuMemAlloc_v2, allocate, acquire_in_context)                                    \
  X(cuMemAllocPitch_v2, allocate, allocate_rows)                                    \
  VMMREF_BOTH(X, cuMemAllocAsync, _ptsz, allocate, acquire_in_process)              \
  VMMREF_BOTH(X, cuMemAllocFromPoolAsync, _ptsz, allocate, acquire_in_process)      \
  X(cuMemFree_v2, free, give_back<Call::allocate>)                                  \
  VMMREF_BOTH(X, cuMemFreeAsync, _ptsz, free, give_back<Call::allocate>)            \
  X(cuEventCreate, create_event, acquire_in_context)                                \
  VMMREF_BOTH(X, cuEventDestroy, _v2, destroy_event, give_back<Call::create_event>) \
  VMMREF_BOTH(X, cuEventRecord, _ptsz, record_event, plain)                         \
  VMMREF_BOTH(X, cuEventRecordWithFlags, _ptsz, record_event, plain)                \
  X(cuEventQuery, query_event, plain)                                               \
  X(cuEventSynchronize, synchronize_event, plain)                                   \
  VMMREF_BOTH(X, cuStreamCreate, WithPriority, create_stream, plain)                \
  VMMREF_BOTH(X, cuStreamDestroy, _v2, destroy_stream, plain)                       \
  VMMREF_BOTH(X, cuStreamQuery, _ptsz, query_event, plain)                          \
  VMMREF_BOTH(X, cuStreamSynchronize, _ptsz, synchronize_stream, plain)             \
  VMMREF_BOTH(X, cuStreamWaitEvent, _ptsz, wait_event, plain)                       \
  VMMREF_BOTH(X, cuMemcpyPeerAsync, _ptsz, copy, transfer<4>)                       \
  VMMREF_TRANSFERS(X, cuMemcpy, , )                                                 \
  VMMREF_TRANSFERS(X, cuMemcpyDtoD, _v2, _v2)                                       \
  VMMREF_TRANSFERS(X, cuMemcpyHtoD, _v2, _v2)                                       \
  VMMREF_TRANSFERS(X, cuMemcpyDtoH, _v2, _v2)                                       \
  VMMREF_TRANSFERS(X, cuMemsetD8, _v2, )                                            \
  VMMREF_TRANSFERS(X, cuMemsetD16, _v2, )                                           \
  VMMREF_TRANSFERS(X, cuMemsetD32, _v2, )
// clang-format on

}  // namespace

#define VMMREF_WRAPPER(name, call, how)                                    \
  extern "C" Result name(Word a, Word b, Word c, Word d, Word e, Word f) { \
    return how({VMMREF_REAL(name), Call::call, {a, b, c, d, e, f}});       \
  }
VMMREF_WRAPPED(VMMREF_WRAPPER)

namespace {

/// The driver picks a variant, and gives the address that it exports it at.
Result look_up(const Pending& call) {
#define VMMREF_PAIR(name, call, how) {real_symbol(#name), reinterpret_cast<void*>(name)},
  static const auto* const wrappers = new std::map<void*, void*>{VMMREF_WRAPPED(VMMREF_PAIR)};
  const Result result = call();
  void** found = pointer<void*>(call[1]);
  if (result == Result::success && *found != nullptr && wrappers->contains(*found))
    *found = wrappers->at(*found);
  return result;
}

}  // namespace
}  // namespace vmmref::shim
