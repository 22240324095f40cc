// Takes the subject's stacks in a child process. Until start(), the hooks do nothing.
#pragma once

#include "oracle/isolate/stack_walk.h"

namespace vmmref {
struct Journal;
}

namespace vmmref::tracer {

/// As RunOptions::trace says.
void start(Journal& journal, std::uint64_t first_detailed_step);
/// A step's call to the subject begins, or has returned.
void set_in_step(bool in_step);
void see(Sighting::Kind kind, const CallRecord& call = {});
void see_stuck(const std::string& thread);
/// Keeps the present stack as that of the child's end.
void see_death();
/// This exported function is about to be called.
void see_entry(std::string_view name, void* function, std::span<const PythonFrame> in_python);
/// An exception has left the subject's Python code.
void see_raised(std::span<const PythonFrame> traceback);
void see_host_free(const void* chunk);
/// The chunk has been misused since it was freed.
void blame_host_free(const void* chunk);

}  // namespace vmmref::tracer
