"""The files of an installed wheel. Run with that environment's Python, and its bin/ in PATH."""

import os
import subprocess
import sys
import unittest
from importlib import metadata
from pathlib import Path

import vmmref

HOME = Path(vmmref.__file__).parent
SUPPORT = HOME / "lib" / "vmmref"


def output(*command, status=0):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stdout


class Installed(unittest.TestCase):
    def test_the_command_and_the_package_have_one_version(self):
        self.assertEqual(output("vmmref", "--version"), f"vmmref {vmmref.__version__}\n")

    def test_it_serves_every_python_and_is_typed(self):
        self.assertRegex(
            metadata.distribution("vmmref").read_text("WHEEL"), "Tag: py3-none-(many)?linux"
        )
        self.assertTrue((HOME / "py.typed").exists())

    def test_the_adapters_and_the_plugin_are_there(self):
        adapters = ["adapters/torch.cpp", "adapters/rmm.cpp", "adapters/vmmref/subject.h"]
        adapters += ["adapters/cub.cpp", "adapters/cupy_subject.py", "gpu/libvmmref_gpu.so"]
        for name in [*adapters, "libvmmref_torch.so"]:
            self.assertTrue((SUPPORT / name).is_file(), name)

    def test_nothing_needs_libfmt_or_the_build_folder(self):
        for binary in [HOME / "bin" / "vmmref", *SUPPORT.rglob("*.so*")]:
            dynamic = output("readelf", "--dynamic", binary)
            self.assertNotIn("libfmt", dynamic)
            self.assertNotRegex(dynamic, r"PATH\).*\[(?!\$ORIGIN\])")

    def test_both_names_of_a_stand_in_reach_one_library(self):
        script = """if True:
            import ctypes, sys
            short, full = (ctypes.CDLL(name)[sys.argv[3]] for name in sys.argv[1:3])
            print(bytes(short) == bytes(full))
        """
        for name, major, call in [("libcuda.so", 1, "cuInit"), ("libcudart.so", 13, "cudaFree")]:
            paths = SUPPORT / name, SUPPORT / f"{name}.{major}"
            self.assertEqual(output(sys.executable, "-c", script, *paths, call), "True\n")

    def test_run_passes_on_the_callers_path(self):
        # It makes no call to CUDA, so nothing is checked.
        printed = output("vmmref", "run", "--", "printenv", "PATH", status=2)
        self.assertIn(os.environ["PATH"] + "\n", printed)
