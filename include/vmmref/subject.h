// What a shared library exports so that `vmmref check` can test its allocator. Including this
// header is optional: it only lets the compiler check the signatures.
//
// A primary context is current during each call: the device's own, except that trim may come with
// another device's. Calls come from one thread.
#pragma once

#include <stddef.h>  // NOLINT(modernize-deprecated-headers): C includes this file too.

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
/// Asked right after alloc or pool_alloc has failed: 0 if that was for another reason than a lack
/// of memory or addresses. Without it every such failure is an OOM, as it always is when the
/// request is larger than the device.
int vmmref_subject_was_oom(void);
/// Gives cached memory back to the driver.
void vmmref_subject_trim(int device);
/// `reserved` is the physical memory held. `allocated` lies between the live bytes and that.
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

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
