"""Subjects that a test compiles for itself, from a few lines of C++."""

import shutil
import subprocess

from command import ROOT

PRELUDE = """
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "vmmref/subject.h"

extern "C" int cudaMalloc(void** pointer, size_t bytes);
extern "C" int cudaFree(void* pointer);

// Passes requests on to the runtime. A test's own code may use these too.
inline void* plain_alloc(size_t bytes) {
  void* pointer = nullptr;
  return cudaMalloc(&pointer, bytes) == 0 ? pointer : nullptr;
}
void vmmref_subject_free(void* pointer, size_t, int, CUstream_st*) { cudaFree(pointer); }

static char config[100];
int vmmref_subject_init(const char* text) { return std::strcpy(config, text) == nullptr; }
inline bool is(const char* word) { return std::strcmp(config, word) == 0; }
"""


def build_subject(test, source, *flags, compiler="g++", name="subject"):
    """The library, in the test's folder. `source` defines at least vmmref_subject_alloc."""
    if not shutil.which(compiler):
        test.skipTest(f"needs {compiler}")
    path, library = test.folder / f"{name}.cpp", test.folder / f"lib{name}.so"
    path.write_text(PRELUDE + source)
    command = [compiler, "-shared", "-fPIC", "-w", "-I", ROOT / "include", path, *flags]
    subprocess.run([*command, "-o", library], check=True)
    return library
