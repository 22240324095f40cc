"""vmmref: a reference allocator for CUDA virtual memory, and an oracle for other allocators."""
