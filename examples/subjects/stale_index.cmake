# Makes libstale_index.so: compacting.cpp with the mistake that Paddle's pull request 79446 fixed.
#
# Compaction changes the block list, and the index of free blocks is a second copy of it. Here the
# index is rebuilt only on the way to success. If the growth after a compaction fails as well, the
# OOM report describes gaps that are gone, and the next request is put into one, on a live block.
# With blocks a (1 MiB) and b (512 KiB) on a full 2 MiB device, free a and ask for 2 MiB: the report
# gives the largest free block as 1 MiB, and it is 1.5 MiB.
#
# An ordinary test misses this, as it takes a full device, a block that can move, and a request that
# is too large even then. `vmmref check ./libstale_index.so` finds it and saves the program.
#
# To catch it in your own allocator, export these beside alloc and free, as compacting.cpp does:
#
#   vmmref_subject_address     Where a block is now. Return your Allocation object from alloc, and
#                              its current pointer from here.
#   vmmref_subject_blocks      The block list.
#   vmmref_subject_free_index  The index as it is stored: a fresh count would hide the mistake.
#
# It is then found as `free-index`, in the very call that makes it. Without those two it shows as
# `oom-report` if there is vmmref_subject_free_space, and one request later as `disjoint`.

set(right [[
      compact();
      index_ = find_gaps();
      if (!fits(index_, bytes) && !grow(bytes)) return nullptr;
]])
set(wrong [[
      compact();
      if (!fits(find_gaps(), bytes) && !grow(bytes)) return nullptr;
      index_ = find_gaps();
]])

# Run as: cmake -DSOURCE=compacting.cpp -DOUTPUT=stale_index.cpp -P stale_index.cmake
file(READ ${SOURCE} original)
string(REPLACE "${right}" "${wrong}" changed "${original}")
if(changed STREQUAL original)
  message(FATAL_ERROR "${SOURCE} no longer has the lines that stale_index.cmake replaces")
endif()
file(WRITE ${OUTPUT} "${changed}")
