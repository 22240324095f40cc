"""Finding a peer and building its adapter, on made-up installations and a made-up compiler."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from peers import CommandTest

# Writes its arguments where the library belongs, so that a test can read what it was given.
COMPILER = f"""#!{sys.executable}
import os, sys
with open(sys.argv[-1], "w") as out:
    out.write("\\n".join(sys.argv[1:]))
if "FAILS" in os.environ:
    sys.exit("error: \\x1b[31mno such member")
"""

TORCH_FILES = {
    "__init__.py": "raise ImportError",
    "version.py": "__version__ = '2.11.0+cu130'",
    "lib/libc10.so": "_ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_string",
    "lib/libc10_cuda.so": "libcudart.so.13",
    "include/c10/cuda/CUDACachingAllocator.h": "",
    "include/torch/headeronly/version.h": (
        "#define TORCH_VERSION_MAJOR 2\n#define TORCH_VERSION_MINOR 11\n"
    ),
}


def write(root, files):
    for name, text in files.items():
        if text is not None:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)


def cuda_headers(folder, version):
    header = f"#define CUDA_VERSION {version}"
    write(folder, {"cuda.h": header, "cuda_runtime_api.h": "", "crt/host_defines.h": ""})


class MadeUpPeer(CommandTest):
    def setUp(self):
        super().setUp()
        self.folder = self.folder.resolve()
        self.prefix = self.folder / "my env, $(x)"
        self.site = self.prefix / "lib/python3.12/site-packages"
        self.cache = self.folder / "cache"
        write(self.site / "torch", TORCH_FILES)
        cuda_headers(self.site / "nvidia/cu13/include", 13000)
        write(self.folder, {"bin/my cxx": COMPILER})
        (self.folder / "bin/my cxx").chmod(0o755)
        self.path = self.program("alloc a 1MiB\n")

    def attempt(self, subject=None, **env):
        """What is built is no library, so the command always ends with an error."""
        env = {"CXX": self.folder / "bin/my cxx", "VMMREF_CACHE": self.cache, **env}
        subject = subject or f"torch:{self.prefix}"
        env = {name: str(value) for name, value in env.items()}
        return self.refused("replay", self.path, "--subject", subject, env=env)

    def compiled_with(self):
        (library,) = self.cache.iterdir()
        return library.read_text().splitlines()


class Finding(MadeUpPeer):
    def test_every_kind_of_prefix_leads_to_one_adapter(self):
        self.assertIn("Building the adapter for PyTorch 2.11.0+cu130", self.attempt())
        for prefix in (self.site, self.site / "torch", os.path.relpath(self.site, self.folder)):
            self.assertNotIn("Building", self.attempt(f"torch:{prefix}"))
        self.assertIn(str(self.site / "torch/include"), self.compiled_with())
        self.assertIn("-D_GLIBCXX_USE_CXX11_ABI=1", self.compiled_with())

    def test_python_finds_a_package_that_cannot_be_imported(self):
        write(self.folder, {"torch/__init__.py": ""})
        self.attempt("torch", PYTHONPATH=self.site)
        self.assertIn(str(self.site / "torch/lib/libc10_cuda.so"), self.compiled_with())

    def test_what_is_missing_is_named(self):
        self.assertIn("no folder", self.attempt("torch:nowhere"))
        self.assertIn("no PyTorch in", self.attempt("torch:bin"))
        self.assertIn("pip install --no-deps torch", self.attempt("torch", PATH="/nowhere"))
        self.assertIn("librmm-cu13==25.10", self.attempt("rmm", PATH="/nowhere"))
        self.assertIn("install g++", self.attempt(CXX="", PATH="/nowhere"))
        self.assertIn("CXX names no program", self.attempt(CXX="no-such-compiler -O2"))
        self.assertIn("lacks its allocator's headers", self.attempt("paddle"))

    def test_a_build_that_cannot_be_checked_is_refused(self):
        cases = {
            "CPU-only": {"lib/libc10_cuda.so": None},
            "ROCm": {"lib/libc10_cuda.so": None, "lib/libc10_hip.so": ""},
            "C++ headers": {"include/c10/cuda/CUDACachingAllocator.h": None},
            "is for CUDA 11": {"lib/libc10_cuda.so": "libcudart.so.11.0"},
            "static or renamed": {"lib/libc10_cuda.so": "libcudart-9335f6a2.so.12"},
        }
        for number, (message, change) in enumerate(cases.items()):
            write(self.folder / str(number), TORCH_FILES | change)
            self.assertIn(message, self.attempt(f"torch:{number}"))

    def test_an_rmm_that_cannot_be_checked_names_one_that_can(self):
        def rmm(year, month, *files):
            version = f"#define RMM_VERSION_MAJOR {year}\n#define RMM_VERSION_MINOR {month}\n"
            root = self.folder / f"{year}.{month}"
            write(root, {"include/rmm/version_config.hpp": version} | dict.fromkeys(files, ""))
            message = self.attempt(f"rmm:{root}")
            self.assertIn("librmm-cu13==25.10", message)
            return message

        compiled_in = "include/rmm/mr/detail/pool_memory_resource_impl.hpp"
        self.assertIn("static libcudart", rmm(26, 10, compiled_in))
        self.assertIn("older", rmm(24, 12))
        self.assertIn("rapids-logger", rmm(25, 10, "lib64/librmm.so"))

    def test_an_old_wheel_gets_its_abi_and_its_cuda(self):
        symbols = "_ZN3c106detail14torchCheckFailEPKcS2_jRKSs _ZNSt7__cxx11"
        write(self.site / "torch/lib", {"libc10.so": symbols, "libc10_cuda.so": "libcudart.so.12"})
        cuda_headers(self.prefix / "include", 13000)
        cuda_headers(self.folder / "cuda12/include", 12040)
        self.attempt(CUDA_HOME=self.folder / "cuda12")
        self.assertIn("-D_GLIBCXX_USE_CXX11_ABI=0", self.compiled_with())
        self.assertIn(str(self.folder / "cuda12/include"), self.compiled_with())


class Cache(MadeUpPeer):
    def test_an_upgrade_or_another_compiler_gets_a_new_adapter(self):
        self.attempt()
        write(self.site / "torch", {"lib/libc10_cuda.so": "newer libcudart.so.13"})
        self.assertIn("Building", self.attempt())
        write(self.folder, {"bin/my cxx": COMPILER + "# newer"})
        self.assertIn("Building", self.attempt())

    def test_an_adapter_that_is_cut_short_is_built_again(self):
        self.attempt()
        (library,) = self.cache.iterdir()
        for size in (100, 0):
            os.truncate(library, size)
            self.assertIn("Building", self.attempt())
        self.assertNotIn("Building", self.attempt())

    def test_a_failed_build_shows_why_and_leaves_nothing(self):
        self.assertIn("error: \\x1b[31mno such member", self.attempt(FAILS=1))
        self.assertEqual(list(self.cache.iterdir()), [])

    def test_runs_at_the_same_time_leave_one_whole_adapter(self):
        with ThreadPoolExecutor(3) as pool:
            for message in pool.map(lambda _: self.attempt(), range(3)):
                self.assertNotIn("could not build", message)
        self.assertEqual(self.compiled_with()[-2], "-o")

    def test_its_folder_follows_the_environment(self):
        self.attempt(VMMREF_CACHE="", XDG_CACHE_HOME=self.folder / "xdg")
        self.assertTrue(any(self.folder.glob("xdg/vmmref/torch-*.so")))
        self.attempt(VMMREF_CACHE="", XDG_CACHE_HOME="", HOME=self.folder)
        self.assertTrue(any(self.folder.glob(".cache/vmmref/torch-*.so")))
        self.assertIn("VMMREF_CACHE", self.attempt(VMMREF_CACHE=self.path / "below a file"))
