// What a shared library exports so that `vmmref check` can test its allocator. Including this
// header is optional: it only lets the compiler check the signatures.
//
// A primary context is current during each call: the device's own, except that trim may come with
// another device's. Calls come from one thread, unless the subject claims `threads`.
// docs/threads.md says which may then overlap.
#pragma once

#include <stddef.h>  // NOLINT(modernize-deprecated-headers): C includes this file too.
#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/// What CUstream and cudaStream_t point to.
struct CUstream_st;

/// Null, or a C++ exception, on failure.
void* vmmref_subject_alloc(size_t bytes, int device, struct CUstream_st* stream);
/// Gets the size and stream of the allocation. Work on that stream may still be pending.
void vmmref_subject_free(void* pointer, size_t bytes, int device, struct CUstream_st* stream);

// The rest is optional. A check that needs a missing function is reported as skipped.

/// Comes first, with the text of --config. 0 on success.
int vmmref_subject_init(const char* config);
/// What generated programs must keep to, as in "alignment=128 one-stream lifo abort-on-oom".
/// docs/subjects.md has the list. It is called after vmmref_subject_init.
const char* vmmref_subject_limits(void);
/// What it promises beyond the invariants, as in "best-fit". docs/subjects.md has the list. It is
/// called after vmmref_subject_init.
const char* vmmref_subject_claims(void);
/// Asked right after a request has failed, on its thread: 0 if that was for another reason than a
/// lack of memory or addresses. Without it every such failure is an OOM, as it always is when the
/// request is larger than the device.
int vmmref_subject_was_oom(void);
/// Gives cached memory back to the driver.
void vmmref_subject_trim(int device);
/// `reserved` is the physical memory held. `allocated` lies between the live bytes and that; while
/// the device sleeps, it is only at least the live bytes.
void vmmref_subject_stats(int device, size_t* allocated, size_t* reserved);
/// The block is about to be used on this stream as well. With `--faults all`, the pointer may be
/// some bytes past the one that the allocation returned.
void vmmref_subject_record_stream(void* pointer, struct CUstream_st* stream);
/// Where a block is now, if the subject compacts. Here and in every other call, `pointer` is what
/// the allocation returned, so no two live blocks may have been given the same.
void* vmmref_subject_address(void* pointer);
/// What an OOM report would say now: the sum of the free blocks, and the largest.
void vmmref_subject_free_space(int device, size_t* total, size_t* largest);
/// Allocates in a private pool, which its first use creates. Pools are numbered from 1, and a
/// number is never used again after its release.
void* vmmref_subject_pool_alloc(int pool, size_t bytes, int device, struct CUstream_st* stream);
/// The pool will get no more requests. Its blocks may still be live, and are freed as usual.
void vmmref_subject_pool_release(int pool, int device);
/// Gives the block another size, never 0, and returns where it is now. The bytes that both sizes
/// have stay, and work on them may be pending. It fails as alloc does, with the block as it was.
void* vmmref_subject_resize(void* pointer, size_t old_bytes, size_t new_bytes, int device,
                            struct CUstream_st* stream);
/// Moves blocks together. vmmref_subject_address says where they are afterwards.
void vmmref_subject_compact(int device);
/// The highest that the two figures of vmmref_subject_stats have been since the last reset. For
/// `reserved`, that includes memory which a call took and gave back.
void vmmref_subject_peaks(int device, size_t* allocated, size_t* reserved);
/// Each peak starts again at its figure's present value.
void vmmref_subject_reset_peaks(int device);

/// The stream's work has finished, and it is about to be destroyed. Its blocks that are live will
/// be freed on the legacy stream.
void vmmref_subject_retire_stream(struct CUstream_st* stream, int device);

/// Until pool_end, this thread's plain requests on the device go to this pool, or to one whose
/// scope is opened inside this one. A pool's first use creates it, and pool_release comes outside
/// its scope.
void vmmref_subject_pool_begin(int pool, int device);
void vmmref_subject_pool_end(int pool, int device);
/// Creates a pool whose free memory may serve any request that would otherwise fail.
void vmmref_subject_pool_lend(int pool, int device);

/// Comes just before the stream's capture begins, in the global mode. Graphs count from 1.
void vmmref_subject_capture_begin(int graph, int device, struct CUstream_st* stream);
/// In place of that, for a graph that may use the free memory of an earlier one.
void vmmref_subject_capture_shared(int graph, int earlier, int device, struct CUstream_st* stream);
/// Comes just after the capture, also if it failed; and then after capture_failed, if that is
/// there.
void vmmref_subject_capture_end(int graph, int device);
void vmmref_subject_capture_failed(int graph, int device);
/// It will not be replayed again, and no replay is running. Its blocks may still be live.
void vmmref_subject_graph_release(int graph, int device);

/// Gives back the memory of all blocks, and keeps their addresses. No work is pending. Until a wake
/// has succeeded there are no requests. Each gives 0 on success, and may come twice in a row.
int vmmref_subject_sleep(int device);
int vmmref_subject_wake(int device);

/// Writes what another process needs to reach the block, and returns its size; or 0 if it cannot.
size_t vmmref_subject_share_export(void* pointer, size_t bytes, int device, void* handle,
                                   size_t capacity);
/// Comes once after each export, and plays that other process. It returns where the block is there,
/// or fails as alloc does. What it maps is in no statistics.
void* vmmref_subject_share_import(const void* handle, size_t handle_bytes, size_t bytes,
                                  int device);
/// Comes before the block is freed.
void vmmref_subject_share_close(void* imported, size_t bytes, int device);

/// From now on `device` is to reach the peer's blocks, old and new. It implies the claim `peers`.
/// record_stream may then get a stream of that device, which is current for the call.
void vmmref_subject_enable_peer(int device, int peer);

/// Takes new settings, which may be malformed. It may refuse them by returning anything but 0, or
/// by an exception that is no failed assertion.
int vmmref_subject_configure(const char* settings);
/// Samples of those, with spaces between them, from which generated programs make theirs.
const char* vmmref_subject_settings(void);

/// The values of `live`. A held block has been freed, but is not yet of use to any request, as when
/// it waits for an event. It need not merge, and is not in the index.
enum { VMMREF_BLOCK_FREE = 0, VMMREF_BLOCK_LIVE = 1, VMMREF_BLOCK_HELD = 2 };

typedef struct {  // NOLINT(modernize-use-using)
  uint64_t address, bytes;
  int live;
} vmmref_block;

// Each of the next three returns how many entries there are, and writes at most `capacity` of them.

/// The block list, by address.
size_t vmmref_subject_blocks(int device, vmmref_block* out, size_t capacity);
/// The entries of the index of free blocks, in any order. `live` is not read.
size_t vmmref_subject_free_index(int device, vmmref_block* out, size_t capacity);
/// The ranges that the blocks tile, in any order. No block merges across the end of one. `live` is
/// not read. Without it, the segments follow from what the driver has reserved and mapped.
size_t vmmref_subject_segments(int device, vmmref_block* out, size_t capacity);
/// A number for the stream, pool or size class of the block that starts here, in the list that was
/// just given. Blocks of different groups need not merge, and do not compete for a request.
uint64_t vmmref_subject_block_group(int device, uint64_t address);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
