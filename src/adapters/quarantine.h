// Host memory that a subject frees is overwritten and held back for a while, so that a use after
// free goes wrong every time. The command's free and realloc send chunks here.
#pragma once

namespace vmmref::quarantine {

/// For the rest of this process, takes what this thread frees within a Scope, and all that other
/// threads free, since those are the subject's. Does nothing if a sanitizer has the heap.
void start();

/// A call to the subject.
class Scope {
 public:
  Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  bool was_exempt_;
};

/// Whether what this thread frees now belongs here.
bool is_active();

/// Takes a chunk of malloc's in place of free, and frees the oldest to make room. Aborts if the
/// chunk is here already, or if one that leaves has been written to. `caller` is the code that
/// freed it.
void add(void* chunk, const void* caller);

/// Frees every chunk. Call it outside any Scope, on the thread that started. Aborts if one has been
/// written to.
void drain();

}  // namespace vmmref::quarantine
