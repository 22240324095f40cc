"""CUB, and the peers that only the nightly script installs."""

import os
import unittest
from pathlib import Path

from peers import HEAVY, ROOT, SITE, CommandTest, needs_heavy

TINYGRAD = """
from tinygrad.device import BufferSpec, Device
live = {}
def pool(device): return Device[f"CUDA:{device}"].allocator
def limits(): return "one-stream no-zero-size"
def alloc(size, device, stream):
    block = pool(device).alloc(size, BufferSpec())
    live[block.value] = block
    return block.value
def free(pointer, size, device, stream): pool(device).free(live.pop(pointer), size, BufferSpec())
"""
JAX = """
import jax, numpy
jax._src.hardware_utils.has_visible_nvidia_gpu = lambda: True
print(jax.device_put(numpy.zeros(1 << 20, numpy.float32)).block_until_ready().device)
"""


class OtherTest(CommandTest):
    def assert_found(self, subject, folder, causes, programs):
        """The published programs hold, and a search from none of them finds their causes."""
        for program in (ROOT / "findings" / folder).iterdir():
            with self.subTest(program.name):
                self.assertTrue(self.json("replay", program, "--subject", subject)["violations"])
        report = self.json("check", subject, "--seed", 1, "--programs", programs, status=1)
        self.assertLessEqual(set(causes), {finding["cause"] for finding in report["findings"]})


@unittest.skipUnless(SITE, "needs CCCL 3.0; ci/peers.sh installs it")
class Cub(OtherTest):
    def test_findings(self):
        causes = [
            "acquiring-fails@CachingDeviceAllocator::DeviceAllocate",
            "cuEventDestroy-fails@CachingDeviceAllocator::FreeAllCached",
            "cuEventRecord-fails@CachingDeviceAllocator::DeviceFree",
            "cuEventQuery-fails@CachingDeviceAllocator::DeviceAllocate",
        ]
        self.assert_found(f"cub:{SITE}", "cub", causes, 8000)

    def test_it_is_silent_on_a_healthy_driver(self):
        self.vmmref("check", f"cub:{SITE}", "--faults", "none", "--programs", 1000)


@needs_heavy
class Heavy(OtherTest):
    def test_vllm(self):
        causes = ["honest-oom.fresh@any", "no-leak@create_and_map", "stats.reserved@any"]
        causes += [
            "asleep@any",
            "acquiring-fails@create_and_map",
            "legal-calls.cuMemAddressReserve@my_malloc",
        ]
        self.assert_found(f"vllm:{HEAVY}/vllm", "vllm", causes, 1000)

    def test_cuda_core(self):
        causes = {
            "ordered": "deallocate",
            "no-leak": "allocate",
            "acquiring-fails": "allocate",
            "legal-calls.cuMemUnmap": "deallocate",
            "legal-calls.cuMemAddressFree": "modify_allocation",
            "failure-atomic.harm": "_grow_allocation_slow_path",
        }
        names = [f"{what}@VirtualMemoryResource.{where}" for what, where in causes.items()]
        for version in ("0.5.1", "1.1.1"):
            self.assert_found(f"cuda.core:{HEAVY}/cuda.core-{version}", "cuda.core", names, 500)

    def test_the_newest_cuda_core_has_none_of_those(self):
        subject = f"cuda.core:{HEAVY}/cuda.core-1.3.1"
        self.vmmref("check", subject, "--faults", "none", "--programs", 1000)

    def test_cupy_raises_no_alarm(self):
        for pool in ("default", "async"):
            flags = ("--config", f"pool:{pool}", "--programs", 3000, "--jobs", os.cpu_count())
            self.vmmref("check", f"cupy:{HEAVY}/cupy", *flags)

    def test_tinygrad_is_judged_in_its_own_context(self):
        (self.folder / "subject.py").write_text(TINYGRAD)
        path = {"PATH": f"{HEAVY}/tinygrad/bin:{os.environ['PATH']}"}
        program = self.program("alloc a 1MiB\nfree a\nalloc b 1MiB\nexpect ok reserved=1MiB\n")
        self.vmmref("replay", program, "--subject", "python:subject.py", env=path)

    def test_pytorch_reserves_for_graphs_pools_and_sharing_what_it_did_on_an_h200(self):
        command = (Path(HEAVY) / "torch/bin/python", ROOT / "tests/peers/beyond_malloc.py")
        out, _ = self.vmmref("run", "--", *command)
        self.assertEqual(out, "graphs 42\nreleased 0\npool 60\ndeleted 0\nreceived 20\nshared 0\n")

    def test_jax_allocates(self):
        python = Path(HEAVY) / "jax/bin/python"
        settings = {"JAX_PLATFORMS": "cuda", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
        # It keeps an event until it exits.
        out, err = self.vmmref("run", "--", python, "-c", JAX, env=settings, status=1)
        self.assertEqual(out, "cuda:0\n", err)
        self.assertIn("exited with status 0", err)
