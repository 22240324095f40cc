"""Programs on CUDA's runtime that a test compiles for itself."""

import os
import subprocess
import unittest
from pathlib import Path

from command import ROOT

TOOLKIT = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"))
STATIC_RUNTIME = next(TOOLKIT.glob("lib*/libcudart_static.a"), None)
needs_static_runtime = unittest.skipUnless(STATIC_RUNTIME, "needs NVIDIA's libcudart_static.a")

DECLARATIONS = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int cudaMalloc(void** pointer, size_t bytes);
int cudaFree(void* pointer);
int cudaEventCreate(void** event);
int cudaEventDestroy(void* event);
int cudaDeviceReset(void);
#define MIB (1 << 20)
"""


def compile_c(folder, name, source, *flags, runtime=None):
    """With NVIDIA's static runtime, unless `runtime` gives other flags to link with."""
    path = folder / f"{name}.c"
    path.write_text(DECLARATIONS + source)
    libraries = runtime or [STATIC_RUNTIME, "-lstdc++", "-lpthread", "-ldl", "-lrt"]
    command = ["gcc", "-g", "-w", "-I", ROOT / "include", path, *flags, *libraries]
    subprocess.run([*command, "-o", folder / name], check=True)
    return folder / name


def stand_in_runtime():
    folder = Path(os.environ["VMMREF"]).resolve().parent / "lib" / "vmmref"
    return [folder / "libcudart.so.13", "-Wl,--allow-shlib-undefined"]
